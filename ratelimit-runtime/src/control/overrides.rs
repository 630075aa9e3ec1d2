//! The overrides that this process obeys, and what they make of one budget.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::record::{Effect, Mode, Record};
use crate::model::key::{Budget, id_of};
use crate::model::time::Micros;

/// At 10,000 overrides, about one subject in 25 has to be looked up in vain.
const FILTER_WORDS: usize = 8_192;

/// An override, as a process keeps it.
pub(crate) struct Override {
    effect: Effect,
    name_id: Option<u64>,
    window: Option<Micros>,
    /// Every subject that its spelling can mean. Empty if it is for all.
    subject_ids: SmallVec<[u64; 2]>,
    /// A bit for each of the record's `clear_lengths`, modulo 64.
    clear_lengths: u64,
    /// By this process's clock.
    pub ends: Micros,
}

/// What the overrides say of one budget now.
#[derive(Clone, Copy, Default)]
pub(crate) struct InForce {
    pub limit: Option<u64>,
    /// When the override that sets `limit` ends.
    pub limit_ends: Micros,
    pub mode: Option<Mode>,
    pub blocked_for: Option<Micros>,
}

#[derive(Default)]
pub(crate) struct Table {
    /// By the id of its subject, or of its name if it is for all subjects.
    by_id: HashMap<u64, SmallVec<[Arc<Override>; 1]>>,
    /// Those of all its overrides.
    clear_lengths: u64,
}

/// Reading takes no lock, and for most budgets ends at the filter.
#[derive(Default)]
pub(crate) struct Overrides {
    has_any: AtomicBool,
    /// A bit for each id in the table, and a last word for its `clear_lengths`.
    filter: OnceLock<Box<[AtomicU64; FILTER_WORDS + 1]>>,
    table: ArcSwap<Table>,
}

impl Override {
    /// `ends` is the record's end by this process's clock.
    pub fn new(record: &Record, ends: Micros) -> Self {
        let subjects = record.subjects();
        let mut subject_ids: SmallVec<_> = subjects.map(|one| id_of(one.as_bytes())).collect();
        subject_ids.sort_unstable();
        subject_ids.dedup();
        let lengths = record.clear_lengths.iter();
        Self {
            effect: record.effect,
            name_id: record.name.as_ref().map(|name| id_of(name.as_bytes())),
            window: record.window,
            subject_ids,
            clear_lengths: lengths.fold(0, |bits, length| bits | 1 << (length % 64)),
            ends,
        }
    }
}

impl FromIterator<Arc<Override>> for Table {
    fn from_iter<I: IntoIterator<Item = Arc<Override>>>(overrides: I) -> Self {
        let mut table = Self::default();
        for one in overrides {
            let name = one.name_id.filter(|_| one.subject_ids.is_empty());
            for id in one.subject_ids.iter().copied().chain(name) {
                table.by_id.entry(id).or_default().push(Arc::clone(&one));
            }
            table.clear_lengths |= one.clear_lengths;
        }
        table
    }
}

impl Table {
    /// A subject's override beats the limit's, and of those, one for this window beats one for any.
    pub fn in_force(&self, budget: &Budget, now: Micros) -> InForce {
        let subject = budget.subject();
        let concealed = (self.clear_lengths >> (subject.as_bytes().len() % 64) & 1 == 1)
            .then(|| id_of(subject.hashed().as_bytes()));
        let (mut in_force, mut ranks) = (InForce::default(), [0; 2]);
        for id in [budget.name_id, budget.subject_id]
            .into_iter()
            .chain(concealed)
        {
            for one in self.by_id.get(&id).into_iter().flatten() {
                let applies = now < one.ends
                    && one.name_id.is_none_or(|name| name == budget.name_id)
                    && one.window.is_none_or(|window| window == budget.window());
                let rank =
                    1 + 2 * u8::from(!one.subject_ids.is_empty()) + u8::from(one.window.is_some());
                match one.effect {
                    _ if !applies => {}
                    Effect::Limit(limit) if rank > ranks[0] => {
                        (in_force.limit, in_force.limit_ends) = (Some(limit), one.ends);
                        ranks[0] = rank;
                    }
                    Effect::Mode(mode) if rank > ranks[1] => {
                        (in_force.mode, ranks[1]) = (Some(mode), rank)
                    }
                    Effect::Block => {
                        in_force.blocked_for = in_force.blocked_for.max(Some(one.ends - now))
                    }
                    _ => {}
                }
            }
        }
        in_force
    }
}

impl Overrides {
    /// False only if no override applies.
    #[inline(always)]
    pub fn may_apply(&self, budget: &Budget) -> bool {
        if !self.has_any.load(Ordering::Acquire) {
            return false;
        }
        self.filter.get().is_some_and(|filter| {
            let bit = |word: usize, bit: u64| filter[word].load(Ordering::Relaxed) >> (bit % 64);
            let length = budget.subject().as_bytes().len() as u64;
            let (name, subject) = (budget.name_id, budget.subject_id);
            (bit(word_of(name), name) | bit(word_of(subject), subject) | bit(FILTER_WORDS, length))
                & 1
                == 1
        })
    }

    pub fn in_force(&self, budget: &Budget, now: Micros) -> InForce {
        self.table.load().in_force(budget, now)
    }

    /// An override that is in both the old table and the new applies throughout.
    pub fn replace(&self, table: Table) {
        let has_any = !table.by_id.is_empty();
        let mut words = vec![0; if has_any { FILTER_WORDS } else { 0 }];
        for &id in table.by_id.keys() {
            words[word_of(id)] |= 1 << (id % 64);
        }
        words.push(table.clear_lengths);
        self.table.store(Arc::new(table));
        if has_any {
            let filter = (self.filter)
                .get_or_init(|| Box::new([const { AtomicU64::new(0) }; FILTER_WORDS + 1]));
            (filter.iter().zip(words)).for_each(|(word, bits)| word.store(bits, Ordering::Relaxed));
        }
        self.has_any.store(has_any, Ordering::Release);
    }
}

#[inline(always)]
fn word_of(id: u64) -> usize {
    (id >> 6) as usize % FILTER_WORDS
}
