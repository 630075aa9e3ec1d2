//! A runtime: its settings, the global one, and the scheduler of its background work.

pub(crate) mod assemble;
pub(crate) mod config;
pub(crate) mod current;
mod exit;
mod scheduler;

use std::sync::Arc;
use std::{fmt, mem};

use ratelimit_macros::blocking_twin;

use self::config::Config;
use self::exit::Open;
use crate::admission::Admission;
use crate::model::config_error::ConfigError;
use crate::model::error::RateLimitError;
use crate::model::per_process::PerProcess;
use crate::store::redis::endpoint::Endpoint;
use crate::telemetry;
use crate::telemetry::warning;

const NO_URL: &str = "no Redis URL is set, so rate limits hold in this process only; set \
                      RATELIMIT_REDIS_URL, or set it to memory:// if that is what you want";

/// A store of limits with its own settings and connections, for a program that needs more than the
/// global one that [`configure`](crate::configure) sets up.
///
/// Bind a limiter to it with [`Limiter::with_runtime`](crate::Limiter::with_runtime). Clones are
/// cheap. When the last is dropped, or the process exits, it [flushes](crate::flush) and closes.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    config: Config,
    /// An error only in a forked child that can no longer read a file which the URL names.
    admission: PerProcess<Result<Open, ConfigError>>,
}

impl Runtime {
    /// Checks the settings. It connects on first use, so Redis need not be up yet.
    ///
    /// # Errors
    ///
    /// If the URL is malformed or needs a cargo feature that is off, or a setting is out of range.
    pub fn new(config: impl Into<Config>) -> Result<Self, ConfigError> {
        let (runtime, warnings) = Self::start(config.into())?;
        warn(warnings);
        Ok(runtime)
    }

    /// Also returns what the new runtime has to say. A subscriber may call a limited function, so
    /// that is said only once the runtime can be found.
    fn start(config: Config) -> Result<(Self, Vec<String>), ConfigError> {
        let mut endpoint = config.check()?;
        let warnings = match &mut endpoint {
            Endpoint::Redis(servers) => mem::take(&mut servers.warnings),
            Endpoint::Memory if config.has_url() => Vec::new(),
            Endpoint::Memory => vec![NO_URL.to_owned()],
        };
        let admission = assemble::live(&config, endpoint);
        Ok((Self::around(admission, config), warnings))
    }

    pub(crate) fn around(admission: Arc<Admission>, config: Config) -> Self {
        let admission = PerProcess::new(Ok(Open::new(admission)));
        Self(Arc::new(Shared { config, admission }))
    }

    #[inline(always)]
    pub(crate) fn admission(&self) -> Result<&Arc<Admission>, RateLimitError> {
        let config = &self.0.config;
        let after_fork = || Ok(Open::new(assemble::live(config, config.check()?)));
        match self.0.admission.get(after_fork) {
            Ok(open) => Ok(&open.admission),
            Err(error) => Err(RateLimitError::misconfigured(error.clone())),
        }
    }

    /// Checks that Redis can decide limits now, on every primary of a Cluster. It succeeds only once
    /// the [overrides](crate::control) and any [plans](crate::Plans) are loaded, and fails if the fleet
    /// has other plans under the version of this process's.
    ///
    /// # Errors
    ///
    /// With the cause in its message, such as a wrong password.
    #[blocking_twin(ping_blocking)]
    pub async fn ping(&self) -> Result<(), RateLimitError> {
        let admission = self.admission()?;
        let Err(failure) = admission.ping().await else {
            return admission
                .plans
                .check()
                .map_err(RateLimitError::misconfigured);
        };
        if !admission.clock.is_manual() {
            telemetry::catch_up().await;
        }
        Err(RateLimitError::failed("", failure))
    }

    /// [`flush`](crate::flush), for this runtime.
    ///
    /// # Errors
    ///
    /// If a refund or a debt has been lost since the last flush.
    #[blocking_twin(flush_blocking)]
    pub async fn flush(&self) -> Result<(), RateLimitError> {
        self.admission()?.flush().await
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    /// The same for a runtime and its clones.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(self.config()).finish()
    }
}

fn warn(warnings: Vec<String>) {
    for warning in warnings {
        tracing::warn!("{warning}");
        warning::print_if_unheard(warning);
    }
}
