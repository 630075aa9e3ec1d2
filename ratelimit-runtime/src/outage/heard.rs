//! The store's last word on a budget's usage, and what follows from it as time passes.

use smallvec::SmallVec;

use crate::model::operation::{Action, Answer, Charge, Memory};
use crate::model::quota::{Algorithm, Rule};
use crate::model::time::Micros;
use crate::store::memory::Ledger;

/// Its times are the store's, apart from `received`.
#[derive(Clone, Copy, Default)]
pub(super) struct Heard {
    pub used: u64,
    /// When none of that counts any more.
    pub ends: Micros,
    pub generation: u64,
    pub at: Micros,
    pub received: Micros,
    /// When this process was last granted any.
    pub written_at: Micros,
    /// By then the usage is down to so much. For slots, that is how many this process held.
    pub eases: (Micros, u64),
    /// The store has refused a call in this generation.
    pub has_refused: bool,
    pub is_known: bool,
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
        let is_call = matches!(action, Action::Take | Action::Check | Action::Peek);
        let idle_at = answer.at + answer.reset_after;
        let has_wait = is_call && !answer.is_paused && !answer.retry_after.is_zero();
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
            eases: match has_wait {
                true => (
                    answer.at + answer.retry_after,
                    charge.rule.capacity.saturating_sub(charge.cost),
                ),
                false => (Micros::ZERO, 0),
            },
            has_refused: (has_wait && answer.granted == 0) || (is_same && self.has_refused),
            is_known: true,
            limit: charge.rule.limit,
        };
    }

    /// The most that can still be in use of it.
    pub fn most_at(&self, rule: &Rule, own: Option<&OwnGrants>, at: Micros) -> u64 {
        match rule.algorithm {
            _ if self.ends <= at => 0,
            Algorithm::Counter | Algorithm::FixedWindow => self.used,
            Algorithm::TokenBucket if self.limit != rule.limit => self.used,
            Algorithm::TokenBucket => self
                .used
                .min(rule.refilled_in(self.ends - at - Micros(1)) + 1),
            Algorithm::SlidingLog | Algorithm::SlidingWindow => {
                let ended = own.map_or(0, |own| own.ended_between(rule, self.at, at));
                match self.eases {
                    (from, most) if !from.is_zero() && from <= at => most,
                    _ => u64::MAX,
                }
                .min(self.used.saturating_sub(ended))
            }
        }
    }

    /// The least that can still be in use of it, unless some has been refunded.
    #[inline]
    pub fn least_at(&self, rule: &Rule, own: Option<&OwnGrants>, at: Micros) -> u64 {
        match rule.algorithm {
            _ if self.ends <= at => 0,
            Algorithm::Counter | Algorithm::FixedWindow => self.used,
            Algorithm::TokenBucket => self.used.min(rule.refilled_in(self.ends - at)),
            _ => own.map_or(0, |own| own.lasting_beyond(rule, at).min(self.used)),
        }
    }

    /// A ledger for one of `processes` equal parts, which has as much room as that part of what is left.
    pub fn part(&self, rule: &Rule, own: Option<&OwnGrants>, processes: u32, at: Micros) -> Ledger {
        let (shared, parts) = (rule.shared_between(processes), u64::from(processes));
        let in_part = |at| match self.most_at(rule, own, at) {
            used if used > rule.capacity => shared.capacity + (used - rule.capacity) / parts,
            used => shared.capacity - (rule.capacity - used).div_ceil(parts),
        };
        let mut falls: SmallVec<[Micros; 2]> = [self.ends].into_iter().collect();
        if rule.is_sliding() {
            falls.push(self.eases.0);
            falls.extend(own.into_iter().flat_map(|own| own.ends(rule)));
        }
        falls.retain(|fall| at < *fall && *fall <= self.ends);
        falls.sort_unstable();

        // A stamp is rounded up to a slice, and these are to end when they do.
        let exact = Rule {
            slice: Micros(1),
            ..shared
        };
        let (mut ledger, mut used) = (Ledger::new(&shared), in_part(at));
        for fall in falls {
            let left = in_part(fall);
            ledger.owe(
                &exact,
                used.saturating_sub(left),
                Some(fall),
                at,
                fastrand::u64(..),
            );
            used = left;
        }
        ledger
    }

    #[inline]
    pub fn can_be_restored(&self, rule: &Rule) -> bool {
        // Usage without a generation is what a new period would start with, and was never stored.
        let is_stored = self.generation != 0 || !rule.is_calendar();
        rule.is_long() && is_stored && (self.limit == rule.limit || !rule.is_bucket())
    }

    /// The permits that would have to be put back, and what the store needs to know of them.
    pub fn memory(
        &self,
        rule: &Rule,
        own: Option<&OwnGrants>,
        now: Micros,
    ) -> Option<(Memory, u64)> {
        let used = self.most_at(rule, own, self.store_time(now));
        let memory = Memory::Usage {
            generation: self.generation,
            heard_at: self.at,
            ends: self.ends,
            written_at: self.written_at,
        };
        (self.can_be_restored(rule) && used > 0).then_some((memory, used))
    }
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
    fn width(rule: &Rule) -> u64 {
        rule.per.0.div_ceil(SLICES)
    }

    #[inline]
    pub fn add(&mut self, rule: &Rule, stamp: Micros, permits: u64) {
        let slice = (stamp + rule.per).0 / Self::width(rule);
        for passed in (self.newest + 1).max(slice.saturating_sub(SLICES))..=slice {
            self.counts[(passed % SLICES) as usize] = 0;
        }
        self.newest = self.newest.max(slice);
        if let Some(count) = self.count_of(slice) {
            *count = count.saturating_add(permits.try_into().unwrap_or(u32::MAX));
        }
    }

    pub fn remove(&mut self, rule: &Rule, stamp: Micros, permits: u64) {
        if let Some(count) = self.count_of((stamp + rule.per).0 / Self::width(rule)) {
            *count = count.saturating_sub(permits.try_into().unwrap_or(u32::MAX));
        }
    }

    #[inline]
    fn count_of(&mut self, slice: u64) -> Option<&mut u32> {
        let is_kept = slice <= self.newest && self.newest - slice < SLICES;
        is_kept.then(|| &mut self.counts[(slice % SLICES) as usize])
    }

    /// The earliest and the latest that each slice's permits can end, and their number.
    fn slices(&self, rule: &Rule) -> impl Iterator<Item = (Micros, Micros, u64)> {
        let width = Self::width(rule);
        (self.newest.saturating_sub(SLICES - 1)..=self.newest).map(move |slice| {
            let count = self.counts[(slice % SLICES) as usize].into();
            (Micros(slice * width), Micros((slice + 1) * width), count)
        })
    }

    fn ends(&self, rule: &Rule) -> impl Iterator<Item = Micros> {
        (self.slices(rule).filter(|&(.., count)| count > 0)).map(|(_, latest, _)| latest)
    }

    fn lasting_beyond(&self, rule: &Rule, at: Micros) -> u64 {
        let lasting = self.slices(rule).filter(|&(earliest, ..)| earliest > at);
        lasting.map(|(.., count)| count).sum()
    }

    fn ended_between(&self, rule: &Rule, from: Micros, to: Micros) -> u64 {
        let ended =
            (self.slices(rule)).filter(|&(earliest, latest, _)| earliest > from && latest <= to);
        ended.map(|(.., count)| count).sum()
    }
}
