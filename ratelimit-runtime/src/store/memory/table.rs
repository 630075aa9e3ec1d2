//! Budgets in this process's memory: the in-process store's, and the outage policy's.

use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::algorithm::Ledger;
use super::eviction::{Census, Entries, Entry, forget_least_used};
use crate::model::key::Budget;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::time::Micros;
use crate::store::hot_lock;
use crate::telemetry;

/// How long a full shard waits between searches for room.
const SEARCH_INTERVAL: Micros = Micros::from_millis(10);

/// The store is full of keys that it may not drop.
#[derive(Debug)]
pub(crate) struct Full;

/// A concurrent map would not do: a stacked call has to hold several keys at once.
pub(crate) struct Table {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    keys_per_shard: usize,
    has_warned: AtomicBool,
}

#[derive(Default)]
struct Shard {
    entries: Entries,
    generation: u64,
    /// After a search for room has failed, another is pointless until then.
    full_until: Micros,
    census: Census,
}

impl Table {
    pub fn new(max_keys: usize) -> Self {
        let shards = 1 << (max_keys / 1_024).clamp(1, 64).ilog2();
        Self {
            shards: (0..shards).map(|_| CachePadded::default()).collect(),
            keys_per_shard: max_keys / shards,
            has_warned: AtomicBool::new(false),
        }
    }

    /// Admits a call on a budget that is in use and has ample room, as `run` would.
    #[inline(always)]
    pub fn admit(&self, charge: &Charge, now: Micros) -> Option<Answer> {
        let (budget, shard) = (
            &charge.budget,
            &mut *hot_lock::lock(&self.shards[self.shard_of(charge)]),
        );
        // Finding by the id alone is inlined.
        let entry = shard
            .entries
            .find_mut(budget.id, |e| e.budget.id == budget.id)?;
        if entry.budget != *budget || entry.calls < 2 || entry.rule.capacity != charge.rule.capacity
        {
            return None;
        }
        let answer = entry.ledger.admit(charge, now, shard.generation + 1)?;
        if answer.used == charge.cost {
            shard.generation += 1;
        }
        Some(answer)
    }

    /// Runs an operation on one budget.
    pub fn run(&self, action: Action, charge: &Charge, now: Micros) -> Result<Answer, Full> {
        let mut shard = self.shards[self.shard_of(charge)].lock();
        if let Some(answer) = shard.apply(action, charge, true, now) {
            return Ok(answer);
        }
        if adds_usage(action, charge) {
            self.insert(&mut shard, charge, &[], now)?;
        }
        Ok(shard.apply_or_answer_as_unused(action, charge, true, now))
    }

    /// Runs a `Take` or a `Check` on several budgets, all or nothing.
    pub fn run_all(
        &self,
        action: Action,
        charges: &[&Charge],
        now: Micros,
    ) -> Result<SmallVec<[Answer; 4]>, Full> {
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
            !charge.enforced
                || entry.map_or(charge.cost <= charge.rule.capacity, |e| {
                    e.ledger.fits(charge, now)
                })
        });
        for charge in charges
            .iter()
            .filter(|charge| allowed && adds_usage(action, charge))
        {
            let shard = &mut shards[held(charge)];
            if shard.find(&charge.budget).is_none() {
                match self.insert(shard, charge, charges, now) {
                    Err(Full) if charge.enforced => return Err(Full),
                    _ => {}
                }
            }
        }
        let apply = |charge: &&Charge| {
            shards[held(charge)].apply_or_answer_as_unused(action, charge, allowed, now)
        };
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
        let is_kept = |budget: &Budget| keep.iter().any(|charge| charge.budget == *budget);
        let len = shard.entries.len();
        if len >= self.keys_per_shard {
            self.make_room(shard, charge.budget.name_id, is_kept, now)?;
        } else if len >= 64 && len == shard.entries.capacity() {
            // Sweeping before the table grows keeps it near the size of what is live.
            shard.drop_unused(is_kept, now);
            let more = shard.entries.len() / 2;
            shard.entries.reserve(more, |e| e.budget.id);
        }
        let entry = Entry {
            budget: charge.budget,
            ledger: Ledger::new(&charge.rule),
            rule: charge.rule,
            calls: 0,
        };
        shard
            .entries
            .insert_unique(charge.budget.id, Box::new(entry), |e| e.budget.id);
        Ok(())
    }

    /// Finds a place for a key of this limit. If the largest limit has no key that may be forgotten,
    /// the others may go beyond the cap, to twice it at most.
    #[cold]
    fn make_room(
        &self,
        shard: &mut Shard,
        limit: u64,
        is_kept: impl Fn(&Budget) -> bool,
        now: Micros,
    ) -> Result<(), Full> {
        let (cap, may_search) = (self.keys_per_shard, now >= shard.full_until);
        if may_search {
            shard.drop_unused(&is_kept, now);
            if shard.entries.len() < cap {
                return Ok(());
            }
            self.warn_once();
            shard.census = Census::take(&shard.entries);
            forget_least_used(&mut shard.entries, shard.census.largest(), &is_kept, now);
            if shard.entries.len() < cap {
                return Ok(());
            }
            shard.full_until = now + SEARCH_INTERVAL;
        }
        let spare = cap.saturating_mul(2).saturating_sub(shard.entries.len());
        let has_room = shard.census.admit(limit, spare)
            || (may_search && forget_least_used(&mut shard.entries, limit, &is_kept, now));
        if has_room { Ok(()) } else { Err(Full) }
    }

    fn warn_once(&self) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            telemetry::defer(|| {
                tracing::warn!(
                    "the in-process rate limit store is full, and forgets its least used keys; \
                     raise `Config::max_local_keys`"
                );
            });
        }
    }
}

fn adds_usage(action: Action, charge: &Charge) -> bool {
    match action {
        Action::Take | Action::Lease { .. } | Action::Owe => charge.cost > 0,
        Action::Pause(_) | Action::CapRemaining(_) => true,
        Action::Report { released, taken } => taken > Some(released),
        Action::Check | Action::Peek | Action::Refund { .. } | Action::Reset | Action::Resume => {
            false
        }
    }
}

impl Shard {
    fn find(&self, budget: &Budget) -> Option<&Entry> {
        self.entries
            .find(budget.id, |e| e.budget == *budget)
            .map(Box::as_ref)
    }

    fn apply(
        &mut self,
        action: Action,
        charge: &Charge,
        allowed: bool,
        now: Micros,
    ) -> Option<Answer> {
        let budget = &charge.budget;
        let entry = self.entries.find_mut(budget.id, |e| e.budget == *budget)?;
        match action {
            Action::Take => {
                (entry.rule, entry.calls) = (charge.rule, entry.calls.saturating_add(1));
            }
            Action::Check | Action::Peek => {}
            _ => self.full_until = Micros::ZERO,
        }
        self.generation += 1;
        Some((entry.ledger).apply(action, charge, allowed, now, self.generation))
    }

    /// A budget without an entry answers as an unused one, and keeps nothing.
    fn apply_or_answer_as_unused(
        &mut self,
        action: Action,
        charge: &Charge,
        allowed: bool,
        now: Micros,
    ) -> Answer {
        self.apply(action, charge, allowed, now)
            .unwrap_or_else(|| Ledger::new(&charge.rule).apply(action, charge, allowed, now, 0))
    }

    fn drop_unused(&mut self, is_kept: impl Fn(&Budget) -> bool, now: Micros) {
        (self.entries).retain(|e| !e.ledger.is_unused(&e.rule, now) || is_kept(&e.budget));
    }
}
