//! A runtime: its settings, the global one, and the scheduler of its background work.

pub(crate) mod assemble;
pub(crate) mod config;
pub(crate) mod current;
mod exit;
mod scheduler;

use std::sync::Arc;
use std::{fmt, mem};

use pollster::block_on;

use self::config::Config;
use self::exit::Open;
use crate::admission::Admission;
use crate::model::config_error::ConfigError;
use crate::model::error::RateLimitError;
use crate::model::per_process::PerProcess;
use crate::store::redis::endpoint::Endpoint;
use crate::telemetry;
use crate::telemetry::warning;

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

/// What a new runtime has to say. A subscriber may call a limited function, so it is said only once
/// the runtime can be found.
#[must_use]
struct Warnings {
    has_url: bool,
    about_url: Vec<String>,
}

impl Runtime {
    /// Checks the settings. It connects on first use, so Redis need not be up yet.
    ///
    /// # Errors
    ///
    /// If the URL is malformed or needs a cargo feature that is off, or a setting is out of range.
    pub fn new(config: impl Into<Config>) -> Result<Self, ConfigError> {
        let (runtime, warnings) = Self::start(config.into())?;
        warnings.log();
        Ok(runtime)
    }

    fn start(config: Config) -> Result<(Self, Warnings), ConfigError> {
        let mut endpoint = config.check()?;
        let warnings = Warnings {
            has_url: config.has_url(),
            about_url: match &mut endpoint {
                Endpoint::Memory => Vec::new(),
                Endpoint::Redis(servers) => mem::take(&mut servers.warnings),
            },
        };
        let admission = assemble::live(&config, endpoint);
        Ok((Self::around(admission, config), warnings))
    }

    pub(crate) fn around(admission: Arc<Admission>, config: Config) -> Self {
        let admission = PerProcess::new(Ok(Open::new(admission)));
        Self(Arc::new(Shared { config, admission }))
    }

    #[inline(always)]
    pub(crate) fn admission(&self) -> Result<&Admission, RateLimitError> {
        let config = &self.0.config;
        let after_fork = || Ok(Open::new(assemble::live(config, config.check()?)));
        match self.0.admission.get(after_fork) {
            Ok(admission) => Ok(admission),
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
    pub async fn ping(&self) -> Result<(), RateLimitError> {
        let Err(failure) = self.admission()?.ping().await else {
            return (self.admission()?.plans.check()).map_err(RateLimitError::misconfigured);
        };
        if !self.admission()?.clock.is_manual() {
            telemetry::catch_up().await;
        }
        Err(RateLimitError::failed("", failure))
    }

    /// [`ping`](Self::ping), for a caller that is not async.
    ///
    /// # Errors
    ///
    /// As `ping`.
    pub fn ping_blocking(&self) -> Result<(), RateLimitError> {
        block_on(self.ping())
    }

    /// [`flush`](crate::flush), for this runtime.
    ///
    /// # Errors
    ///
    /// If a refund or a debt has been lost since the last flush.
    pub async fn flush(&self) -> Result<(), RateLimitError> {
        self.admission()?.flush().await
    }

    /// [`flush_blocking`](crate::flush_blocking), for this runtime.
    ///
    /// # Errors
    ///
    /// As `flush`.
    pub fn flush_blocking(&self) -> Result<(), RateLimitError> {
        block_on(self.flush())
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(self.config()).finish()
    }
}

impl Warnings {
    fn log(self) {
        const NO_URL: &str = "no Redis URL is set, so rate limits hold in this process only; set \
                              RATELIMIT_REDIS_URL, or set it to memory:// if that is what you want";
        if !self.has_url {
            tracing::warn!("{NO_URL}");
            warning::print_if_unheard(NO_URL);
        }
        for warning in self.about_url {
            tracing::warn!("{warning}");
            warning::print_if_unheard(warning);
        }
    }
}
