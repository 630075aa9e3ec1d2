//! The budgets that were last known to refuse, which go on refusing while Redis cannot be asked.
//!
//! A remembered denial answers one exact call, and is dropped at the slightest doubt because Redis
//! can settle it. In an outage nothing can, so this goes by the budget, and only Redis's own word
//! ends an entry early.

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::model::key::Budget;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::quota::Algorithm;
use crate::model::time::Micros;

const SHARDS: usize = 64;
const PER_SHARD: usize = 512;
/// Where usage falls bit by bit, a costly call is refused for longer than a cheap one.
const PER_BUDGET: usize = 4;
/// A pause is as good as endless usage.
const PAUSED: u64 = u64::MAX;

pub(crate) struct KnownRefusals {
    shards: [Mutex<Shard>; SHARDS],
}

/// By [`Budget::id`].
type Shard = HashMap<u64, SmallVec<[Entry; 1]>>;

/// More than `usage_above` is in use until `until`.
struct Entry {
    name_id: u64,
    usage_above: u64,
    /// Timed from when the operation was sent, so never later than Redis would admit a call.
    until: Micros,
    received: Micros,
    answer: Answer,
}

impl Entry {
    fn implies(&self, other: &Self) -> bool {
        self.usage_above >= other.usage_above && self.until >= other.until
    }

    fn answer_at(&self, now: Micros) -> Answer {
        Answer {
            reset_after: self.received + self.answer.reset_after - now,
            retry_after: self.received + self.answer.retry_after - now,
            ..self.answer
        }
    }
}

impl Default for KnownRefusals {
    fn default() -> Self {
        Self {
            shards: std::array::from_fn(|_| {
                // So that the first few refusals allocate nothing.
                Mutex::new(Shard::with_capacity_and_hasher(1, Default::default()))
            }),
        }
    }
}

impl KnownRefusals {
    /// Takes note of an answer that the store gave at some time from `sent` to `received`.
    pub fn note(
        &self,
        action: Action,
        charge: &Charge,
        answer: &Answer,
        sent: Micros,
        received: Micros,
    ) {
        let budget = &charge.budget;
        match action {
            Action::Pause(span) => self.paused(budget, span, sent, received),
            Action::Reset => self.retain(budget, |entry| entry.usage_above == PAUSED),
            // Denials go too, since the pause may have been all that was behind them.
            Action::Resume => self.retain(budget, |_| false),
            Action::Take => self.revise(charge, answer, sent),
            _ => self.revise(&charge.costing(0), answer, sent),
        }
        let is_denial = answer.granted == 0 && !answer.retry_after.is_zero();
        if is_denial && matches!(action, Action::Take | Action::Check | Action::Peek) {
            self.denied(charge, answer, sent, received);
        }
    }

    fn denied(&self, charge: &Charge, answer: &Answer, sent: Micros, received: Micros) {
        let least_refused = match charge.rule.algorithm {
            _ if answer.is_paused => 1,
            // Nothing comes back before everything does.
            Algorithm::Counter | Algorithm::FixedWindow => answer.remaining.saturating_add(1),
            _ => charge.cost,
        };
        let usage_above = charge.rule.capacity.saturating_sub(least_refused);
        self.insert(&charge.budget, usage_above, *answer, sent, received);
    }

    pub fn paused(&self, budget: &Budget, span: Micros, sent: Micros, received: Micros) {
        let answer = Answer {
            retry_after: span,
            reset_after: span,
            is_paused: true,
            ..Answer::default()
        };
        self.insert(budget, PAUSED, answer, sent, received);
    }

    /// Drops what was heard before `sent`, if the room that Redis then found disproves it.
    fn revise(&self, charge: &Charge, answer: &Answer, sent: Micros) {
        let charged = answer.granted.min(1) * charge.cost;
        let room = answer.remaining.saturating_add(charged);
        if room > 0 {
            let usage = charge.rule.capacity.saturating_sub(room);
            self.retain(&charge.budget, |entry| {
                sent < entry.received || usage > entry.usage_above
            });
        }
    }

    pub fn refusal(&self, charge: &Charge, now: Micros) -> Option<Answer> {
        let bearable = charge.rule.capacity.saturating_sub(charge.cost);
        let shard = self.shard_of(&charge.budget);
        (shard.get(&charge.budget.id)?.iter())
            .filter(|entry| charge.cost > 0 && now < entry.until && entry.usage_above >= bearable)
            .max_by_key(|entry| entry.until)
            .map(|entry| entry.answer_at(now))
    }

    fn insert(
        &self,
        budget: &Budget,
        usage_above: u64,
        answer: Answer,
        sent: Micros,
        received: Micros,
    ) {
        let new = Entry {
            name_id: budget.name_id,
            usage_above,
            until: sent + answer.retry_after,
            received,
            answer,
        };
        let mut shard = self.shard_of(budget);
        if shard.len() >= PER_SHARD {
            make_room(&mut shard, received);
        }
        let entries = shard.entry(budget.id).or_default();
        entries.retain(|old| received < old.until && !new.implies(old));
        if !entries.iter().any(|old| old.implies(&new)) {
            entries.push(new);
            entries.sort_unstable_by_key(|entry| entry.until);
        }
        if entries.len() > PER_BUDGET {
            // The first is the broadest, and the last the longest.
            entries.remove(1);
        }
    }

    fn retain(&self, budget: &Budget, keep: impl Fn(&Entry) -> bool) {
        let mut shard = self.shard_of(budget);
        if let Some(entries) = shard.get_mut(&budget.id) {
            entries.retain(|entry| keep(entry));
            if entries.is_empty() {
                shard.remove(&budget.id);
            }
        }
    }

    fn shard_of(&self, budget: &Budget) -> MutexGuard<'_, Shard> {
        self.shards[budget.id as usize % SHARDS].lock()
    }
}

/// Frees up to a quarter of the shard: what has run out, then the denials of the limit that has the
/// most entries, and its pauses last.
fn make_room(shard: &mut Shard, now: Micros) {
    shard.retain(|_, entries| entries.iter().any(|entry| now < entry.until));
    let mut counts = HashMap::<u64, usize>::default();
    for entry in shard.values().filter_map(|entries| entries.first()) {
        *counts.entry(entry.name_id).or_default() += 1;
    }
    let largest = counts.into_iter().max_by_key(|&(_, count)| count);
    for spare_pauses in [true, false] {
        let is_spared = |entry: &Entry| {
            largest.is_none_or(|(limit, _)| entry.name_id != limit)
                || (spare_pauses && entry.usage_above == PAUSED)
        };
        let excess = shard.len().saturating_sub(PER_SHARD / 4 * 3);
        shard
            .extract_if(|_, entries| !entries.iter().any(is_spared))
            .take(excess)
            .for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::quota::Algorithm;
    use crate::store::redis::driver::ping_charge;

    const DENIED: Answer = Answer {
        granted: 0,
        remaining: 0,
        used: 3,
        is_paused: false,
        is_locked_out: false,
        reset_after: Micros(100),
        retry_after: Micros(100),
        receipt: crate::model::operation::Receipt {
            generation: 0,
            stamp: Micros::ZERO,
        },
    };

    fn call(subject: u32) -> Charge {
        ping_charge(subject, Algorithm::Counter).costing(1)
    }

    #[test]
    fn a_denial_ends_by_when_it_was_sent_and_advises_by_when_it_was_received() {
        let known = KnownRefusals::default();
        known.denied(&call(0), &DENIED, Micros(10), Micros(30));
        let wait = |now| Some(known.refusal(&call(0), Micros(now))?.retry_after);
        assert_eq!([wait(109), wait(110)], [Some(Micros(21)), None]);
    }

    #[test]
    fn only_a_later_admission_ends_a_denial() {
        let known = KnownRefusals::default();
        known.denied(&call(0), &DENIED, Micros(10), Micros(30));
        let admitted = Answer {
            granted: 1,
            ..DENIED
        };
        known.revise(&call(0), &admitted, Micros(29));
        assert!(known.refusal(&call(0), Micros(40)).is_some());
        known.revise(&call(0), &admitted, Micros(30));
        assert!(known.refusal(&call(0), Micros(40)).is_none());
    }

    #[test]
    fn a_cheap_denial_and_a_costly_one_each_run_their_time() {
        let costing = |cost| ping_charge(0, Algorithm::TokenBucket).costing(cost);
        for order in [[1, 3], [3, 1]] {
            let known = KnownRefusals::default();
            for cost in order {
                let answer = Answer {
                    retry_after: Micros(100 * cost),
                    ..DENIED
                };
                known.denied(&costing(cost), &answer, Micros::ZERO, Micros::ZERO);
            }
            let wait = |cost| Some(known.refusal(&costing(cost), Micros(50))?.retry_after.0);
            assert_eq!([1, 3].map(wait), [Some(50), Some(250)]);
        }
    }

    #[test]
    fn a_flood_of_denials_stays_bounded_and_displaces_no_pause_and_no_other_limit() {
        let (known, now) = (KnownRefusals::default(), Micros::ZERO);
        let mut other = call(0);
        other.budget = Budget::new("other", other.budget.subject(), &other.rule, false);
        known.denied(&other, &DENIED, now, now);
        known.paused(&call(0).budget, Micros(100), now, now);
        for subject in 1..=100_000 {
            known.denied(&call(subject), &DENIED, now, now);
        }
        assert!(known.shards.iter().all(|s| s.lock().len() <= PER_SHARD));
        assert!(known.refusal(&call(0), now).is_some());
        assert!(known.refusal(&other, now).is_some());
        assert!(known.refusal(&call(100_000), now).is_some());
    }
}
