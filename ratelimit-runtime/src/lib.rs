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
//! | limit calls in flight without it | [`ConcurrencyLimiter`] |
//! | keep each plan's numbers in a file; warn at 80% | [`Plans`], [`Plan`], [`alerts()`] |
//! | handle the outcome | [`Permit`], [`RateLimitError`] |
//! | see and steer a running fleet | [`control::Control`] |
//! | test limited code | [`testing::Sandbox`] |
//!
//! The cargo features `calendar`, `cluster` and `sentinel` are on by default. `tls` adds `rediss://`
//! URLs; `axum`, `actix`, `tonic` and `tower` add web adapters, and `aide` and `utoipa` describe them
//! in OpenAPI; `plans` reads a plans file; `metrics` records decisions; and `serde` reads a [`Quota`]
//! and writes a [`Status`]. The manual is in the repository's `docs` folder.

// In the order in which a call meets them. Each imports only from those further down.
#[doc(hidden)]
#[path = "macro_support/mod.rs"]
pub mod __private;

#[cfg(any(feature = "aide", feature = "utoipa"))]
mod openapi;

#[cfg(feature = "_web")]
mod web;

mod api;

mod runtime;

mod admission;

#[path = "control/mod.rs"]
mod steering;

mod outage;

mod slots;

mod store;

mod telemetry;

mod model;

#[cfg(test)]
mod properties;

pub use api::acquire::{acquire, acquire_all, acquire_all_blocking, acquire_blocking};
pub use api::administer::{peek_all, peek_all_blocking};
pub use api::alerts::{Alert, Alerts, alerts};
pub use api::any::acquire_any;
pub use api::claim::Claim;
pub use api::concurrency::{ConcurrencyLimiter, SlotClaim};
pub use api::limiter::Limiter;
pub use api::permit::Permit;
pub use api::plan::{Plan, PlanClaim, PlanPermit};
pub use api::slot::Slot;
#[doc(inline)]
pub use api::{control, testing};
pub use model::config_error::ConfigError;
pub use model::error::{ErrorKind, RateLimitError};
pub use model::key::{Hashed, Key};
pub use model::on_outage::OnOutage;
#[cfg(feature = "plans")]
pub use model::plans::ParsePlansError;
pub use model::plans::Plans;
pub use model::quota::{Algorithm, ParseQuotaError, Quota};
pub use model::report::Report;
pub use model::status::{DecidedBy, Reason, Status};
#[cfg(feature = "utoipa")]
pub use openapi::RateLimitHeaders;
pub use ratelimit_macros::rate_limit;
pub use runtime::Runtime;
pub use runtime::config::Config;
pub use runtime::current::{configure, flush, flush_blocking, ping, ping_blocking};
pub use store::redis::endpoint::credentials::Credentials;
#[cfg(feature = "tower")]
pub use web::{RateLimitLayer, RateLimitService, RequestClaims};
#[cfg(feature = "_web")]
pub use {
    runtime::config::HeaderStyle,
    web::{ClientIp, ClientIpError},
};
