//! Exact counts of the calls on each limit, by outcome and by where they were decided.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use crossbeam_utils::CachePadded;

use super::sample::Sampler;
use crate::model::error::ErrorKind;
use crate::model::key::Budget;
use crate::model::refusal::Origin;

const BUCKETS: usize = 256;
/// Each thread counts in one of these, so that busy threads seldom share a cache line.
const STRIPES: usize = 16;

/// A column for each origin, and two for some of the same calls again.
type Counts = [[AtomicU64; Origin::ALL.len() + 2]; Outcome::ALL.len()];
/// The calls that the statistics leave out, and those that a block refused.
const DISCOUNTED: usize = Origin::ALL.len();
const BLOCKED: usize = DISCOUNTED + 1;

/// How a call ended, for one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Admitted,
    WouldRefuse,
    Exceeded,
    Never,
    Unavailable,
    Overloaded,
    Invalid,
    Busy,
}

impl Outcome {
    pub const ALL: [Self; 8] = [
        Self::Admitted,
        Self::WouldRefuse,
        Self::Exceeded,
        Self::Never,
        Self::Unavailable,
        Self::Overloaded,
        Self::Invalid,
        Self::Busy,
    ];

    #[inline]
    pub fn of(refusal: ErrorKind) -> Self {
        match refusal {
            ErrorKind::Exceeded => Self::Exceeded,
            ErrorKind::Never => Self::Never,
            ErrorKind::Unavailable => Self::Unavailable,
            ErrorKind::Overloaded => Self::Overloaded,
            ErrorKind::Invalid => Self::Invalid,
            ErrorKind::Busy => Self::Busy,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Admitted => "admitted",
            Self::WouldRefuse => "would_refuse",
            Self::Exceeded => "exceeded",
            Self::Never => "never",
            Self::Unavailable => "unavailable",
            Self::Overloaded => "overloaded",
            Self::Invalid => "invalid",
            Self::Busy => "busy",
        }
    }
}

/// A tally for each name that has been called. Names are `'static`, so there are only so many. The
/// table only grows, and reading it takes no lock.
pub(crate) struct Tallies([OnceLock<Box<Tally>>; BUCKETS]);

pub(crate) struct Tally {
    pub name: &'static str,
    pub sampler: Sampler,
    /// The calls that are waiting for their turn.
    pub waiting: AtomicU64,
    name_id: u64,
    stripes: [CachePadded<Counts>; STRIPES],
    /// What the metrics have been told so far.
    published: Counts,
    next: OnceLock<Box<Self>>,
}

impl Default for Tallies {
    fn default() -> Self {
        Self([const { OnceLock::new() }; BUCKETS])
    }
}

impl Tallies {
    #[inline(always)]
    pub fn of(&self, budget: &Budget) -> &Tally {
        let bucket = &self.0[budget.name_id as usize % BUCKETS];
        match bucket.get() {
            Some(tally) if tally.name_id == budget.name_id => tally,
            _ => find_or_add(bucket, budget.name, budget.name_id),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tally> {
        fn at(place: &OnceLock<Box<Tally>>) -> Option<&Tally> {
            place.get().map(Box::as_ref)
        }
        (self.0.iter())
            .flat_map(|bucket| std::iter::successors(at(bucket), |tally| at(&tally.next)))
    }
}

fn find_or_add<'a>(mut place: &'a OnceLock<Box<Tally>>, name: &'static str, id: u64) -> &'a Tally {
    loop {
        let tally = place.get_or_init(|| {
            Box::new(Tally {
                name,
                sampler: Sampler::default(),
                waiting: AtomicU64::new(0),
                name_id: id,
                stripes: Default::default(),
                published: Default::default(),
                next: OnceLock::new(),
            })
        });
        if tally.name_id == id {
            return tally;
        }
        place = &tally.next;
    }
}

impl Tally {
    /// Returns how many such calls this thread's stripe had counted before.
    #[inline(always)]
    pub fn count(&self, outcome: Outcome, origin: Origin) -> u64 {
        self.stripes[stripe() % STRIPES][outcome as usize][origin.index()]
            .fetch_add(1, Ordering::SeqCst)
    }

    /// Leaves a call that has been counted out of [`Self::calls`]. Returns a number as `count` does.
    pub fn discount(&self, outcome: Outcome) -> u64 {
        self.stripes[stripe() % STRIPES][outcome as usize][DISCOUNTED]
            .fetch_add(1, Ordering::SeqCst)
    }

    /// For the statistics, in which a call counts once for a name, and a skipped limit not at all.
    pub fn calls(&self, outcome: Outcome) -> u64 {
        let counted: u64 = (0..Origin::ALL.len())
            .map(|origin| self.total(outcome, origin))
            .sum();
        counted.saturating_sub(self.total(outcome, DISCOUNTED))
    }

    /// Says that a call which has been counted as exceeded was refused by a block.
    pub fn count_blocked(&self) {
        self.stripes[stripe() % STRIPES][Outcome::Exceeded as usize][BLOCKED]
            .fetch_add(1, Ordering::SeqCst);
    }

    pub fn blocked(&self) -> u64 {
        self.total(Outcome::Exceeded, BLOCKED)
    }

    fn total(&self, outcome: Outcome, column: usize) -> u64 {
        let of =
            |stripe: &CachePadded<Counts>| stripe[outcome as usize][column].load(Ordering::SeqCst);
        self.stripes.iter().map(of).sum()
    }

    /// The calls since this was last asked.
    pub fn take_unpublished(&self, outcome: Outcome, origin: Origin) -> u64 {
        let total = self.total(outcome, origin.index());
        total - self.published[outcome as usize][origin.index()].swap(total, Ordering::Relaxed)
    }
}

#[inline(always)]
fn stripe() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Ordering::Relaxed));
    STRIPE.with(|&stripe| stripe)
}
