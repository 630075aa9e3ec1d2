//! The subjects that make the most calls, in bounded memory: the Misra-Gries sketch.
//!
//! The libraries that have one allocate as they purge, and this runs on callers' threads.

use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::model::call::{Resolved, Terms};
use crate::model::key::Subject;
use crate::model::plans::PlanTag;
use crate::model::time::Micros;

/// A subject with more than 2 in this many of the calls is never dropped.
const CAPACITY: usize = 256;

/// A subject takes ten times the room of its counter, so only the heaviest are kept. One that
/// overtakes them does so by a call, which has its subject at hand.
const NAMED: usize = 16;

pub(crate) struct Sketch {
    counters: HashTable<Counter>,
    named: SmallVec<[Heavy; 1]>,
}

#[derive(Clone, Copy)]
struct Counter {
    id: u32,
    /// Its calls since it was last added, so at most its true count.
    calls: u32,
    /// Those calls, less what purges have taken from every counter since.
    weight: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Heavy {
    id: u32,
    pub calls: u32,
    pub subject: Subject,
    pub latest: Call,
}

#[derive(Clone, Copy)]
pub(crate) struct Call {
    /// The limit and its window in the caller's code, which tell the subject's plan.
    pub limit: u64,
    pub window: Micros,
    pub cost: u64,
    pub is_blocked: bool,
    pub plan: PlanTag,
}

impl Default for Sketch {
    fn default() -> Self {
        Self {
            counters: HashTable::with_capacity(1),
            named: SmallVec::new(),
        }
    }
}

impl Sketch {
    pub fn add(&mut self, limit: &Resolved, calls: u32) {
        let Resolved { charge, coded, .. } = limit;
        let id = charge.budget.subject_id as u32;
        let heavy = Heavy {
            id,
            calls: self.count(id, calls),
            subject: *charge.budget.subject(),
            latest: Call {
                limit: coded.limit,
                window: coded.window_id(),
                cost: charge.cost,
                is_blocked: matches!(limit.terms, Terms::Blocked(_)),
                plan: limit.plan,
            },
        };
        let has_room = self.named.len() < NAMED;
        match (self.named.iter_mut()).min_by_key(|other| (other.id != id, other.calls)) {
            Some(own) if own.id == id => *own = heavy,
            Some(least) if !has_room && least.calls < heavy.calls => *least = heavy,
            _ if has_room => self.named.push(heavy),
            _ => {}
        }
    }

    /// Returns the subject's calls so far.
    fn count(&mut self, id: u32, calls: u32) -> u32 {
        if let Some(counter) = self.counters.find_mut(hash(id), |one| one.id == id) {
            counter.calls = counter.calls.saturating_add(calls);
            counter.weight = counter.weight.saturating_add(calls);
            return counter.calls;
        }
        if self.counters.len() == CAPACITY {
            self.purge();
        }
        let weight = calls;
        (self.counters).insert_unique(hash(id), Counter { id, calls, weight }, |one| hash(one.id));
        calls
    }

    /// Takes the median weight from every counter, which frees at least half of them.
    fn purge(&mut self) {
        let mut weights = [0; CAPACITY];
        (weights.iter_mut().zip(&self.counters)).for_each(|(weight, one)| *weight = one.weight);
        let median = *weights.select_nth_unstable(CAPACITY / 2).1;
        self.retain(|counter| {
            counter.weight = counter.weight.saturating_sub(median);
            counter.weight > 0
        });
    }

    /// Lets old calls count for less.
    pub fn halve(&mut self) {
        self.retain(|counter| {
            (counter.calls, counter.weight) = (counter.calls / 2, counter.weight.div_ceil(2));
            counter.calls > 0
        });
    }

    fn retain(&mut self, keeps: impl FnMut(&mut Counter) -> bool) {
        self.counters.retain(keeps);
        self.named.retain(|heavy| {
            let counter = self.counters.find(hash(heavy.id), |one| one.id == heavy.id);
            counter.inspect(|one| heavy.calls = one.calls).is_some()
        });
    }

    pub fn heaviest(&self, count: usize) -> Vec<Heavy> {
        let mut named = self.named.to_vec();
        named.sort_unstable_by_key(|heavy| std::cmp::Reverse(heavy.calls));
        named.truncate(count);
        named
    }
}

/// The table goes by a hash's lowest and highest bits.
fn hash(id: u32) -> u64 {
    u64::from(id) << 32 | u64::from(id)
}
