//! The runtime that a call uses unless it is bound to one: this thread's sandbox, or the global.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::sync::{Lazy, OnceCell};

use ratelimit_macros::blocking_twin;

use crate::admission::Admission;
use crate::model::call::Terms;
use crate::model::config_error::ConfigError;
use crate::model::error::RateLimitError;
use crate::runtime::config::Config;
use crate::runtime::{Runtime, assemble, warn};
use crate::store::redis::endpoint::Endpoint;

static GLOBAL: OnceCell<Runtime> = OnceCell::new();

thread_local! {
    /// The sandboxes that this thread has entered, innermost last.
    pub(crate) static SANDBOXES: RefCell<Vec<Runtime>> = const { RefCell::new(Vec::new()) };
}

/// Sets up the global runtime, from a URL or a [`Config`]. Call it once, before any limited call.
///
/// It connects on first use, so Redis need not be up yet; [`ping`] checks that it is. Without this
/// call, the first use takes [`Config::from_env`].
///
/// # Errors
///
/// If the URL or a setting is wrong, or the runtime already has other settings. Repeating the same
/// settings is harmless.
pub fn configure(config: impl Into<Config>) -> Result<(), ConfigError> {
    let config = config.into();
    if *start_global(|| config.clone())?.config() == config {
        return Ok(());
    }
    config.check()?;
    Err(ConfigError::new(
        "rate limiting is already configured or in use, with other settings: \
         call `configure` once, before the first limited call",
    ))
}

/// Checks that Redis can decide limits now: for start-up, or a readiness probe.
///
/// # Errors
///
/// With the cause in its message, such as a wrong password.
#[blocking_twin(ping_blocking)]
pub async fn ping() -> Result<(), RateLimitError> {
    runtime(None)?.ping().await
}

/// Gives back leased permits, and waits until Redis has every refund and debt made so far.
///
/// Those are sent in the background, and a normal exit flushes by itself. Call this to learn the
/// outcome, before the process is frozen, or before `process::exit` on Windows. Limits go on working
/// afterwards.
///
/// # Errors
///
/// If one is still waiting for Redis to return, or has been lost since the last flush; so too for
/// what [`OnOutage::Share`](crate::OnOutage::Share) admitted.
#[blocking_twin(flush_blocking)]
pub async fn flush() -> Result<(), RateLimitError> {
    match started() {
        Some(runtime) => runtime.flush().await,
        None => Ok(()),
    }
}

fn start_global(config: impl FnOnce() -> Config) -> Result<&'static Runtime, ConfigError> {
    let mut warnings = Vec::new();
    let runtime = GLOBAL.get_or_try_init(|| {
        let (runtime, said) = Runtime::start(config())?;
        warnings = said;
        Ok(runtime)
    });
    warn(warnings);
    runtime
}

/// The global runtime, which starts from the environment if it has to.
fn global() -> Result<&'static Runtime, RateLimitError> {
    start_global(Config::from_env).map_err(misconfigured)
}

/// The runtime that something is `bound` to, or else the sandbox, or else the global one.
pub(crate) fn runtime(bound: Option<&Runtime>) -> Result<Runtime, RateLimitError> {
    (bound.cloned().or_else(sandbox)).map_or_else(|| global().cloned(), Ok)
}

/// The stages for a call whose limits have these terms. Its `own` runtime is the one that it is bound
/// to, or else the sandbox.
#[inline(always)]
pub(crate) fn admission(
    own: Option<&Runtime>,
    terms: impl IntoIterator<Item = Terms>,
) -> Result<&Admission, RateLimitError> {
    /// Serves calls with no quota, which must not stand in the way of a later `configure`.
    static UNCONFIGURED: Lazy<Runtime> = Lazy::new(|| {
        let config = Config::new("memory://").max_local_keys(1).control(false);
        Runtime::around(assemble::live(&config, Endpoint::Memory), config)
    });
    /// Then there may be blocks to obey, even where there is no quota.
    static HAS_URL: Lazy<bool> = Lazy::new(|| {
        let config = Config::from_env();
        config.has_url() && config.is_controlled() && config.check().is_ok()
    });
    let needs_it = |terms| terms == Terms::Limited || (terms == Terms::Unlimited && *HAS_URL);
    let runtime = match own.or(started()) {
        Some(runtime) => runtime,
        None if terms.into_iter().any(needs_it) => global()?,
        None => &UNCONFIGURED,
    };
    Ok(runtime.admission()?)
}

/// The global runtime, without starting it.
#[inline]
pub(crate) fn started() -> Option<&'static Runtime> {
    GLOBAL.get()
}

#[cold]
fn misconfigured(error: ConfigError) -> RateLimitError {
    static IS_LOGGED: AtomicBool = AtomicBool::new(false);
    if !IS_LOGGED.swap(true, Ordering::Relaxed) {
        tracing::error!(%error, "rate limiting cannot start, and refuses every call");
    }
    RateLimitError::misconfigured(error)
}

#[inline(always)]
pub(crate) fn is_in_sandbox() -> bool {
    SANDBOXES.try_with(|entered| !entered.borrow().is_empty()) == Ok(true)
}

#[inline(always)]
pub(crate) fn sandbox() -> Option<Runtime> {
    SANDBOXES
        .try_with(|entered| entered.borrow().last().cloned())
        .ok()
        .flatten()
}
