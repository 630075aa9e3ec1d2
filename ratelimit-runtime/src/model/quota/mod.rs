//! How much may pass, how often, and by which algorithm.

mod algorithm;
mod rate;
mod rule;
mod text;

use std::time::Duration;

pub use algorithm::Algorithm;
pub(crate) use rule::{MAX_SPAN, QuotaFlaw, Rule, Window};
pub use text::ParseQuotaError;

/// A number of permits for each window of time.
///
/// ```
/// use ratelimit_runtime::{Algorithm, Quota};
///
/// const SEARCH: Quota = Quota::per_second(10).algorithm(Algorithm::TokenBucket).burst(50);
///
/// assert_eq!("100/day".parse(), Ok(Quota::per_day(100)));
/// assert_eq!("10 per second, token_bucket, burst 50".parse(), Ok(SEARCH));
/// ```
///
/// Building one never fails. A quota out of range refuses every call with
/// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) and a message that names the cause; parsing
/// reports the same at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    /// `None` is unlimited.
    limit: Option<u64>,
    per: Duration,
    window: Window,
    algorithm: Option<Algorithm>,
    burst: Option<u64>,
    slices: Option<u32>,
}

impl Quota {
    /// `limit` permits, up to 10^12, for each window of 1 ms to 366 days. A limit of 0 refuses all.
    ///
    /// The window is rounded up to whole milliseconds.
    #[must_use]
    pub const fn new(limit: u64, per: Duration) -> Self {
        Self {
            limit: Some(limit),
            per,
            window: Window::Span,
            algorithm: None,
            burst: None,
            slices: None,
        }
    }

    /// `limit` permits a second.
    #[must_use]
    pub const fn per_second(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(1))
    }

    /// `limit` permits a minute.
    #[must_use]
    pub const fn per_minute(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(60))
    }

    /// `limit` permits an hour.
    #[must_use]
    pub const fn per_hour(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(60 * 60))
    }

    /// `limit` permits in 24 hours.
    #[must_use]
    pub const fn per_day(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(24 * 60 * 60))
    }

    /// So many calls in flight. Slots that are not renewed last for this quota's `per`.
    pub(crate) const fn slots(slots: u64) -> Self {
        Self {
            window: Window::WhileHeld,
            ..Self::new(slots, Duration::from_millis(9_500)).algorithm(Algorithm::Counter)
        }
    }

    /// Admits every call, and neither counts it nor asks Redis.
    #[must_use]
    pub const fn unlimited() -> Self {
        Self {
            limit: None,
            ..Self::new(0, Duration::ZERO)
        }
    }

    /// Counts with this algorithm instead of the default for the window's length.
    #[must_use]
    pub const fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.algorithm = Some(algorithm);
        self
    }

    /// The capacity of an [`Algorithm::TokenBucket`], by default the limit. A full refill may take
    /// at most 366 days.
    #[must_use]
    pub const fn burst(mut self, burst: u64) -> Self {
        self.burst = Some(burst);
        self
    }

    /// The slices of an [`Algorithm::SlidingWindow`]: 60 by default, at most 1,024. A slice's
    /// length is rounded up to whole milliseconds.
    #[must_use]
    pub const fn slices(mut self, slices: u32) -> Self {
        self.slices = Some(slices);
        self
    }
}
