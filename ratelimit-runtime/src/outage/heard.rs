//! The store's last word on a budget's usage, and what follows from it as time passes.

use std::ops::Range;

use crate::model::operation::{Action, Answer, Charge, Memory};
use crate::model::quota::{Algorithm, Rule};
use crate::model::time::Micros;

/// Its times are the store's, apart from `received`.
#[derive(Clone, Default)]
pub(super) struct Heard {
    pub used: u64,
    /// When none of that counts any more.
    pub ends: Micros,
    pub generation: u64,
    pub at: Micros,
    pub received: Micros,
    /// When this process was last granted any.
    pub written_at: Micros,
    /// By `eases_at` the usage is down to `eases_to`. For slots, that is how many this process held.
    pub eases_at: Micros,
    pub eases_to: u64,
    pub own: Option<Box<OwnGrants>>,
    /// The store has refused a call in this generation.
    pub has_refused: bool,
    pub is_known: bool,
    /// The store has since gone back to a copy that may lack some of it.
    pub is_rolled_back: bool,
    /// The limit at the time. Under another, a bucket may refill sooner than `ends`.
    pub limit: u64,
}

impl Heard {
    /// The store's time at a moment of this process's. It is never ahead, and until something has
    /// been heard it is the process's own.
    pub fn store_time(&self, moment: Micros) -> Micros {
        self.at + (moment - self.received) - (self.received - moment)
    }

    /// Whether the store gave this answer before the one that is held. Calls that share a script
    /// share its time, and their callers wake in any order.
    #[inline]
    pub fn supersedes(&self, action: Action, answer: &Answer, sent: Micros) -> bool {
        let is_earlier_call = || {
            action == Action::Take
                && answer.used < self.used
                && answer.receipt.generation == self.generation
        };
        sent < self.received && (answer.at < self.at || (answer.at == self.at && is_earlier_call()))
    }

    #[inline]
    pub fn update(&mut self, action: Action, charge: &Charge, answer: &Answer, received: Micros) {
        let is_same = answer.receipt.generation == self.generation && self.ends > answer.at;
        let idle_at = answer.at + answer.reset_after;
        let has_wait = has_wait(action, answer);
        *self = Self {
            used: answer.used,
            ends: match idle_at == answer.pause_ends() {
                // A pause that outlasts the usage hides its end.
                true if is_same => self.ends,
                true => answer.at,
                false => idle_at,
            },
            generation: answer.receipt.generation,
            at: answer.at,
            received,
            written_at: match action {
                Action::Take if answer.granted > 0 && charge.cost > 0 => answer.at,
                _ if is_same => self.written_at,
                _ => Micros::ZERO,
            },
            eases_at: match has_wait {
                true => answer.at + answer.retry_after,
                false => Micros::MAX,
            },
            eases_to: charge.rule.capacity.saturating_sub(charge.cost),
            own: self.own.take(),
            has_refused: (has_wait && answer.granted == 0) || (is_same && self.has_refused),
            is_known: true,
            is_rolled_back: false,
            limit: charge.rule.limit,
        };
    }

    /// Keeps the one thing that a later answer may not say: that the store has refused a call.
    #[inline]
    pub fn note_earlier(&mut self, action: Action, answer: &Answer) {
        let is_same = answer.receipt.generation == self.generation && self.ends > answer.at;
        self.has_refused |= is_same && has_wait(action, answer) && answer.granted == 0;
    }

    /// The most that can still be in use of it.
    pub fn most_at(&self, rule: &Rule, at: Micros) -> u64 {
        let ended = self.own_ending(rule, self.at, at);
        (self.roughly_at(rule, at)).min(self.used.saturating_sub(ended))
    }

    /// The same, without the time that it takes to look at this process's own grants.
    pub fn roughly_at(&self, rule: &Rule, at: Micros) -> u64 {
        if self.ends <= at {
            0
        } else if rule.is_bucket() && self.limit == rule.limit {
            (rule.refilled_in(self.ends - at - Micros(1)) + 1).min(self.used)
        } else if rule.is_sliding() && self.eases_at <= at {
            self.eases_to.min(self.used)
        } else {
            self.used
        }
    }

    /// The least that can still be in use of it, unless some has been refunded.
    #[inline]
    pub fn least_at(&self, rule: &Rule, at: Micros) -> u64 {
        self.used.min(match rule.algorithm {
            _ if self.ends <= at => 0,
            Algorithm::Counter | Algorithm::FixedWindow => self.used,
            Algorithm::TokenBucket => rule.refilled_in(self.ends - at),
            _ if self.is_rolled_back => self.most_at(rule, at),
            _ => self.own_ending(rule, at, Micros::MAX),
        })
    }

    /// Whether the memory was sent before the rollback was known, so that its answer settles nothing.
    pub fn has_more_proof_than(&self, memory: Memory) -> bool {
        matches!(memory, Memory::Usage { is_rolled_back, .. } if self.is_rolled_back && !is_rolled_back)
    }

    /// The permits of this process's own that surely end within that time.
    fn own_ending(&self, rule: &Rule, from: Micros, to: Micros) -> u64 {
        let Some(own) = &self.own else { return 0 };
        (own.slices(rule))
            .filter(|(ends, _)| from < ends.start && ends.end <= to)
            .map(|(_, permits)| permits)
            .sum()
    }

    /// Takes a refund off this process's own grants.
    #[inline]
    pub fn forget_own(&mut self, action: Action, rule: &Rule) {
        if let Action::Refund { amount, receipt } = action
            && let Some(own) = &mut self.own
            && let Some(count) = own.count_of(OwnGrants::slice_of(rule, receipt.stamp))
        {
            *count = count.saturating_sub(amount.try_into().unwrap_or(u32::MAX));
        }
    }

    #[inline]
    pub fn can_be_restored(&self, rule: &Rule) -> bool {
        // Usage without a generation is what a new period would start with, and was never stored.
        let is_stored = self.generation != 0 || !rule.is_calendar();
        rule.is_long() && is_stored && (self.limit == rule.limit || !rule.is_bucket())
    }

    /// The permits that would have to be put back, and what the store needs to know of them.
    pub fn memory(&self, rule: &Rule, now: Micros) -> Option<(Memory, u64)> {
        let at = self.store_time(now);
        let used = self.most_at(rule, at);
        // With time to spare for its way to the store.
        let least_until = at + rule.per / SLICES;
        let memory = Memory::Usage {
            generation: self.generation,
            heard_at: self.at,
            ends: self.ends,
            written_at: self.written_at,
            least: self.least_at(rule, least_until),
            least_until,
            is_rolled_back: self.is_rolled_back,
        };
        (self.can_be_restored(rule) && used > 0).then_some((memory, used))
    }
}

/// Whether the answer is to a call, and the usage leaves no room for another like it.
#[inline]
fn has_wait(action: Action, answer: &Answer) -> bool {
    action.is_call() && !answer.is_paused && !answer.retry_after.is_zero()
}

const SLICES: u64 = 16;

/// This process's grants on a sliding budget, by the sixteenth of the window in which they end. An
/// answer says how much is in use, and only these say when any of it comes back.
#[derive(Clone, Default)]
pub(super) struct OwnGrants {
    /// The number of the last slice, counted from the epoch.
    newest: u64,
    counts: [u32; SLICES as usize],
}

impl OwnGrants {
    #[inline]
    fn slice_of(rule: &Rule, stamp: Micros) -> u64 {
        (stamp + rule.per).0 / rule.per.0.div_ceil(SLICES)
    }

    #[inline]
    pub fn add(&mut self, rule: &Rule, stamp: Micros, permits: u64) {
        let slice = Self::slice_of(rule, stamp);
        for passed in (self.newest + 1).max(slice.saturating_sub(SLICES))..=slice {
            self.counts[(passed % SLICES) as usize] = 0;
        }
        self.newest = self.newest.max(slice);
        if let Some(count) = self.count_of(slice) {
            *count = count.saturating_add(permits.try_into().unwrap_or(u32::MAX));
        }
    }

    #[inline]
    fn count_of(&mut self, slice: u64) -> Option<&mut u32> {
        (self.newest.checked_sub(slice)? < SLICES)
            .then(|| &mut self.counts[(slice % SLICES) as usize])
    }

    /// Within which time each slice's permits end, and their number.
    pub fn slices(&self, rule: &Rule) -> impl Iterator<Item = (Range<Micros>, u64)> {
        let width = rule.per.0.div_ceil(SLICES);
        (self.newest.saturating_sub(SLICES - 1)..=self.newest).map(move |slice| {
            let ends = Micros(slice * width)..Micros((slice + 1) * width);
            (ends, self.counts[(slice % SLICES) as usize].into())
        })
    }
}
