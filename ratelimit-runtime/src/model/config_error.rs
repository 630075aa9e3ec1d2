//! Settings that cannot be used.

use std::fmt;
use std::sync::Arc;

/// Settings that cannot be used. The message says why, and never holds a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError(Arc<str>);

impl ConfigError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string().into())
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ConfigError {}
