//! The overrides that this process obeys, and what they make of one budget.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use crossbeam_utils::atomic::AtomicCell;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::record::{Callers, Effect, FIRST_HINT, Mode, Record, hint};
use crate::model::call::{Resolved, Terms};
use crate::model::key::{Budget, Subject, id_of};
use crate::model::plans::PlanTag;
use crate::model::quota::Rule;
use crate::model::time::Micros;

/// At 10,000 overrides, about one subject in 25 has to be looked up in vain.
const FILTER_WORDS: usize = 8_192;
const CACHED: usize = 1_024;

/// An override, as a process keeps it.
pub(crate) struct Override {
    effect: Effect,
    name_id: Option<u64>,
    window: Option<Micros>,
    /// The number or the plan that its callers have, if it is only for some.
    coded: Option<u64>,
    plan: Option<PlanTag>,
    rule: Option<Box<Rule>>,
    /// Every subject that its spelling can mean. Empty if it is for all.
    subject_ids: SmallVec<[u64; 2]>,
    hints: SmallVec<[u64; 2]>,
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

/// What was last found in force for a caller. Looking it up takes longer than a leased call.
#[derive(Clone, Copy, Default)]
struct Cached {
    /// The version of the table, the budget's id, and the caller's own number and plan.
    key: (u64, u64, u64, PlanTag),
    in_force: InForce,
    /// From when it was found until an override of the budget ends.
    span: (Micros, Micros),
}

#[derive(Default)]
pub(crate) struct Table {
    /// By the id of its subject, or of its name if it is for all subjects.
    by_id: HashMap<u64, SmallVec<[Arc<Override>; 1]>>,
    /// Those of all its overrides, with bare lengths modulo 64, and a bit for the length in each.
    hints: HashSet<u64>,
    lengths: u64,
    has_blocks: bool,
}

/// Reading takes no lock, and for most budgets ends at the filter.
#[derive(Default)]
pub(crate) struct Overrides {
    has_any: AtomicBool,
    has_blocks: AtomicBool,
    /// A bit for each id and hint in the table, and a last word for its `lengths`.
    filter: OnceLock<Box<[AtomicU64; FILTER_WORDS + 1]>>,
    table: ArcSwap<Table>,
    version: AtomicU64,
    cache: OnceLock<Box<[AtomicCell<Cached>]>>,
}

impl InForce {
    /// Usage is kept, since the budget stays.
    #[inline(always)]
    fn renumber(self, limit: &mut Resolved) -> Self {
        if let Some(number) = self.limit {
            limit.charge.rule = limit.charge.rule.with_limit(number);
        }
        self
    }
}

impl Override {
    /// `ends` is the record's end by this process's clock.
    pub fn new(record: &Record, ends: Micros) -> Self {
        let subjects = record.subjects();
        let mut subject_ids: SmallVec<_> = subjects.map(|one| id_of(one.as_bytes())).collect();
        subject_ids.sort_unstable();
        subject_ids.dedup();
        let bare = |hint: &u64| if *hint < FIRST_HINT { hint % 64 } else { *hint };
        let (coded, plan) = match &record.plan {
            Some(Callers::WithLimit(limit)) => (Some(*limit), None),
            Some(Callers::OnPlan(plan)) => (None, Some(PlanTag::of(plan))),
            None => (None, None),
        };
        // Only a claim on slots can release them.
        let rule = (record.rule).filter(|rule| !rule.is_slots() && !rule.is_unlimited());
        Self {
            effect: record.effect,
            name_id: record.name.as_ref().map(|name| id_of(name.as_bytes())),
            window: record.window,
            coded,
            plan,
            rule: rule.map(Box::new),
            subject_ids,
            hints: record.hints.iter().map(bare).collect(),
            ends,
        }
    }

    /// Whether its number is for this caller.
    fn is_for_plan(&self, limit: &Resolved) -> bool {
        self.coded.is_none_or(|coded| coded == limit.coded.limit)
            && self.plan.is_none_or(|plan| plan == limit.plan)
            && (self.rule.is_some() || !limit.coded.is_unlimited())
    }

    /// A subject's override beats a plan's, which beats the limit's. Of equals, one for this window
    /// beats one for any.
    fn rank(&self) -> u8 {
        let is_for = [
            !self.subject_ids.is_empty(),
            self.plan.is_some(),
            self.coded.is_some(),
            self.window.is_some(),
        ];
        (is_for.into_iter()).fold(1, |rank, is_for| rank << 1 | u8::from(is_for))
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
            table.hints.extend(&one.hints);
            table.lengths =
                (one.hints.iter()).fold(table.lengths, |bits, hint| bits | 1 << (hint % 64));
            table.has_blocks |= one.effect == Effect::Block;
        }
        table
    }
}

impl Table {
    /// The overrides that are filed under this subject, in clear or by its digest.
    fn of_subject(&self, subject: &Subject) -> impl Iterator<Item = &Override> + use<'_> {
        let is_hinted = self.lengths >> length_of(subject) & 1 == 1
            && hints_of(subject)
                .iter()
                .any(|hint| self.hints.contains(hint));
        let concealed = is_hinted.then(|| id_of(subject.hashed().as_bytes()));
        (concealed.into_iter().chain([id_of(subject.as_bytes())])).flat_map(|id| self.of_id(id))
    }

    fn of_id(&self, id: u64) -> impl Iterator<Item = &Override> {
        self.by_id.get(&id).into_iter().flatten().map(Arc::as_ref)
    }

    /// Hands over each running override that is for the budget's name and subject, in any window.
    fn each_for<'a>(&'a self, budget: &Budget, now: Micros, mut each: impl FnMut(&'a Override)) {
        let mut offer = |one: &'a Override| {
            if now < one.ends && one.name_id.is_none_or(|name| name == budget.name_id) {
                each(one);
            }
        };
        self.of_id(budget.name_id).for_each(&mut offer);
        self.of_subject(budget.subject()).for_each(&mut offer);
        if self.has_blocks {
            for head in budget.subject().heads() {
                let blocks = (self.of_subject(&head)).filter(|one| one.effect == Effect::Block);
                blocks.for_each(&mut offer);
            }
        }
    }

    /// Also returns until when that stays so.
    fn in_force(&self, limit: &Resolved, now: Micros) -> (InForce, Micros) {
        let (budget, mut in_force, mut ranks) = (&limit.charge.budget, InForce::default(), [0; 2]);
        let mut until = Micros::MAX;
        self.each_for(budget, now, |one| {
            until = until.min(one.ends);
            match one.effect {
                _ if one.window.is_some_and(|window| window != budget.window()) => {}
                Effect::Limit(number) if one.rank() > ranks[0] && one.is_for_plan(limit) => {
                    (in_force.limit, in_force.limit_ends) = (Some(number), one.ends);
                    ranks[0] = one.rank();
                }
                Effect::Mode(mode) if one.rank() > ranks[1] => {
                    (in_force.mode, ranks[1]) = (Some(mode), one.rank());
                }
                Effect::Block => {
                    in_force.blocked_for = in_force.blocked_for.max(Some(one.ends - now))
                }
                _ => {}
            }
        });
        (in_force, until)
    }

    /// Gives a limit the number in force, and returns all that is.
    pub fn renumber(&self, limit: &mut Resolved, stack: &[Resolved], now: Micros) -> InForce {
        if limit.terms == Terms::Unlimited {
            self.give_budget(limit, stack, now);
        }
        self.in_force(limit, now).0.renumber(limit)
    }

    /// An unlimited quota has no budget, and takes one that no other limit of its `stack` has.
    fn give_budget(&self, limit: &mut Resolved, stack: &[Resolved], now: Micros) {
        let (own, mut best) = (limit.charge.budget, None::<(_, _, _)>);
        self.each_for(&own, now, |one| {
            let Some(rule) = one.rule.as_deref().filter(|_| one.is_for_plan(limit)) else {
                return;
            };
            let budget = Budget::new(own.name, own.subject(), rule, own.shadow);
            let merit = (one.rank(), Reverse(rule.per));
            if stack.iter().all(|other| other.charge.budget != budget)
                && best.is_none_or(|(to_beat, ..)| merit > to_beat)
            {
                best = Some((merit, budget, rule));
            }
        });
        if let Some((_, budget, &rule)) = best {
            (limit.charge.budget, limit.charge.rule) = (budget, rule);
            (limit.terms, limit.lease) = (Terms::Limited, false);
        }
    }
}

impl Overrides {
    /// False only if no override applies.
    #[inline(always)]
    pub fn may_apply(&self, budget: &Budget) -> bool {
        if !self.has_any.load(Ordering::Acquire) {
            return false;
        }
        let subject = budget.subject();
        self.may_have(word_of(budget.name_id), budget.name_id)
            | self.may_name(subject, budget.subject_id)
            || self.has_blocks.load(Ordering::Relaxed) && self.may_name_a_head(subject)
    }

    #[inline(always)]
    fn may_have(&self, word: usize, bit: u64) -> bool {
        let has = |word: &AtomicU64| word.load(Ordering::Relaxed) >> (bit % 64) & 1 == 1;
        self.filter.get().is_some_and(|filter| has(&filter[word]))
    }

    #[inline(always)]
    fn may_name(&self, subject: &Subject, id: u64) -> bool {
        self.may_have(word_of(id), id)
            || self.may_have(FILTER_WORDS, length_of(subject)) && self.may_conceal(subject)
    }

    #[inline(never)]
    fn may_conceal(&self, subject: &Subject) -> bool {
        (hints_of(subject).map(id_of_hint).into_iter()).any(|id| self.may_have(word_of(id), id))
    }

    #[inline(never)]
    fn may_name_a_head(&self, subject: &Subject) -> bool {
        (subject.heads()).any(|head| self.may_name(&head, id_of(head.as_bytes())))
    }

    #[inline(always)]
    pub fn in_force(&self, limit: &Resolved, now: Micros) -> InForce {
        let (version, id) = (self.version.load(Ordering::Acquire), limit.charge.budget.id);
        let key = (version, id, limit.coded.limit, limit.plan);
        let Some(place) = self.cache.get().map(|cache| &cache[id as usize % CACHED]) else {
            return InForce::default();
        };
        let cached = place.load();
        if cached.key == key && cached.span.0 <= now && now < cached.span.1 {
            let blocked_for =
                (cached.in_force.blocked_for).map(|span| span - (now - cached.span.0));
            return InForce {
                blocked_for,
                ..cached.in_force
            };
        }
        let (in_force, until) = self.table.load().in_force(limit, now);
        let span = (now, until);
        place.store(Cached {
            key,
            in_force,
            span,
        });
        in_force
    }

    /// As [`Table::renumber`].
    #[inline(always)]
    pub fn renumber(&self, limit: &mut Resolved, stack: &[Resolved], now: Micros) -> InForce {
        match limit.terms {
            Terms::Unlimited => self.table.load().renumber(limit, stack, now),
            _ => self.in_force(limit, now).renumber(limit),
        }
    }

    /// An override that is in both the old table and the new applies throughout.
    pub fn replace(&self, table: Table) {
        let has_any = !table.by_id.is_empty();
        let mut words = vec![0; FILTER_WORDS];
        let hints = table.hints.iter().copied().map(id_of_hint);
        for id in table.by_id.keys().copied().chain(hints) {
            words[word_of(id)] |= 1 << (id % 64);
        }
        words.push(table.lengths);
        self.has_blocks.store(table.has_blocks, Ordering::Relaxed);
        self.table.store(Arc::new(table));
        self.version.fetch_add(1, Ordering::Release);
        if has_any {
            (self.cache).get_or_init(|| (0..CACHED).map(|_| AtomicCell::default()).collect());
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

#[inline(always)]
fn length_of(subject: &Subject) -> u64 {
    subject.as_bytes().len() as u64 % 64
}

/// Those under which an override by its digest can be filed.
fn hints_of(subject: &Subject) -> [u64; 2] {
    [hint(subject), length_of(subject)]
}

fn id_of_hint(hint: u64) -> u64 {
    hint.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32
}
