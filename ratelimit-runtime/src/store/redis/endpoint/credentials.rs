//! A login that the application supplies, and the callback that supplies it.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::LocalBoxFuture;

/// A login for Redis, from the callback of [`Config::credentials`](crate::Config::credentials).
#[derive(Clone)]
#[must_use]
pub struct Credentials {
    pub(crate) user: String,
    pub(crate) secret: String,
    expiry: Option<SystemTime>,
}

impl Credentials {
    /// A user name, and its password or token. An empty name stands for the user in the URL, or
    /// else for the server's default user.
    pub fn new(user: impl Into<String>, secret: impl Into<String>) -> Self {
        Self {
            user: user.into(),
            secret: secret.into(),
            expiry: None,
        }
    }

    /// When the secret stops working. Halfway there, each connection asks the callback again and
    /// logs in anew. Without this, a connection keeps its login for as long as it lasts.
    pub fn expires_at(mut self, expiry: SystemTime) -> Self {
        self.expiry = Some(expiry);
        self
    }

    /// `None` if it never expires.
    pub(crate) fn time_left(&self) -> Option<Duration> {
        let left = self.expiry?.duration_since(SystemTime::now());
        Some(left.unwrap_or_default())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The name is left out too, in case the two were swapped.
        (f.debug_struct("Credentials").field("expiry", &self.expiry)).finish_non_exhaustive()
    }
}

type Ask = dyn Fn() -> LocalBoxFuture<'static, Result<Credentials, String>> + Send + Sync;

/// The application's callback. It equals only its own clones.
#[derive(Clone)]
pub(crate) struct Callback(Arc<AssertUnwindSafe<Box<Ask>>>);

impl Callback {
    pub fn new<F, E>(callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + 'static,
        E: fmt::Display,
    {
        Self(Arc::new(AssertUnwindSafe(Box::new(move || {
            let answer = callback();
            Box::pin(async { answer.await.map_err(|error| format!("{error:#}")) })
        }))))
    }

    pub async fn ask(&self) -> Result<Credentials, String> {
        (self.0.0)().await
    }
}

impl PartialEq for Callback {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Callback {}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<callback>")
    }
}
