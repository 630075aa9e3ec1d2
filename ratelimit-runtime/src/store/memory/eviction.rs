//! What a full shard forgets, and which limits may still add keys to it.
//!
//! The limit with the most keys pays for the room. So a flood of new keys hurts only its own limit.

use foldhash::HashMap;
use hashbrown::HashTable;

use super::algorithm::Ledger;
use crate::model::key::Budget;
use crate::model::quota::Rule;
use crate::model::time::Micros;

/// A key that has been called twice, the last time within this, is never forgotten.
const BUSY: Micros = Micros::from_millis(10_000);

pub(super) struct Entry {
    pub budget: Budget,
    pub ledger: Ledger,
    /// The rule of the latest call, by which the entry is judged when room is short.
    pub rule: Rule,
    pub calls: u8,
}

/// By [`Budget::id`]. Bare pointers keep the table itself in the CPU's cache.
pub(super) type Entries = HashTable<Box<Entry>>;

impl Entry {
    /// Forgetting an exhausted, paused or busy key would let a flood of new keys unlock it.
    fn may_be_forgotten(&self, now: Micros) -> bool {
        let is_busy = self.calls > 1 && now < self.ledger.changed_at() + BUSY;
        !is_busy && !self.rule.is_slots() && self.ledger.room(&self.rule, now) > 0
    }
}

/// How many keys each limit has in a full shard, by [`Budget::name_id`].
#[derive(Default)]
pub(super) struct Census {
    keys: HashMap<u64, usize>,
    largest: u64,
}

impl Census {
    pub fn take(entries: &Entries) -> Self {
        let mut keys = HashMap::<u64, usize>::default();
        for entry in entries {
            *keys.entry(entry.budget.name_id).or_default() += 1;
        }
        let largest = keys.iter().max_by_key(|&(_, count)| count);
        Self {
            largest: largest.map_or(0, |(&limit, _)| limit),
            keys,
        }
    }

    pub fn largest(&self) -> u64 {
        self.largest
    }

    /// Counts one more key of a limit, if it may go beyond the cap with `spare` places left there.
    /// No limit takes as many as it leaves, so some are left for the next one.
    pub fn admit(&mut self, limit: u64, spare: usize) -> bool {
        let keys = self.keys.entry(limit).or_default();
        let is_admitted = limit != self.largest && *keys < spare;
        *keys += usize::from(is_admitted);
        is_admitted
    }
}

/// Forgets a limit's least used keys, and returns whether there were any. It takes up to an eighth
/// of the shard, so that one search pays for many insertions, and spares the newer half.
pub(super) fn forget_least_used(
    entries: &mut Entries,
    limit: u64,
    is_kept: impl Fn(&Budget) -> bool,
    now: Micros,
) -> bool {
    let mut candidates: Vec<_> = (entries.iter())
        .filter(|e| e.budget.name_id == limit && e.may_be_forgotten(now) && !is_kept(&e.budget))
        .map(|e| {
            let share = e.ledger.used(&e.rule, now) as f64 / e.rule.capacity as f64;
            (share, e.ledger.generation(), e.budget.id)
        })
        .collect();
    let Some(last) = candidates.len().checked_sub(1) else {
        return false;
    };
    let last = (entries.len() / 8).min(last / 2);
    candidates.select_nth_unstable_by(last, |a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    for &(.., id) in &candidates[..=last] {
        if let Ok(entry) = entries.find_entry(id, |e| e.budget.id == id) {
            entry.remove();
        }
    }
    true
}
