//! The limits that the workers share, and the most that each may admit.

use std::ops::RangeInclusive;
use std::time::Duration;

use ratelimit_runtime::{Algorithm, Limiter, Quota};

/// Microseconds since the Unix epoch, on the clock that Redis reads too.
pub type Micros = u64;

pub struct Budget {
    pub name: &'static str,
    algorithm: Algorithm,
    limit: u64,
    per: Micros,
    is_leased: bool,
}

/// No lease on these budgets lives longer.
pub const LEASE_LIFE: Micros = 100_000;

pub const BUDGETS: [Budget; 6] = [
    // A subject lasts a second, so this one has a single window.
    Budget::new("counter", Algorithm::Counter, 40, 3_600_000_000),
    Budget::new("fixed", Algorithm::FixedWindow, 10, 250_000),
    Budget::new("log", Algorithm::SlidingLog, 10, 300_000),
    Budget::new("window", Algorithm::SlidingWindow, 10, 300_000),
    Budget::new("bucket", Algorithm::TokenBucket, 10, 400_000),
    Budget {
        is_leased: true,
        ..Budget::new("leased", Algorithm::SlidingLog, 100, 1_000_000)
    },
];

impl Budget {
    const fn new(name: &'static str, algorithm: Algorithm, limit: u64, per: Micros) -> Self {
        Self {
            name,
            algorithm,
            limit,
            per,
            is_leased: false,
        }
    }

    pub fn limiter(&self) -> Limiter {
        let quota = Quota::new(self.limit, Duration::from_micros(self.per));
        Limiter::new(self.name, quota.algorithm(self.algorithm)).lease(self.is_leased)
    }

    /// The most permits that decisions within `span` may grant one subject.
    pub fn most_within(&self, span: RangeInclusive<Micros>) -> u64 {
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
