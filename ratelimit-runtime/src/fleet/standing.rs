//! The budgets that were last known to refuse, which go on refusing while Redis cannot be asked.
//!
//! A remembered denial answers one exact call, and is dropped at the slightest doubt because Redis
//! can settle it. In an outage nothing can, so this goes by the budget, and only Redis's own word
//! ends an entry early.

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use crate::key::Budget;
use crate::operation::{Answer, Charge};
use crate::time::Micros;

const SHARDS: usize = 64;
const PER_SHARD: usize = 512;

pub(crate) struct Standing {
    shards: [Mutex<Shard>; SHARDS],
}

/// By [`Budget::id`].
type Shard = HashMap<(u64, Ground), Entry>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Ground {
    /// Redis refused a call.
    Denial,
    /// This process paused the budget.
    Pause,
}

struct Entry {
    /// More than this is in use, so any call that can bear no more is refused.
    usage_above: u64,
    remaining: u64,
    received: Micros,
    /// Timed from when the operation was sent, so never later than Redis would admit a call.
    until: Micros,
    retry_at: Micros,
    reset_at: Micros,
}

impl Entry {
    fn new(usage_above: u64, answer: &Answer, sent: Micros, received: Micros) -> Self {
        Self {
            usage_above,
            remaining: answer.remaining,
            received,
            until: sent + answer.retry_after,
            retry_at: received + answer.retry_after,
            reset_at: received + answer.reset_after,
        }
    }

    fn covers(&self, charge: &Charge) -> bool {
        charge.cost > 0 && bearable_usage(charge) <= self.usage_above
    }
}

/// The most that may be in use for this call to fit.
fn bearable_usage(charge: &Charge) -> u64 {
    charge.rule.capacity.saturating_sub(charge.cost)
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
        let new = Entry::new(bearable_usage(charge), answer, sent, received);
        self.insert(&charge.budget, Ground::Denial, new, |old, new| {
            received < old.until && old.usage_above > new.usage_above
        });
    }

    pub fn paused(&self, budget: &Budget, span: Micros, sent: Micros, received: Micros) {
        let answer = Answer {
            retry_after: span,
            reset_after: span,
            ..Answer::default()
        };
        let new = Entry::new(u64::MAX, &answer, sent, received);
        self.insert(budget, Ground::Pause, new, |old, new| old.until > new.until);
    }

    /// Redis admitted a call that was sent at `sent`, which disproves what was heard before then.
    pub fn admitted(&self, charge: &Charge, sent: Micros) {
        let mut shard = self.shard_of(&charge.budget);
        for key in keys(&charge.budget) {
            let is_disproved = |entry: &Entry| entry.received <= sent && entry.covers(charge);
            if shard.get(&key).is_some_and(is_disproved) {
                shard.remove(&key);
            }
        }
    }

    pub fn lift(&self, budget: &Budget, ground: Ground) {
        self.shard_of(budget).remove(&(budget.id, ground));
    }

    pub fn refusal(&self, charge: &Charge, now: Micros) -> Option<Answer> {
        let shard = self.shard_of(&charge.budget);
        let entry = keys(&charge.budget)
            .iter()
            .filter_map(|key| shard.get(key))
            .filter(|entry| now < entry.until && entry.covers(charge))
            .max_by_key(|entry| entry.retry_at)?;
        Some(Answer {
            remaining: entry.remaining,
            reset_after: entry.reset_at - now,
            retry_after: entry.retry_at - now,
            ..Answer::default()
        })
    }

    fn insert(
        &self,
        budget: &Budget,
        ground: Ground,
        new: Entry,
        outranks: impl FnOnce(&Entry, &Entry) -> bool,
    ) {
        let (mut shard, key) = (self.shard_of(budget), (budget.id, ground));
        match shard.get(&key) {
            Some(old) if outranks(old, &new) => return,
            None if shard.len() >= PER_SHARD => make_room(&mut shard, new.received),
            _ => {}
        }
        shard.insert(key, new);
    }

    fn shard_of(&self, budget: &Budget) -> MutexGuard<'_, Shard> {
        self.shards[budget.id as usize % SHARDS].lock()
    }
}

fn keys(budget: &Budget) -> [(u64, Ground); 2] {
    [Ground::Denial, Ground::Pause].map(|ground| (budget.id, ground))
}

/// Frees a quarter of the shard: what has run out, then denials, and pauses last.
fn make_room(shard: &mut Shard, now: Micros) {
    shard.retain(|_, entry| now < entry.until);
    for victim in [Ground::Denial, Ground::Pause] {
        let excess = shard.len().saturating_sub(PER_SHARD / 4 * 3);
        shard
            .extract_if(|&(_, ground), _| ground == victim)
            .take(excess)
            .for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::ping_charge;
    use crate::quota::Algorithm;

    const DENIED: Answer = Answer {
        granted: 0,
        remaining: 0,
        reset_after: Micros(100),
        retry_after: Micros(100),
        receipt: crate::operation::Receipt {
            generation: 0,
            stamp: Micros::ZERO,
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
        standing.admitted(&call(0), Micros(29));
        assert!(standing.refusal(&call(0), Micros(40)).is_some());
        standing.admitted(&call(0), Micros(30));
        assert!(standing.refusal(&call(0), Micros(40)).is_none());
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
