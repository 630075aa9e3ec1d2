//! A table of budgets in bounded memory, and the one rule for what it forgets.
//!
//! The limit with the most keys pays for the room. So a flood of new keys hurts only its own limit.

use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};

use super::hot_lock;
use crate::model::key::Budget;
use crate::model::time::Micros;

/// How long a full shard waits between searches for room.
const SEARCH_INTERVAL: Micros = Micros::from_millis(10);

pub(crate) trait Entry {
    fn budget(&self) -> &Budget;

    fn worth(&self, now: Micros) -> Worth;
}

/// What forgetting an entry would give away.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Worth {
    Nothing,
    /// The share of its limit that is in use. Of equal shares, the lower `rank` goes first.
    Some {
        share: f64,
        rank: u64,
    },
    /// It is never forgotten.
    Everything,
}

/// The table is full of keys that it may not drop.
#[derive(Debug)]
pub(crate) struct Full;

/// A concurrent map would not do: a stacked call has to hold several keys at once.
pub(crate) struct Bounded<E> {
    shards: Box<[CachePadded<Mutex<Shard<E>>>]>,
    keys_per_shard: usize,
    has_been_full: AtomicBool,
}

pub(crate) struct Shard<E> {
    /// By [`Budget::id`]. Bare pointers keep the table itself in the CPU's cache.
    pub entries: HashTable<Box<E>>,
    /// Its owner's to use.
    pub mark: u64,
    /// After a search for room has failed, another is pointless until then.
    pub full_until: Micros,
    /// At the last search: how many keys each limit had, by [`Budget::name_id`], and which had most.
    keys: HashMap<u64, usize>,
    largest: u64,
}

impl<E: Entry> Bounded<E> {
    pub fn new(max_keys: usize) -> Self {
        let shards = 1 << (max_keys / 1_024).clamp(1, 64).ilog2();
        let shard = || Shard {
            entries: HashTable::new(),
            mark: 0,
            full_until: Micros::ZERO,
            keys: HashMap::default(),
            largest: 0,
        };
        Self {
            shards: (0..shards).map(|_| Mutex::new(shard()).into()).collect(),
            keys_per_shard: max_keys / shards,
            has_been_full: AtomicBool::new(false),
        }
    }

    pub fn shards(&self) -> usize {
        self.shards.len()
    }

    #[inline]
    pub fn shard_of(&self, id: u64) -> usize {
        // The table goes by the id's lowest and highest bits.
        (id >> 32) as usize & (self.shards.len() - 1)
    }

    #[inline]
    pub fn lock(&self, shard: usize) -> MutexGuard<'_, Shard<E>> {
        hot_lock::lock(&self.shards[shard])
    }

    #[inline]
    pub fn lock_for(&self, id: u64) -> MutexGuard<'_, Shard<E>> {
        self.lock(self.shard_of(id))
    }

    /// Locks them one after another.
    pub fn each_shard(&self) -> impl Iterator<Item = MutexGuard<'_, Shard<E>>> {
        self.shards.iter().map(|shard| shard.lock())
    }

    /// Whether it has ever had to forget something of worth, or to turn a key away.
    pub fn has_been_full(&self) -> bool {
        self.has_been_full.load(Ordering::Relaxed)
    }

    /// Adds an entry to its shard, at the expense of none that `is_kept`.
    pub fn insert<'a>(
        &self,
        shard: &'a mut Shard<E>,
        entry: E,
        is_kept: impl Fn(&Budget) -> bool,
        now: Micros,
    ) -> Result<&'a mut E, Full> {
        let len = shard.entries.len();
        if len >= self.keys_per_shard {
            self.make_room(shard, entry.budget().name_id, is_kept, now)?;
        } else if len >= 64 && len == shard.entries.capacity() {
            // Sweeping before the table grows keeps it near the size of what is live.
            shard.drop_worthless(is_kept, now);
            shard
                .entries
                .reserve(shard.entries.len() / 2, |one| one.budget().id);
        }
        let hash = entry.budget().id;
        Ok(shard
            .entries
            .insert_unique(hash, Box::new(entry), |one| one.budget().id)
            .into_mut())
    }

    /// Finds a place for a key of this limit. If the largest limit has no key that may be forgotten,
    /// the others may go beyond the cap, to twice it at most.
    #[cold]
    fn make_room(
        &self,
        shard: &mut Shard<E>,
        limit: u64,
        is_kept: impl Fn(&Budget) -> bool,
        now: Micros,
    ) -> Result<(), Full> {
        let (cap, may_search) = (self.keys_per_shard, now >= shard.full_until);
        if may_search {
            shard.drop_worthless(&is_kept, now);
            if shard.entries.len() < cap {
                return Ok(());
            }
            self.has_been_full.store(true, Ordering::Relaxed);
            shard.count_keys();
            shard.forget_least_used(shard.largest, &is_kept, now);
            if shard.entries.len() < cap {
                return Ok(());
            }
            shard.full_until = now + SEARCH_INTERVAL;
        }
        // No limit takes as many spare places as it leaves, so some are left for the next one.
        let spare = cap.saturating_mul(2).saturating_sub(shard.entries.len());
        let keys = shard.keys.entry(limit).or_default();
        if limit != shard.largest && *keys < spare {
            *keys += 1;
        } else if !(may_search && shard.forget_least_used(limit, &is_kept, now)) {
            return Err(Full);
        }
        Ok(())
    }
}

impl<E: Entry> Shard<E> {
    /// Ids are secret hashes of 64 bits. Where a collision would matter, compare the budget too.
    #[inline]
    pub fn by_id(&mut self, id: u64) -> Option<&mut E> {
        (self.entries.find_mut(id, |entry| entry.budget().id == id)).map(Box::as_mut)
    }

    pub fn find(&mut self, budget: &Budget) -> Option<&mut E> {
        let found = self
            .entries
            .find_mut(budget.id, |one| one.budget() == budget);
        found.map(Box::as_mut)
    }

    fn drop_worthless(&mut self, is_kept: impl Fn(&Budget) -> bool, now: Micros) {
        (self.entries)
            .retain(|entry| entry.worth(now) != Worth::Nothing || is_kept(entry.budget()));
    }

    fn count_keys(&mut self) {
        self.keys.clear();
        for entry in &self.entries {
            *self.keys.entry(entry.budget().name_id).or_default() += 1;
        }
        let largest = self.keys.iter().max_by_key(|&(_, count)| count);
        self.largest = largest.map_or(0, |(&limit, _)| limit);
    }

    /// Forgets a limit's least used keys, and returns whether there were any. It takes up to an
    /// eighth of the shard, so that one search pays for many insertions, and spares the better half.
    fn forget_least_used(
        &mut self,
        limit: u64,
        is_kept: impl Fn(&Budget) -> bool,
        now: Micros,
    ) -> bool {
        let mut candidates: Vec<_> = (self.entries.iter())
            .filter(|entry| entry.budget().name_id == limit && !is_kept(entry.budget()))
            .filter_map(|entry| match entry.worth(now) {
                Worth::Some { share, rank } => Some((share, rank, entry.budget().id)),
                Worth::Nothing | Worth::Everything => None,
            })
            .collect();
        let Some(last) = candidates.len().checked_sub(1) else {
            return false;
        };
        let last = (self.entries.len() / 8).min(last / 2);
        candidates.select_nth_unstable_by(last, |a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        for &(.., id) in &candidates[..=last] {
            if let Ok(entry) = self.entries.find_entry(id, |entry| entry.budget().id == id) {
                entry.remove();
            }
        }
        true
    }
}
