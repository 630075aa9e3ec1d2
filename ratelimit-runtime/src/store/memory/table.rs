//! The budgets of the in-process store.

use std::sync::Once;

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::algorithm::Ledger;
use crate::model::key::Budget;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::store::bounded::{self, Bounded, Full, Worth};
use crate::telemetry;

/// A key that has been called twice, the last time within this, is never forgotten.
const BUSY: Micros = Micros::from_millis(10_000);

pub(crate) struct Table {
    entries: Bounded<Entry>,
    warning: Once,
}

/// Its mark is the last generation that it gave out.
type Shard = bounded::Shard<Entry>;

/// What a call writes starts a cache line, so that only one has to change cores.
#[repr(C, align(64))]
struct Entry {
    ledger: Ledger,
    budget: Budget,
    /// The rule of the latest call, by which the entry is judged when room is short.
    rule: Rule,
    calls: u8,
}

impl bounded::Entry for Entry {
    #[inline]
    fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Forgetting an exhausted, paused or busy key would let a flood of new keys unlock it.
    fn worth(&self, now: Micros) -> Worth {
        let Self { ledger, rule, .. } = self;
        let is_busy = self.calls > 1 && now < ledger.changed_at() + BUSY;
        if ledger.is_unused(rule, now) {
            Worth::Nothing
        } else if is_busy || rule.is_slots() || ledger.room(rule, now) == 0 {
            Worth::Everything
        } else {
            Worth::Some {
                share: ledger.used(rule, now) as f64 / rule.capacity as f64,
                rank: ledger.generation(),
            }
        }
    }
}

impl Table {
    pub fn new(max_keys: usize) -> Self {
        Self {
            entries: Bounded::new(max_keys),
            warning: Once::new(),
        }
    }

    /// Admits a call on a budget that is in use and has ample room, as `run` would.
    #[inline(always)]
    pub fn admit(&self, charge: &Charge, now: Micros) -> Option<Answer> {
        let mut shard = self.entries.lock_for(charge.budget.id);
        let generation = shard.mark + 1;
        // Finding by the id alone is inlined.
        let entry = shard.by_id(charge.budget.id)?;
        if entry.budget != charge.budget
            || entry.calls < 2
            || entry.rule.capacity != charge.rule.capacity
        {
            return None;
        }
        let answer = entry.ledger.admit(charge, now, generation)?;
        if answer.used == charge.cost {
            shard.mark = generation;
        }
        Some(answer)
    }

    /// Runs an operation on one budget.
    pub fn run(&self, action: Action, charge: &Charge, now: Micros) -> Result<Answer, Full> {
        let mut shard = self.entries.lock_for(charge.budget.id);
        self.open(&mut shard, action, charge, &[], now)?;
        Ok(apply(&mut shard, action, charge, true, now))
    }

    /// Runs a `Take` or a `Check` on several budgets, all or nothing.
    pub fn run_all(
        &self,
        action: Action,
        charges: &[&Charge],
        now: Micros,
    ) -> Result<SmallVec<[Answer; 4]>, Full> {
        // Locking in one order rules out deadlock.
        let shard_of = |charge: &Charge| self.entries.shard_of(charge.budget.id);
        let mut order: SmallVec<[usize; 4]> = charges.iter().map(|one| shard_of(one)).collect();
        order.sort_unstable();
        order.dedup();
        let mut shards: SmallVec<[MutexGuard<'_, Shard>; 4]> = (order.iter())
            .map(|&index| self.entries.lock(index))
            .collect();
        let held = |charge: &Charge| order.partition_point(|&index| index < shard_of(charge));

        let allowed = charges.iter().all(|charge| {
            let entry = shards[held(charge)].find(&charge.budget);
            !charge.enforced
                || entry.map_or(charge.cost <= charge.rule.capacity, |e| {
                    e.ledger.fits(charge, now)
                })
        });
        for charge in charges.iter().filter(|_| allowed) {
            let opened = self.open(&mut shards[held(charge)], action, charge, charges, now);
            if charge.enforced {
                opened?;
            }
        }
        let apply =
            |charge: &&Charge| apply(&mut shards[held(charge)], action, charge, allowed, now);
        Ok(charges.iter().map(apply).collect())
    }

    pub fn clear(&self) {
        self.entries
            .each_shard()
            .for_each(|mut shard| shard.entries.clear());
    }

    /// Gives the budget an entry if the action needs one, at the expense of none of those to `keep`.
    #[inline]
    fn open(
        &self,
        shard: &mut Shard,
        action: Action,
        charge: &Charge,
        keep: &[&Charge],
        now: Micros,
    ) -> Result<(), Full> {
        if !adds_usage(action, charge) || shard.find(&charge.budget).is_some() {
            return Ok(());
        }
        let entry = Entry {
            budget: charge.budget,
            ledger: Ledger::new(&charge.rule),
            rule: charge.rule,
            calls: 0,
        };
        let is_kept = |budget: &Budget| keep.iter().any(|charge| charge.budget == *budget);
        let inserted = self.entries.insert(shard, entry, is_kept, now).map(drop);
        if self.entries.has_been_full() {
            self.warning
                .call_once(|| telemetry::defer(warn_of_being_full));
        }
        inserted
    }
}

fn warn_of_being_full() {
    tracing::warn!(
        "the in-process rate limit store is full, and forgets its least used keys; \
         raise `Config::max_local_keys`"
    );
}

fn adds_usage(action: Action, charge: &Charge) -> bool {
    match action {
        Action::Take | Action::Lease { .. } | Action::Owe => charge.cost > 0,
        Action::Pause(_) | Action::CapRemaining(_) | Action::Raise { .. } => true,
        Action::LateCharge(_) | Action::Restore(_) | Action::Follow(_) => true,
        Action::Report { released, taken } => taken > Some(released),
        Action::Check | Action::Peek | Action::Refund { .. } => false,
        Action::Reset | Action::LateReset(_) | Action::Resume => false,
    }
}

/// A budget without an entry answers as an unused one, and keeps nothing.
fn apply(shard: &mut Shard, action: Action, charge: &Charge, allowed: bool, now: Micros) -> Answer {
    if !action.is_call() {
        shard.full_until = Micros::ZERO;
    }
    shard.mark += 1;
    let generation = shard.mark;
    let Some(entry) = shard.find(&charge.budget) else {
        return Ledger::new(&charge.rule).apply(action, charge, allowed, now, 0);
    };
    if action == Action::Take {
        (entry.rule, entry.calls) = (charge.rule, entry.calls.saturating_add(1));
    }
    (entry.ledger).apply(action, charge, allowed, now, generation)
}
