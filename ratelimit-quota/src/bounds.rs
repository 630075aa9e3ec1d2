//! How large a quota may be. These bounds keep every number that the script handles below 2^53.

use std::time::Duration;

/// The largest limit, burst or cost.
pub const MAX_LIMIT: u64 = 1_000_000_000_000;

/// The shortest window.
pub const MIN_SPAN: Duration = Duration::from_millis(1);

/// The longest window or pause, and the longest that a bucket may take to fill.
pub const MAX_SPAN: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// The most slices that a sliding window may have.
pub const MAX_SLICES: u64 = 1_024;

/// The slices of a sliding window that names no number.
pub const DEFAULT_SLICES: u64 = 60;

/// Whether a bucket that gains `limit` tokens in each `window` gains `burst` within [`MAX_SPAN`].
#[inline]
#[must_use]
pub const fn fills_in_time(burst: u64, limit: u64, window: Duration) -> bool {
    // No division: a computed quota is checked on every call.
    (burst as u128).saturating_mul(window.as_millis()) <= limit as u128 * MAX_SPAN.as_millis()
}

/// The most steps that a lockout may have.
pub const MAX_LOCKOUT_STEPS: usize = 16;

/// The most levels at which one limit raises alerts.
pub const MAX_ALERT_LEVELS: usize = 8;
