//! The part of each lease that calls are spending now, in one cache line.
//!
//! Most leased calls touch that line and no other that is written. The table has a fixed size. A
//! lease that finds no free place in it serves its calls itself, more slowly: over many keys,
//! that takes about two fifths more CPU for a call.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU8, Ordering};

use foldhash::fast::FixedState;
use parking_lot::Mutex;

use crate::model::key::Budget;
use crate::model::operation::{Answer, Charge, Receipt};
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::store::hot_lock;

const PLACES: usize = 1 << 15;
const FREE: u8 = 0;

pub(super) struct Portions {
    places: Box<[Place]>,
    /// A byte of each place's owner. Looking here first leaves other leases' lines alone.
    marks: Box<[AtomicU8]>,
}

#[derive(Default)]
#[repr(align(64))]
struct Place(Mutex<(Owner, Portion)>);

const _: () = assert!(size_of::<Place>() == 64);

/// A secret hash of a budget and a rule.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Owner(u64);

/// Permits of one block, which may be spent without a look at their lease.
#[derive(Default)]
pub(super) struct Portion {
    pub left: u32,
    pub until: Micros,
    /// What the budget has left besides.
    pub remaining: u64,
    pub reset_at: Micros,
    pub receipt: Receipt,
}

impl Portions {
    pub fn new() -> Self {
        Self {
            places: (0..PLACES).map(|_| Place::default()).collect(),
            marks: (0..PLACES).map(|_| AtomicU8::new(FREE)).collect(),
        }
    }

    #[inline(always)]
    pub fn spend(&self, charge: &Charge, now: Micros) -> Option<Answer> {
        let owner = Owner::of(&charge.budget, &charge.rule);
        let is_marked = |&at: &usize| self.marks[at].load(Ordering::Relaxed) == owner.mark();
        let at = owner.places().into_iter().find(is_marked)?;
        let cost = u32::try_from(charge.cost).ok()?;

        let (found, portion) = &mut *hot_lock::lock(&self.places[at].0);
        if *found != owner || now >= portion.until {
            return None;
        }
        portion.left = portion.left.checked_sub(cost)?;
        let remaining = portion.remaining + u64::from(portion.left);
        let reset_after = portion.reset_at - now;
        Some(leased(
            &charge.rule,
            remaining,
            reset_after,
            portion.receipt,
        ))
    }

    /// Returns the portion's place, unless other leases have both that it could take.
    pub fn insert(&self, budget: &Budget, rule: &Rule, portion: Portion) -> Option<usize> {
        let owner = Owner::of(budget, rule);
        let at = owner.places().into_iter().find(|&at| {
            (self.marks[at])
                .compare_exchange(FREE, owner.mark(), Ordering::Acquire, Ordering::Relaxed)
                .is_ok()
        })?;
        *self.places[at].0.lock() = (owner, portion);
        Some(at)
    }

    /// Frees a place, and returns the permits that were left in it.
    pub fn remove(&self, at: usize) -> u32 {
        let (_, portion) = std::mem::take(&mut *self.places[at].0.lock());
        self.marks[at].store(FREE, Ordering::Release);
        portion.left
    }
}

impl Owner {
    #[inline(always)]
    fn of(budget: &Budget, rule: &Rule) -> Self {
        // The rest of a leased rule is part of its budget.
        let terms = (budget.id, rule.limit, rule.slice, rule.anchor, rule.zone);
        Self(FixedState::default().hash_one(terms))
    }

    #[inline(always)]
    fn places(self) -> [usize; 2] {
        [self.0 as usize % PLACES, (self.0 >> 24) as usize % PLACES]
    }

    #[inline(always)]
    fn mark(self) -> u8 {
        ((self.0 >> 56) as u8).max(FREE + 1)
    }
}

/// The answer to a call that has spent leased permits.
#[inline(always)]
pub(super) fn leased(rule: &Rule, remaining: u64, reset_after: Micros, receipt: Receipt) -> Answer {
    let remaining = remaining.min(rule.capacity);
    Answer {
        granted: 1,
        remaining,
        used: rule.capacity - remaining,
        reset_after,
        receipt,
        ..Answer::default()
    }
}
