//! Whose settings apply to a request.

use once_cell::sync::Lazy;

use crate::Runtime;
use crate::runtime::config::WebSettings;
use crate::runtime::current;

/// Reads the settings of the runtime that a limiter is `bound` to, or else of the current one.
///
/// This never starts the global runtime, which a program with a runtime of its own does not want.
/// Until it has started, the settings are those that it would take from the environment.
pub(super) fn with_settings<R>(bound: Option<&Runtime>, read: impl FnOnce(&WebSettings) -> R) -> R {
    static UNCONFIGURED: Lazy<WebSettings> = Lazy::new(WebSettings::from_env);
    let sandbox = current::sandbox();
    match bound.or(sandbox.as_ref()).or(current::started()) {
        Some(runtime) => read(&runtime.config().web),
        None => read(&UNCONFIGURED),
    }
}
