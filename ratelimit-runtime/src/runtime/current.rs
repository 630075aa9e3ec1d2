//! The runtime that a call uses unless it is bound to one: this thread's sandbox, or the global.

use std::cell::RefCell;
use std::sync::Once;

use once_cell::sync::OnceCell;

use crate::model::config_error::ConfigError;
use crate::model::error::RateLimitError;
use crate::runtime::Runtime;
use crate::runtime::config::Config;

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
    if *GLOBAL
        .get_or_try_init(|| Runtime::new(config.clone()))?
        .config()
        == config
    {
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
pub async fn ping() -> Result<(), RateLimitError> {
    Runtime::current()?.ping().await
}

/// [`ping`], for a caller that is not async.
///
/// # Errors
///
/// As `ping`.
pub fn ping_blocking() -> Result<(), RateLimitError> {
    Runtime::current()?.ping_blocking()
}

/// Gives back leased permits, and waits until Redis has every refund and debt made so far.
///
/// Those are sent in the background, so a program that exits straight after its last call would
/// lose them. Call this last in a job or a command, and when a service shuts down. Limits go on
/// working afterwards.
///
/// # Errors
///
/// If one has been lost since the last flush, with the cause; or if the runtime of
/// [`Config::spawn_on`] holds some and is not running.
pub async fn flush() -> Result<(), RateLimitError> {
    match started() {
        Some(runtime) => runtime.flush().await,
        None => Ok(()),
    }
}

/// [`flush`], for a caller that is not async.
///
/// # Errors
///
/// As `flush`.
pub fn flush_blocking() -> Result<(), RateLimitError> {
    started().map_or(Ok(()), Runtime::flush_blocking)
}

#[inline(always)]
pub(crate) fn global() -> Result<&'static Runtime, RateLimitError> {
    GLOBAL
        .get_or_try_init(|| Runtime::new(Config::from_env()))
        .map_err(misconfigured)
}

/// The global runtime, without starting it.
#[inline]
pub(crate) fn started() -> Option<&'static Runtime> {
    GLOBAL.get()
}

#[cold]
fn misconfigured(error: ConfigError) -> RateLimitError {
    static LOGGED: Once = Once::new();
    LOGGED.call_once(
        || tracing::error!(%error, "rate limiting cannot start, and refuses every call"),
    );
    RateLimitError::misconfigured(error)
}

#[inline(always)]
pub(crate) fn sandbox() -> Option<Runtime> {
    SANDBOXES
        .try_with(|entered| entered.borrow().last().cloned())
        .ok()
        .flatten()
}

impl Runtime {
    pub(crate) fn current() -> Result<Self, RateLimitError> {
        sandbox().map_or_else(|| global().cloned(), Ok)
    }
}
