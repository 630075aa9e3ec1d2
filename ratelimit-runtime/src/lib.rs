//! Exact fleet-wide rate limits on Redis, in one attribute.
//!
//! ```no_run
//! use ratelimit_runtime::{RateLimitError, rate_limit};
//!
//! #[rate_limit(per = "second", limit = 5, key = user_id)]
//! fn send_code(user_id: u64) -> Result<(), RateLimitError> {
//!     Ok(()) // at most five times in any second for each user, over all processes
//! }
//!
//! ratelimit_runtime::configure("redis://127.0.0.1:6379")?;
//! send_code(42)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | to | see |
//! | --- | --- |
//! | limit a function, sync or async | [`rate_limit`] |
//! | name the Redis, and say what happens when it fails | [`configure`], [`Config`], [`OnOutage`] |
//! | limit without the attribute; read, reset or pause a budget | [`Limiter`], [`Quota`], [`acquire()`] |
//! | handle the outcome | [`Permit`], [`RateLimitError`] |
//! | test limited code | [`testing::Sandbox`] |
//!
//! The cargo features `cluster` and `sentinel` are on by default. `tls` adds `rediss://` URLs;
//! `axum`, `actix`, `tonic` and `tower` add web adapters; `metrics` records decisions; and `serde`
//! reads a [`Quota`] from a file. The manual is in the repository's `docs` folder.

// In the order in which a call meets them. Each imports only from those further down.
#[doc(hidden)]
#[path = "expansion/mod.rs"]
pub mod __private;

#[cfg(feature = "_web")]
mod web;

pub mod testing;

mod limiter;

mod acquire;

mod call;

mod permit;

mod claim;

mod current;

mod runtime;

mod lines;

mod fleet;

mod driver;

mod script;

mod memory;

mod algorithm;

// The terms that they share.
mod config;
mod error;
mod key;
mod metrics;
mod operation;
mod quota;
mod status;
mod time;
mod warning;

#[cfg(test)]
mod properties;

pub use acquire::{acquire_all, acquire_all_blocking};
pub use claim::Claim;
pub use config::{Config, ConfigError, OnOutage};
pub use current::{configure, flush, flush_blocking, ping, ping_blocking};
pub use error::{ErrorKind, RateLimitError};
pub use key::{Hashed, Key};
pub use limiter::{Limiter, acquire, acquire_blocking};
pub use permit::Permit;
pub use quota::{Algorithm, ParseQuotaError, Quota};
pub use ratelimit_macros::rate_limit;
pub use runtime::Runtime;
pub use status::{DecidedBy, Status};
#[cfg(feature = "tower")]
pub use web::{RateLimitLayer, RateLimitService, RequestClaims};
#[cfg(feature = "_web")]
pub use {
    config::HeaderStyle,
    web::{ClientIp, ClientIpError},
};
