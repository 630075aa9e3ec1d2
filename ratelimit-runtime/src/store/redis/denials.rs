//! Remembered denials: a call refused until T is refused here until T.
//!
//! The table has a fixed size, and a new denial simply replaces the one in its place: forgetting
//! costs one trip to Redis. Reading it writes nothing, so a flood shares no cache line.

use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use crossbeam_utils::atomic::AtomicCell;
use foldhash::fast::FixedState;

use crate::model::key::Budget;
use crate::model::operation::{Answer, Charge};
use crate::model::refusal::Denial;
use crate::model::time::Micros;

const PLACES: usize = 1 << 15;
const EPOCHS: usize = 1 << 12;
/// How soon a reset or a refund in another process is seen.
pub(super) const RECHECK: Micros = Micros::from_millis(100);

pub(super) struct Denials {
    places: Box<[AtomicCell<Entry>]>,
    /// A byte of the fingerprint in each place. These fit the CPU's cache and the places do not, so
    /// most calls that were never denied find that out here.
    marks: Box<[AtomicU8]>,
    /// Each counts the changes that this process has made to a share of the budgets.
    epochs: Box<[AtomicU32]>,
}

/// A whole call: its budgets, quotas and costs. So a smaller cost or a raised limit is another
/// call, and is not refused for this one's sake.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Fingerprint {
    call: u64,
    /// The sum of its budgets' epochs, read before Redis was asked.
    epoch: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Entry {
    fingerprint: Fingerprint,
    limit: usize,
    remaining: u64,
    used: u64,
    is_paused: bool,
    strikes: u8,
    /// Timed from when the call was sent, so never later than Redis would admit it.
    until: Micros,
    /// Timed from when the reply came, so never earlier.
    retry_at: Micros,
    reset_at: Micros,
    recheck_at: Micros,
}

pub(super) enum Recall {
    Denied(Denial),
    /// Denied, but it falls to this caller to ask again. The others go on being refused.
    Recheck,
    Unknown,
}

impl Denials {
    pub fn new() -> Self {
        Self {
            places: (0..PLACES).map(|_| AtomicCell::default()).collect(),
            marks: (0..PLACES).map(|_| AtomicU8::default()).collect(),
            epochs: (0..EPOCHS).map(|_| AtomicU32::default()).collect(),
        }
    }

    #[inline(always)]
    pub fn fingerprint<'a>(
        &self,
        charges: impl Iterator<Item = (usize, &'a Charge)>,
    ) -> Fingerprint {
        // A budget's id is already a secret hash.
        let mut call = FixedState::default().build_hasher();
        let mut epoch = 0_u32;
        for (index, charge) in charges {
            let Charge {
                budget, rule, cost, ..
            } = charge;
            if !charge.enforced {
                continue;
            }
            call.write_u64(budget.id.wrapping_add(index as u64));
            // A refusal without a lockout must not stand in for one that is a strike.
            let strikes = u64::from(!charge.lockout.is_empty()) << 63;
            [*cost, rule.limit, rule.capacity | strikes]
                .into_iter()
                .for_each(|number| call.write_u64(number));
            if charge.waits {
                // It may be refused for the sake of other waiters, and no other call is.
                call.write_i32(charge.priority);
            }
            epoch = epoch.wrapping_add(self.epoch(budget));
        }
        Fingerprint {
            call: call.finish(),
            epoch,
        }
    }

    #[inline(always)]
    pub fn may_hold(&self, fingerprint: Fingerprint) -> bool {
        self.marks[fingerprint.place()].load(Ordering::Relaxed) == fingerprint.mark()
    }

    /// As `recall`, but it leaves a recheck that is due to the next caller of that.
    #[inline(always)]
    pub fn peek(&self, fingerprint: Fingerprint, now: Micros) -> Recall {
        match self.live_entry(fingerprint, now) {
            Some(entry) if now < entry.recheck_at => Recall::Denied(entry.denial(now)),
            Some(_) => Recall::Recheck,
            None => Recall::Unknown,
        }
    }

    #[inline(always)]
    pub fn recall(&self, fingerprint: Fingerprint, now: Micros) -> Recall {
        let Some(entry) = self.live_entry(fingerprint, now) else {
            return Recall::Unknown;
        };
        let postponed = || Entry {
            recheck_at: now + RECHECK,
            ..entry
        };
        let place = &self.places[fingerprint.place()];
        if now >= entry.recheck_at && place.compare_exchange(entry, postponed()).is_ok() {
            return Recall::Recheck;
        }
        Recall::Denied(entry.denial(now))
    }

    pub fn remember(
        &self,
        fingerprint: Fingerprint,
        denial: Denial,
        sent: Micros,
        received: Micros,
    ) {
        self.places[fingerprint.place()].store(Entry {
            fingerprint,
            limit: denial.limit,
            remaining: denial.answer.remaining,
            used: denial.answer.used,
            is_paused: denial.answer.is_paused,
            strikes: denial.answer.strikes,
            until: sent + denial.answer.retry_after,
            retry_at: received + denial.answer.retry_after,
            reset_at: received + denial.answer.reset_after,
            recheck_at: sent + RECHECK,
        });
        self.marks[fingerprint.place()].store(fingerprint.mark(), Ordering::Relaxed);
    }

    /// Changes whenever this process does something that may have freed permits of the budget.
    #[inline(always)]
    pub fn epoch(&self, budget: &Budget) -> u32 {
        self.epoch_of(budget).load(Ordering::Acquire)
    }

    /// Forgets every denial in which this budget had a part, and a few others with it.
    pub fn forget(&self, budget: &Budget) {
        self.epoch_of(budget).fetch_add(1, Ordering::Release);
    }

    #[inline(always)]
    fn live_entry(&self, fingerprint: Fingerprint, now: Micros) -> Option<Entry> {
        if !self.may_hold(fingerprint) {
            return None;
        }
        let entry = self.places[fingerprint.place()].load();
        (entry.fingerprint == fingerprint && now < entry.until).then_some(entry)
    }

    #[inline]
    fn epoch_of(&self, budget: &Budget) -> &AtomicU32 {
        &self.epochs[budget.id as usize % EPOCHS]
    }
}

impl Fingerprint {
    #[inline]
    fn place(self) -> usize {
        self.call as usize % PLACES
    }

    #[inline]
    fn mark(self) -> u8 {
        (self.call >> 56) as u8
    }
}

impl Entry {
    #[inline]
    fn denial(&self, now: Micros) -> Denial {
        Denial {
            limit: self.limit,
            answer: Answer {
                remaining: self.remaining,
                used: self.used,
                is_paused: self.is_paused,
                strikes: self.strikes,
                reset_after: self.reset_at - now,
                retry_after: self.retry_at - now,
                ..Answer::default()
            },
        }
    }
}
