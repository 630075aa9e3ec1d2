//! Exact fleet-wide rate limits on Redis, in one attribute.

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

#[cfg(test)]
mod properties;

pub use acquire::{acquire_all, acquire_all_blocking};
pub use claim::Claim;
pub use config::{Config, ConfigError, OnOutage};
pub use current::{configure, ping, ping_blocking};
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
