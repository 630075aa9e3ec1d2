//! The subjects that make the most calls, in bounded memory: the Misra-Gries sketch.
//!
//! The libraries that have one allocate as they purge, and this runs on callers' threads.

use hashbrown::HashTable;

use crate::model::call::{Resolved, Terms};
use crate::model::key::Subject;
use crate::model::plans::PlanTag;
use crate::model::time::Micros;

/// A subject with more than 2 in this many of the calls is never dropped.
const CAPACITY: usize = 256;

pub(crate) struct Sketch(HashTable<Counter>);

#[derive(Clone, Copy)]
pub(crate) struct Counter {
    id: u64,
    pub subject: Subject,
    pub latest: Call,
    /// Its calls since it was last added, so at most its true count.
    pub calls: u64,
    /// Those calls, less what purges have taken from every counter since.
    weight: u64,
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
        Self(HashTable::with_capacity(1))
    }
}

impl Sketch {
    pub fn add(&mut self, limit: &Resolved, calls: u64) {
        let Resolved { charge, coded, .. } = limit;
        let latest = Call {
            limit: coded.limit,
            window: coded.window_id(),
            cost: charge.cost,
            is_blocked: matches!(limit.terms, Terms::Blocked(_)),
            plan: limit.plan,
        };
        let id = charge.budget.subject_id;
        if let Some(counter) = self.0.find_mut(id, |counter| counter.id == id) {
            (counter.calls, counter.weight) = (counter.calls + calls, counter.weight + calls);
            counter.latest = latest;
            return;
        }
        if self.0.len() == CAPACITY {
            self.purge();
        }
        let counter = Counter {
            id,
            subject: *charge.budget.subject(),
            latest,
            calls,
            weight: calls,
        };
        self.0.insert_unique(id, counter, |counter| counter.id);
    }

    /// Takes the median weight from every counter, which frees at least half of them.
    fn purge(&mut self) {
        let mut weights = [0; CAPACITY];
        (weights.iter_mut().zip(&self.0)).for_each(|(weight, counter)| *weight = counter.weight);
        let median = *weights.select_nth_unstable(CAPACITY / 2).1;
        self.0.retain(|counter| {
            counter.weight = counter.weight.saturating_sub(median);
            counter.weight > 0
        });
    }

    /// Lets old calls count for less.
    pub fn halve(&mut self) {
        self.0.retain(|counter| {
            (counter.calls, counter.weight) = (counter.calls / 2, counter.weight.div_ceil(2));
            counter.calls > 0
        });
    }

    pub fn heaviest(&self, count: usize) -> Vec<Counter> {
        let mut counters: Vec<_> = self.0.iter().collect();
        counters.sort_unstable_by_key(|counter| std::cmp::Reverse(counter.calls));
        counters.into_iter().take(count).copied().collect()
    }
}
