//! How quotas are spelt and how large they may be. The `#[rate_limit]` attribute applies these rules
//! at compile time, and `ratelimit-runtime` at run time. Applications need only that crate.

mod algorithm;
mod bounds;
mod count;
mod span;

mod period;

mod digits;

pub use algorithm::Algorithm;
pub use bounds::{
    DEFAULT_SLICES, MAX_ALERT_LEVELS, MAX_LIMIT, MAX_LOCKOUT_STEPS, MAX_SLICES, MAX_SPAN, MIN_SPAN,
    fills_in_time,
};
pub use count::{CountError, parse_count};
pub use period::Period;
pub use span::{SpanError, parse_span};
