//! Finds out whether a budget comes back bit by bit, and how fast.
//!
//! A bucket's reset says when it is full, so it grows in proportion to what is used. A window's does not.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::counts::Count;

/// Beyond this many budgets, all are learnt anew.
const MAX_BUDGETS: usize = 4_096;
/// How far two counts may disagree about the rate.
const TOLERANCE: f64 = 1.2;

/// What this process has seen of each budget.
#[derive(Default)]
pub(crate) struct Refills(Mutex<HashMap<u64, Evidence>>);

/// The latest run of counts that one bucket could have sent.
#[derive(Clone, Copy)]
struct Evidence {
    limit: u64,
    /// Bounds on its permits a second.
    slowest: f64,
    fastest: f64,
    /// The counts with the least and the most in use: that, and the seconds until the reset.
    emptiest: (f64, f64),
    fullest: (f64, f64),
    counts: u32,
    /// An earlier run has ended, or a refusal has come while this one was unproven.
    is_in_doubt: bool,
}

impl Refills {
    /// The time in which the whole limit comes back; zero if it comes only at the reset; or `None`
    /// if this process cannot tell, though another may.
    pub fn learn(&self, budget: u64, count: &Count, is_refused: bool) -> Option<Duration> {
        let (limit, reset) = count.limit.zip(count.reset)?;
        let used = limit.saturating_sub(count.remaining) as f64;
        let (seconds, precision) = (reset.length.as_secs_f64(), reset.precision.as_secs_f64());
        // Tokens may be rounded to thousands, and a part of a permit counts as used.
        let rounding = if count.remaining.is_multiple_of(500) && limit > 5_000 {
            1_000.0
        } else {
            1.0
        };
        let new = Evidence {
            limit,
            slowest: ((used - rounding) / (seconds + precision)).max(0.0),
            fastest: (used + rounding) / (seconds - precision).max(0.0),
            emptiest: (used, seconds),
            fullest: (used, seconds),
            counts: 1,
            is_in_doubt: false,
        };
        let mut budgets = self.0.lock();
        if budgets.len() >= MAX_BUDGETS && !budgets.contains_key(&budget) {
            budgets.clear();
        }
        let known = budgets
            .entry(budget)
            .and_modify(|known| known.add(new))
            .or_insert(new);
        let is_proven = known.is_proven(precision);
        known.is_in_doubt |= is_refused && !is_proven;
        match is_proven || (count.suggests_bucket && !known.is_in_doubt) {
            true => Duration::try_from_secs_f64(limit as f64 / known.slowest).ok(),
            false => known.is_in_doubt.then_some(Duration::ZERO),
        }
    }
}

impl Evidence {
    fn add(&mut self, new: Self) {
        let (slowest, fastest) = (self.slowest.max(new.slowest), self.fastest.min(new.fastest));
        *self = match new.limit == self.limit && slowest <= fastest * TOLERANCE {
            true => Self {
                slowest,
                fastest,
                emptiest: if new.emptiest < self.emptiest {
                    new.emptiest
                } else {
                    self.emptiest
                },
                fullest: if new.fullest > self.fullest {
                    new.fullest
                } else {
                    self.fullest
                },
                counts: self.counts.saturating_add(1),
                ..*self
            },
            false => Self {
                is_in_doubt: true,
                ..new
            },
        };
    }

    fn is_proven(&self, precision: f64) -> bool {
        let ((least, soonest), (most, latest)) = (self.emptiest, self.fullest);
        // A few of a sliding window's counts can be in proportion by chance.
        let needed = if self.is_in_doubt { 16 } else { 4 };
        self.counts >= needed && most >= 1.5 * least + 2.0 && latest > 1.5 * soonest + precision
    }
}
