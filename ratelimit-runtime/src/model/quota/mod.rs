//! How much may pass, how often, and by which algorithm.

mod algorithm;
#[cfg(feature = "calendar")]
mod calendar;
mod check;
mod packed;
mod rate;
mod rule;
mod text;
mod zone;

use std::time::{Duration, SystemTime};

use ratelimit_quota::Period;

pub use algorithm::Algorithm;
pub(crate) use packed::PackedRule;
pub(crate) use rule::{MAX_SPAN, Rule, UNCAPPED, Window};
pub use text::ParseQuotaError;
pub(crate) use zone::Zone;

use crate::model::time::Micros;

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
    zone: Option<Zone>,
    /// `Micros::MAX` if it is out of range.
    anchor: Option<Micros>,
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
            zone: None,
            anchor: None,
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

    /// `limit` permits in 24 hours, or with a [`zone`](Self::zone) in each calendar day.
    #[must_use]
    pub const fn per_day(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(24 * 60 * 60))
    }

    /// `limit` permits in seven days, or with a [`zone`](Self::zone) in each week from Monday.
    #[must_use]
    pub const fn per_week(limit: u64) -> Self {
        Self::new(limit, Period::Week.nominal_length())
    }

    /// `limit` permits in each calendar month, in UTC unless it has a [`zone`](Self::zone). It needs
    /// the `calendar` feature, which is on by default.
    ///
    /// ```
    /// use ratelimit_runtime::Quota;
    ///
    /// const TOKENS: Quota = Quota::per_month(1_000).zone("Europe/Paris");
    ///
    /// assert_eq!("1000/month, zone Europe/Paris".parse(), Ok(TOKENS));
    /// ```
    #[must_use]
    pub const fn per_month(limit: u64) -> Self {
        Self::per_period(limit, Period::Month)
    }

    /// `limit` permits in each calendar year, as [`per_month`](Self::per_month) does for months.
    #[must_use]
    pub const fn per_year(limit: u64) -> Self {
        Self::per_period(limit, Period::Year)
    }

    #[inline]
    const fn per_period(limit: u64, period: Period) -> Self {
        Self {
            window: Window::Calendar(period),
            ..Self::new(limit, period.nominal_length())
        }
    }

    /// So many calls in flight. Slots that are not renewed last for this quota's `per`.
    pub(crate) const fn slots(slots: u64) -> Self {
        Self {
            window: Window::WhileHeld,
            ..Self::new(slots, Duration::from_millis(9_500)).algorithm(Algorithm::Counter)
        }
    }

    /// A limit that somebody else keeps, such as a provider. The fleet learns it from what each call
    /// passes to [`Permit::report`](crate::Permit::report), and until then makes one call at a time.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ratelimit_runtime::{Limiter, Quota, Report};
    ///
    /// static MAPS: Limiter = Limiter::new("maps", Quota::reported());
    ///
    /// # let _sandbox = ratelimit_runtime::testing::Sandbox::new().enter();
    /// let permit = MAPS.acquire_blocking(())?;
    /// assert!(MAPS.acquire_blocking(()).is_err());
    /// permit.report(Report::remaining(10, Duration::from_secs(30)));
    /// assert_eq!(MAPS.acquire_blocking(())?.remaining(), 9);
    /// # Ok::<(), ratelimit_runtime::RateLimitError>(())
    /// ```
    ///
    /// Of its [`Status`](crate::Status), only what remains and the waits mean anything. It takes no
    /// lease, lockout or other number, and in an outage its calls fail as unavailable.
    #[must_use]
    pub const fn reported() -> Self {
        Self {
            window: Window::Reported,
            ..Self::per_minute(ratelimit_quota::MAX_LIMIT).algorithm(Algorithm::Counter)
        }
    }

    /// This quota, for calls that somebody else counts up to `jitter` later than they are admitted.
    ///
    /// A window slides, unless it is fixed or a calendar's, and grows by the jitter or by a sixteenth,
    /// whichever is less. A bucket's burst shrinks by what refills in that time.
    #[must_use]
    pub fn allowing_for(mut self, jitter: Duration) -> Self {
        let Ok(Some(rule)) = self.rule() else {
            return self;
        };
        let jitter = jitter.min(self.per / 16);
        match (self.window, self.algorithm) {
            (Window::Span, Some(Algorithm::TokenBucket)) => {
                let refill = rule.refilled_in(jitter.into()) + 1;
                self.burst = Some(rule.capacity.saturating_sub(refill).max(1));
            }
            (Window::Span, stated) if stated != Some(Algorithm::FixedWindow) => {
                self.per = (self.per + jitter).min(MAX_SPAN.duration());
                self.algorithm = stated.or(Some(Algorithm::SlidingLog));
            }
            _ => {}
        }
        self
    }

    /// Admits every call, and neither counts it nor asks Redis.
    #[must_use]
    pub const fn unlimited() -> Self {
        Self {
            limit: None,
            ..Self::new(0, Duration::ZERO)
        }
    }

    /// Keeps the window and drops the limit, as `unlimited/month` does: calls are counted, and never
    /// refused for their number. So a customer's usage is there when a limit comes back.
    #[must_use]
    pub const fn uncapped(mut self) -> Self {
        if self.limit.is_some() {
            self.limit = Some(UNCAPPED);
        }
        self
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

    /// Follows the calendar of this IANA time zone, such as `"America/Los_Angeles"`. It makes a day
    /// or a week a calendar period, with a budget of its own. An unknown name is invalid, never UTC.
    ///
    /// The zone is no part of the budget's key, and a period that is running keeps its end. If the
    /// next one overlaps it after a change, that starts with the same share of its usage.
    #[must_use]
    #[inline]
    pub const fn zone(self, name: &str) -> Self {
        self.in_zone(Zone::named(name))
    }

    #[inline]
    const fn in_zone(mut self, zone: Zone) -> Self {
        if let (Window::Span, Some(period)) = (self.window, Period::of_span(self.per)) {
            self.window = Window::Calendar(period);
        }
        self.zone = Some(zone);
        self
    }

    /// A plan's quota under a customer's zone and anchor. `None` if they do not apply to it.
    #[inline]
    pub(crate) fn in_calendar(
        &self,
        zone: Option<Zone>,
        anchor: Option<SystemTime>,
    ) -> Option<Self> {
        let is_period = matches!(self.window, Window::Calendar(_));
        let can_be_period = || {
            (self.window, Period::of_span(self.per).is_some()) == (Window::Span, true)
                && self
                    .algorithm
                    .is_none_or(|one| one == Algorithm::FixedWindow)
        };
        let quota = match zone {
            Some(zone) if is_period || can_be_period() => self.in_zone(zone),
            None if is_period && anchor.is_some() => *self,
            _ => return None,
        };
        Some(anchor.map_or(quota, |anchor| quota.anchor(anchor)))
    }

    /// Starts each calendar period at this instant's day and time in the zone, to the second, as a
    /// subscription does. A month that lacks the day starts its period on its last.
    ///
    /// Changing it has the same effect as changing the [`zone`](Self::zone).
    #[must_use]
    #[inline]
    pub fn anchor(mut self, instant: SystemTime) -> Self {
        self.anchor = Some(match instant.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(since) => Duration::from_secs(since.as_secs()).into(),
            Err(_) => Micros::MAX,
        });
        self
    }
}
