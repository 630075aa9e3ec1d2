//! The in-process store: the default without Redis, and the fallback during an outage.

mod algorithm;

use std::sync::Once;

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::model::key::Budget;
use crate::model::operation::{Action, Answer, Answers, Charge};
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::store::memory::algorithm::Ledger;

/// The store is full of keys that it may not drop.
#[derive(Debug)]
pub(crate) struct Full;

/// A concurrent map would not do: a stacked call has to hold several keys at once.
pub(crate) struct Memory {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    keys_per_shard: usize,
    warned_full: Once,
}

#[derive(Default)]
struct Shard {
    /// By [`Budget::id`]. Bare pointers keep the table itself in the CPU's cache.
    entries: HashTable<Box<Entry>>,
    generation: u64,
    /// After a search for room has failed, another is pointless until then.
    full_until: Micros,
}

struct Entry {
    budget: Budget,
    ledger: Ledger,
    /// The rule of the latest call, by which the entry is judged when room is short.
    rule: Rule,
}

impl Memory {
    pub fn new(max_keys: usize) -> Self {
        let shards = 1 << (max_keys / 1_024).clamp(1, 64).ilog2();
        Self {
            shards: (0..shards).map(|_| CachePadded::default()).collect(),
            keys_per_shard: max_keys / shards,
            warned_full: Once::new(),
        }
    }

    /// Runs an operation on one budget.
    #[inline(always)]
    pub fn run(&self, action: Action, charge: &Charge, now: Micros) -> Result<Answer, Full> {
        let mut shard = self.shards[self.shard_of(charge)].lock();
        if let Some(answer) = shard.apply(action, charge, true, now) {
            return Ok(answer);
        }
        if adds_usage(action, charge) {
            self.insert(&mut shard, charge, &[], now)?;
        }
        Ok(shard.apply_or_imagine(action, charge, true, now))
    }

    /// Runs a `Take` or a `Check` on several budgets, all or nothing.
    pub fn run_all(
        &self,
        action: Action,
        charges: &[&Charge],
        now: Micros,
    ) -> Result<Answers, Full> {
        // Locking in one order rules out deadlock.
        let mut order: SmallVec<[usize; 4]> = charges.iter().map(|c| self.shard_of(c)).collect();
        order.sort_unstable();
        order.dedup();
        let mut shards: SmallVec<[MutexGuard<'_, Shard>; 4]> = order
            .iter()
            .map(|&index| self.shards[index].lock())
            .collect();
        let held = |charge: &Charge| order.partition_point(|&index| index < self.shard_of(charge));

        let allowed = charges.iter().all(|charge| {
            let entry = shards[held(charge)].find(&charge.budget);
            let room = entry.map_or(charge.rule.capacity, |e| e.ledger.room(&charge.rule, now));
            charge.budget.shadow || charge.cost <= room
        });
        for charge in charges
            .iter()
            .filter(|charge| allowed && adds_usage(action, charge))
        {
            let shard = &mut shards[held(charge)];
            if shard.find(&charge.budget).is_none() {
                match self.insert(shard, charge, charges, now) {
                    Err(Full) if !charge.budget.shadow => return Err(Full),
                    _ => {}
                }
            }
        }
        let apply =
            |charge: &&Charge| shards[held(charge)].apply_or_imagine(action, charge, allowed, now);
        Ok(charges.iter().map(apply).collect())
    }

    #[inline]
    fn shard_of(&self, charge: &Charge) -> usize {
        // The table goes by the id's lowest and highest bits.
        (charge.budget.id >> 32) as usize & (self.shards.len() - 1)
    }

    fn insert(
        &self,
        shard: &mut Shard,
        charge: &Charge,
        keep: &[&Charge],
        now: Micros,
    ) -> Result<(), Full> {
        let len = shard.entries.len();
        let is_full = len >= self.keys_per_shard;
        if is_full && now < shard.full_until {
            return Err(Full);
        }
        // Sweeping before the table grows keeps it near the size of what is live.
        if is_full || (len >= 64 && len == shard.entries.capacity()) {
            let kept = |budget: &Budget| keep.iter().any(|charge| charge.budget == *budget);
            shard
                .entries
                .retain(|e| !e.ledger.is_spent(&e.rule, now) || kept(&e.budget));
            if shard.entries.len() >= self.keys_per_shard {
                self.warned_full.call_once(|| {
                    tracing::warn!(
                        "the in-process rate limit store is full, and forgets its least used keys; \
                         raise `Config::max_local_keys`"
                    );
                });
                shard.drop_least_used(kept, now)?;
            } else if !is_full {
                shard
                    .entries
                    .reserve(shard.entries.len() / 2, |e| e.budget.id);
            }
        }
        let entry = Entry {
            budget: charge.budget,
            ledger: Ledger::new(charge.rule.algorithm),
            rule: charge.rule,
        };
        shard
            .entries
            .insert_unique(charge.budget.id, Box::new(entry), |e| e.budget.id);
        Ok(())
    }
}

fn adds_usage(action: Action, charge: &Charge) -> bool {
    match action {
        Action::Take | Action::Lease { .. } | Action::Owe => charge.cost > 0,
        Action::Pause(_) => true,
        Action::Check | Action::Refund { .. } | Action::Reset | Action::Resume => false,
    }
}

impl Shard {
    fn find(&self, budget: &Budget) -> Option<&Entry> {
        self.entries
            .find(budget.id, |e| e.budget == *budget)
            .map(Box::as_ref)
    }

    #[inline(always)]
    fn apply(
        &mut self,
        action: Action,
        charge: &Charge,
        allowed: bool,
        now: Micros,
    ) -> Option<Answer> {
        let budget = &charge.budget;
        let entry = self.entries.find_mut(budget.id, |e| e.budget == *budget)?;
        self.generation += 1;
        match action {
            Action::Take if entry.rule != charge.rule => entry.rule = charge.rule,
            Action::Take | Action::Check => {}
            _ => self.full_until = Micros::ZERO,
        }
        Some(
            entry
                .ledger
                .apply(action, charge, allowed, now, self.generation),
        )
    }

    /// A budget without an entry answers as an unused one, and keeps nothing.
    fn apply_or_imagine(
        &mut self,
        action: Action,
        charge: &Charge,
        allowed: bool,
        now: Micros,
    ) -> Answer {
        self.apply(action, charge, allowed, now).unwrap_or_else(|| {
            Ledger::new(charge.rule.algorithm).apply(action, charge, allowed, now, 0)
        })
    }

    /// Drops an eighth of the keys, so that one search pays for many insertions. An exhausted or
    /// paused key stays, or a flood of new keys would unlock it.
    fn drop_least_used(&mut self, kept: impl Fn(&Budget) -> bool, now: Micros) -> Result<(), Full> {
        let mut candidates: Vec<(f64, Budget)> = (self.entries.iter())
            .filter(|e| e.ledger.room(&e.rule, now) > 0 && !kept(&e.budget))
            .map(|e| {
                (
                    e.ledger.used(&e.rule, now) as f64 / e.rule.capacity as f64,
                    e.budget,
                )
            })
            .collect();
        if candidates.is_empty() {
            self.full_until = now + Micros::MILLISECOND;
            return Err(Full);
        }
        let last = (self.entries.len() / 8).min(candidates.len() - 1);
        candidates.select_nth_unstable_by(last, |a, b| a.0.total_cmp(&b.0));
        for (_, budget) in &candidates[..=last] {
            if let Ok(entry) = self.entries.find_entry(budget.id, |e| e.budget == *budget) {
                entry.remove();
            }
        }
        Ok(())
    }
}
