//! The budgets that were last known to refuse, which go on refusing while Redis cannot be asked.
//!
//! A remembered denial answers one exact call, and is dropped at the slightest doubt because Redis
//! can settle it. In an outage nothing can, so this goes by the budget, and only Redis's own word
//! ends an entry early.

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::model::key::Budget;
use crate::model::operation::{Answer, Charge};
use crate::model::quota::Algorithm;
use crate::model::time::Micros;

const SHARDS: usize = 64;
const PER_SHARD: usize = 512;
/// Where usage falls bit by bit, a dear call is refused for longer than a cheap one.
const PER_BUDGET: usize = 4;
/// A pause is as good as endless usage.
const PAUSED: u64 = u64::MAX;

pub(crate) struct Standing {
    shards: [Mutex<Shard>; SHARDS],
}

/// By [`Budget::id`].
type Shard = HashMap<u64, SmallVec<[Entry; 1]>>;

/// More than `usage_above` is in use until `until`.
struct Entry {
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

impl Default for Standing {
    fn default() -> Self {
        Self {
            shards: std::array::from_fn(|_| Mutex::default()),
        }
    }
}

impl Standing {
    pub fn denied(&self, charge: &Charge, answer: &Answer, sent: Micros, received: Micros) {
        let least_refused = match charge.rule.algorithm {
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
            ..Answer::default()
        };
        self.insert(budget, PAUSED, answer, sent, received);
    }

    /// Drops what was heard before `sent`, if the room that Redis then found disproves it.
    pub fn revise(&self, charge: &Charge, answer: &Answer, sent: Micros) {
        let charged = answer.granted.min(1) * charge.cost;
        let room = answer.remaining.saturating_add(charged);
        if room > 0 {
            let usage = charge.rule.capacity.saturating_sub(room);
            self.retain(&charge.budget, |entry| {
                sent < entry.received || usage > entry.usage_above
            });
        }
    }

    /// Denials go too, since the pause may have been all that was behind them.
    pub fn resumed(&self, budget: &Budget) {
        self.retain(budget, |_| false);
    }

    pub fn was_reset(&self, budget: &Budget) {
        self.retain(budget, |entry| entry.usage_above == PAUSED);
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

/// Frees a quarter of the shard: what has run out, then denials, and pauses last.
fn make_room(shard: &mut Shard, now: Micros) {
    shard.retain(|_, entries| entries.iter().any(|entry| now < entry.until));
    for spare_pauses in [true, false] {
        let is_spared = |entry: &Entry| spare_pauses && entry.usage_above == PAUSED;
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
        reset_after: Micros(100),
        retry_after: Micros(100),
        receipt: crate::model::operation::Receipt {
            generation: 0,
            stamp: Micros::ZERO,
            connection: crate::model::operation::ConnectionId(0),
        },
    };

    fn call(subject: u32) -> Charge {
        ping_charge(subject, Algorithm::Counter).costing(1)
    }

    #[test]
    fn a_denial_ends_by_when_it_was_sent_and_advises_by_when_it_was_received() {
        let standing = Standing::default();
        standing.denied(&call(0), &DENIED, Micros(10), Micros(30));
        let wait = |now| Some(standing.refusal(&call(0), Micros(now))?.retry_after);
        assert_eq!([wait(109), wait(110)], [Some(Micros(21)), None]);
    }

    #[test]
    fn only_a_later_admission_ends_a_denial() {
        let standing = Standing::default();
        standing.denied(&call(0), &DENIED, Micros(10), Micros(30));
        let admitted = Answer {
            granted: 1,
            ..DENIED
        };
        standing.revise(&call(0), &admitted, Micros(29));
        assert!(standing.refusal(&call(0), Micros(40)).is_some());
        standing.revise(&call(0), &admitted, Micros(30));
        assert!(standing.refusal(&call(0), Micros(40)).is_none());
    }

    #[test]
    fn a_cheap_denial_and_a_dear_one_each_run_their_time() {
        let costing = |cost| ping_charge(0, Algorithm::TokenBucket).costing(cost);
        for order in [[1, 3], [3, 1]] {
            let standing = Standing::default();
            for cost in order {
                let answer = Answer {
                    retry_after: Micros(100 * cost),
                    ..DENIED
                };
                standing.denied(&costing(cost), &answer, Micros::ZERO, Micros::ZERO);
            }
            let wait = |cost| Some(standing.refusal(&costing(cost), Micros(50))?.retry_after.0);
            assert_eq!([1, 3].map(wait), [Some(50), Some(250)]);
        }
    }

    #[test]
    fn a_flood_of_denials_stays_bounded_and_displaces_no_pause() {
        let (standing, now) = (Standing::default(), Micros::ZERO);
        standing.paused(&call(0).budget, Micros(100), now, now);
        for subject in 1..=100_000 {
            standing.denied(&call(subject), &DENIED, now, now);
        }
        assert!(standing.shards.iter().all(|s| s.lock().len() <= PER_SHARD));
        assert!(standing.refusal(&call(0), now).is_some());
        assert!(standing.refusal(&call(100_000), now).is_some());
    }
}
