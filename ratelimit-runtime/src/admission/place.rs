//! One call's place in the queues of its budgets.
//!
//! It stands in the queue of the budget that holds it up, and so keeps nobody from the others. Once
//! it has been sent back and forth, it keeps its place in each, or it might never get them together.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;
use tokio::sync::Notify;

use super::queue::{Queue, QueueId, Queues, Rank, State, Waiter};
use crate::model::line::{Line, Queued};
use crate::model::random_id;
use crate::model::status::Status;
use crate::model::time::Micros;

/// From this move on, it leaves no queue.
const INSISTS_AFTER: u8 = 3;

pub(super) enum Turn {
    Try,
    /// It is first, and sleeps until then unless it is signalled.
    Sleep(Micros),
    /// Others are ahead, and it will be signalled.
    Behind,
    /// Those ahead wait on this budget, and will not be served by its deadline.
    GiveUp(u64, Status),
}

/// What a call needs of one budget.
pub(super) struct Need {
    pub queue: QueueId,
    /// Zero if the budget could not refuse it.
    pub cost: u64,
}

struct Stake {
    need: Need,
    /// The queue's `wakeups` when the latest try began.
    wakeups: u64,
}

/// Given up when dropped.
pub(super) struct Place<'a, W: Fn(u64, u64)> {
    queues: &'a Queues,
    stakes: SmallVec<[Stake; 1]>,
    rank: Rank,
    deadline: Micros,
    /// The queue in which it sleeps.
    home: Option<QueueId>,
    moves: u8,
    /// Takes a budget and a ticket for which nobody waits any more.
    withdraw: W,
    pub signal: Arc<Notify>,
}

impl<'a, W: Fn(u64, u64)> Place<'a, W> {
    pub fn new(
        queues: &'a Queues,
        needs: impl Iterator<Item = Need>,
        priority: i32,
        (arrived, deadline): (Micros, Micros),
        withdraw: W,
    ) -> Self {
        queues.places.fetch_add(1, Ordering::SeqCst);
        let mut state = queues.state.lock();
        let mut stakes = SmallVec::<[Stake; 1]>::new();
        for need in needs {
            if stakes.iter().all(|stake| stake.need.queue != need.queue) {
                let queue = state.queues.entry(need.queue).or_default();
                queue.places += 1;
                let wakeups = queue.wakeups;
                stakes.push(Stake { need, wakeups });
            }
        }
        state.next_serial += 1;
        Self {
            queues,
            stakes,
            rank: Rank {
                priority: Reverse(priority),
                arrived,
                serial: state.next_serial,
            },
            deadline,
            home: None,
            moves: 0,
            withdraw,
            signal: Arc::default(),
        }
    }

    pub fn turn(&mut self, now: Micros, out_of_time: bool) -> Turn {
        let state = &mut *self.queues.state.lock();
        for stake in &mut self.stakes {
            if let Some(queue) = state.queues.get_mut(&stake.need.queue) {
                stake.wakeups = queue.wakeups;
                (queue.waiters.get_mut(&self.rank).into_iter()).for_each(|own| own.asking = None);
            }
        }
        loop {
            let home = self
                .home
                .and_then(|id| Some((id.0, state.queues.get_mut(&id)?)));
            if let Some((budget, queue)) = home
                && let Some(turn) = self.turn_in(budget, queue, now, out_of_time)
            {
                queue.set_asleep(self.rank, matches!(turn, Turn::Sleep(_) | Turn::Behind));
                return turn;
            }
            let is_held = |stake: &&Stake| {
                let first = (state.queues.get(&stake.need.queue)).and_then(Queue::first_rank);
                stake.need.cost > 0 && first.is_some_and(|first| first < self.rank)
            };
            let Some(held) = self.stakes.iter().find(is_held) else {
                return Turn::Try;
            };
            self.move_to(held.need.queue, state, now);
        }
    }

    /// `None` if it is first there, and due.
    fn turn_in(&self, budget: u64, queue: &mut Queue, now: Micros, is_late: bool) -> Option<Turn> {
        let (is_first, opens_at) = (queue.first_rank() == Some(self.rank), queue.opens_at());
        let waiter = queue.waiters.get_mut(&self.rank)?;
        Some(match &queue.refusal {
            _ if std::mem::take(&mut waiter.may_try) => Turn::Try,
            _ if is_first && now < waiter.due => Turn::Sleep(waiter.due),
            _ if is_first => {
                queue.set_asleep(self.rank, false);
                return None;
            }
            Some(status) if is_late || opens_at > self.deadline => {
                let wait = (opens_at.max(waiter.ready_at) - now).max(Micros::MILLISECOND);
                Turn::GiveUp(budget, status.retrying_after(wait))
            }
            _ => Turn::Behind,
        })
    }

    fn move_to(&mut self, id: QueueId, state: &mut State, now: Micros) {
        let is_arriving = self.home.is_none();
        self.moves = self.moves.saturating_add(1);
        match self.home.replace(id) {
            Some(old) if self.moves < INSISTS_AFTER => self.leave(old, state, false),
            Some(old) => (state.queues.get_mut(&old).into_iter())
                .for_each(|queue| queue.set_asleep(self.rank, false)),
            None => {}
        }
        let stake = self.stakes.iter().find(|stake| stake.need.queue == id);
        let Some((stake, queue)) = stake.zip(state.queues.get_mut(&id)) else {
            return;
        };
        let cost = stake.need.cost.max(1);
        // A cost above the first's cannot overtake it, and has to learn whether its own, longer
        // wait is within its deadline.
        let cannot_overtake = |first: &Waiter| cost > first.cost && now < first.ready_at;
        let waiter = Waiter {
            cost,
            deadline: self.deadline,
            ready_at: Micros::ZERO,
            due: Micros::ZERO,
            may_try: is_arriving && queue.first().is_some_and(cannot_overtake),
            asking: None,
            signal: Arc::clone(&self.signal),
        };
        queue.add(self.rank, waiter);
    }

    fn leave(&self, id: QueueId, state: &mut State, is_served: bool) {
        let Some(queue) = state.queues.get_mut(&id) else {
            return;
        };
        let was_posted = |waiter: &&Waiter| is_served && waiter.asking == Some(queue.posts);
        if let Some(waiter) = queue.waiters.get(&self.rank).filter(was_posted) {
            queue.posted = queue.posted.saturating_sub(waiter.cost);
        }
        queue.remove(self.rank);
        if queue.waiters.is_empty() && std::mem::take(&mut queue.posted) > 0 {
            (self.withdraw)(id.0, queue.ticket);
        }
    }

    /// What its next try tells Redis, if it stands in a queue.
    pub fn queued(&self, now: Micros) -> Option<Queued> {
        self.home?;
        let state = &mut *self.queues.state.lock();
        let line = |stake: &Stake| {
            let queue = state.queues.get_mut(&stake.need.queue)?;
            queue.waiters.get(&self.rank)?;
            if queue.ticket == 0 {
                queue.ticket = random_id() % (1 << 49) + 1;
            }
            let marks = (queue.first_rank() == Some(self.rank)).then(|| queue.marks());
            if let Some(marks) = &marks {
                queue.posted = marks.iter().map(|mark| mark.cost).sum();
                queue.posts += 1;
            }
            queue.waiters.get_mut(&self.rank)?.asking = Some(queue.posts);
            Some(Line {
                budget: stake.need.queue.0,
                ticket: queue.ticket,
                marks,
            })
        };
        Some(Queued {
            age: now - self.rank.arrived,
            lines: self.stakes.iter().filter_map(line).collect(),
        })
    }

    fn has_missed(&self, id: QueueId, state: &State) -> bool {
        let seen = self.stakes.iter().find(|stake| stake.need.queue == id);
        (seen.zip(state.queues.get(&id))).is_some_and(|(seen, queue)| queue.wakeups > seen.wakeups)
    }

    /// Whether permits have come back to the budget since this try began, too late for it to see.
    pub fn has_missed_permits(&self, id: QueueId) -> bool {
        self.has_missed(id, &self.queues.state.lock())
    }

    /// The budget has its permits at `ready_at`, and it will ask again at `due`.
    pub fn refused(&mut self, id: QueueId, status: Status, (ready_at, due): (Micros, Micros)) {
        let state = &mut *self.queues.state.lock();
        let has_missed = self.has_missed(id, state);
        if self.home != Some(id) {
            self.move_to(id, state, Micros::MAX);
        }
        if let Some(queue) = state.queues.get_mut(&id)
            && let Some(waiter) = queue.waiters.get_mut(&self.rank)
        {
            (waiter.ready_at, waiter.due) = match has_missed {
                true => (Micros::ZERO, Micros::ZERO),
                false => (ready_at, due.min(self.deadline)),
            };
            queue.refusal = Some(status);
            queue.wake_those_out_of_time();
        }
    }

    /// The budget in whose queue it sleeps.
    pub fn home(&self) -> Option<QueueId> {
        self.home
    }

    /// It has its permits. See [`Queue::pass_on`] for the rest.
    pub fn served(self, room: u64, (ready_at, due): (Micros, Micros)) {
        let mut state = self.queues.state.lock();
        if let Some(queue) = self.home.and_then(|id| state.queues.get_mut(&id))
            && queue.first_rank() == Some(self.rank)
        {
            queue.pass_on(room, ready_at, due);
        }
        (self.stakes.iter()).for_each(|stake| self.leave(stake.need.queue, &mut state, true));
    }
}

impl<W: Fn(u64, u64)> Drop for Place<'_, W> {
    fn drop(&mut self) {
        let state = &mut *self.queues.state.lock();
        for id in self.stakes.iter().map(|stake| stake.need.queue) {
            self.leave(id, state, false);
            if let Some(queue) = state.queues.get_mut(&id) {
                queue.places -= 1;
                if queue.places == 0 {
                    state.queues.remove(&id);
                }
            }
        }
        self.queues.places.fetch_sub(1, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::model::operation::Answer;
    use crate::model::quota::Algorithm;
    use crate::store::redis::driver::ping_charge;

    #[test]
    fn a_ticket_keeps_no_mark_of_a_call_that_redis_has_served() {
        let (queues, withdrawn, now) = (Queues::default(), Cell::new(0), Micros::ZERO);
        let status = Status::new(&ping_charge(0, Algorithm::Counter), &Answer::default());
        let [first, second, third] = [(); 3].map(|()| {
            let need = Need {
                queue: (1, 1),
                cost: 1,
            };
            let withdraw = |_, _| withdrawn.set(withdrawn.get() + 1);
            let mut place =
                Place::new(&queues, [need].into_iter(), 0, (now, Micros::MAX), withdraw);
            place.refused((1, 1), status.clone(), (now, now));
            place
        });
        let marks = |place: &Place<'_, _>| place.queued(now)?.lines[0].marks.as_ref().map(Vec::len);
        assert_eq!(marks(&second), None);
        assert_eq!(marks(&first), Some(2));
        second.served(0, (now, now));
        first.served(0, (now, now));
        drop(third);
        assert_eq!(withdrawn.get(), 1);
    }
}
