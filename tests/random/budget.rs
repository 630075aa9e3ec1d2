//! The limits that the workers share, and the most that each may admit.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use ratelimit_runtime::{Algorithm, Limiter, OnOutage, Quota};

/// Microseconds since the Unix epoch, on the clock that Redis reads too.
pub type Micros = u64;
pub type Span = RangeInclusive<Micros>;

/// How many processes share the budgets.
pub const WORKERS: usize = 3;

pub struct Budget {
    pub name: &'static str,
    algorithm: Algorithm,
    pub limit: u64,
    per: Micros,
    pub is_leased: bool,
    on_outage: OnOutage,
}

pub const SECOND: Micros = 1_000_000;

/// Long enough to be restored. Processes keep a record until its window ends, so with new subjects
/// all the time their memory is level only after this.
const LONG: Micros = 120 * SECOND;

pub const BUDGETS: [Budget; 12] = [
    // A subject lasts a second, so the counters have a single window.
    Budget::new("counter", Algorithm::Counter, 40, LONG),
    Budget::new("fixed", Algorithm::FixedWindow, 10, 250_000),
    Budget::new("log", Algorithm::SlidingLog, 10, 300_000),
    Budget::new("window", Algorithm::SlidingWindow, 10, 300_000),
    Budget::new("bucket", Algorithm::TokenBucket, 10, 400_000),
    // A lease is a small part of what remains, so these limits are larger.
    Budget::leased("leased counter", Algorithm::Counter, 300, 3 * SECOND),
    Budget::leased("leased fixed", Algorithm::FixedWindow, 300, 700_000),
    Budget::leased("leased log", Algorithm::SlidingLog, 300, 700_000),
    Budget::leased("leased window", Algorithm::SlidingWindow, 300, 700_000),
    // The workers do not divide it evenly.
    Budget::shared("shared", Algorithm::Counter, 301, LONG),
    Budget::shared("total", Algorithm::Counter, 500, LONG),
    Budget::new("flooded", Algorithm::Counter, 1, 2 * SECOND),
];

/// The budgets that take the ordinary calls.
pub const ORDINARY: Range<usize> = 0..SHARED;
/// The budgets whose outage policy is `share`: one for each process's part, and one for the totals.
pub const SHARED: usize = TOTAL - 1;
pub const TOTAL: usize = FLOODED - 1;
/// The budget that only floods call.
pub const FLOODED: usize = BUDGETS.len() - 1;

impl Budget {
    const fn new(name: &'static str, algorithm: Algorithm, limit: u64, per: Micros) -> Self {
        Self {
            name,
            algorithm,
            limit,
            per,
            is_leased: false,
            on_outage: OnOutage::Local,
        }
    }

    const fn leased(name: &'static str, algorithm: Algorithm, limit: u64, per: Micros) -> Self {
        Self {
            is_leased: true,
            ..Self::new(name, algorithm, limit, per)
        }
    }

    const fn shared(name: &'static str, algorithm: Algorithm, limit: u64, per: Micros) -> Self {
        Self {
            on_outage: OnOutage::Share,
            ..Self::new(name, algorithm, limit, per)
        }
    }

    /// The longest that a lease on this budget may live.
    pub fn lease_life(&self) -> Micros {
        if self.is_leased {
            SECOND.min(self.per / 10)
        } else {
            0
        }
    }

    pub fn limiter(&self) -> Limiter {
        let quota = Quota::new(self.limit, Duration::from_micros(self.per));
        Limiter::new(self.name, quota.algorithm(self.algorithm))
            .lease(self.is_leased)
            .on_outage(self.on_outage)
    }

    /// The most permits that decisions within `span` may grant one subject.
    pub fn most_within(&self, span: Span) -> u64 {
        let length = span.end().saturating_sub(*span.start());
        match self.algorithm {
            Algorithm::FixedWindow => {
                self.limit * (1 + span.end() / self.per - span.start() / self.per)
            }
            // The bucket's clock may tick in whole milliseconds.
            Algorithm::TokenBucket => self.limit + self.limit * (length + 1_000) / self.per,
            _ => self.limit * (1 + length / self.per),
        }
    }
}
