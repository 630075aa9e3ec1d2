//! The queues in which calls wait for their permits. They do no I/O, and are handed the time.
//!
//! Each budget has a queue, in which the calls that it has refused stand by rank. Only the first asks
//! again. That keeps the order, spares Redis a stampede, and stops small costs from starving a large
//! one. No step visits more waiters than it wakes or tells Redis of.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::line::Mark;
use crate::model::operation::MAX_USED;
use crate::model::status::Status;
use crate::model::time::Micros;

/// They stand for about 1,500 calls.
const MAX_MARKS: usize = 32;

/// A budget's id, and a hash of the quota in the caller's code. So a call under a larger limit never
/// waits behind one under a smaller.
pub(super) type QueueId = (u64, u64);

/// The least is served first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: Reverse<i32>,
    pub arrived: Micros,
    pub serial: u64,
}

#[derive(Default)]
pub(super) struct Queues {
    pub state: Mutex<State>,
    /// The calls that may wait, which spares most others the lock.
    pub places: AtomicUsize,
    /// Sets this process's polls apart from the others'. In step, a slot would always be idle for the
    /// rest of the poll in which it was freed.
    pub phase: Micros,
}

#[derive(Default)]
pub(super) struct State {
    pub queues: BTreeMap<QueueId, Queue>,
    pub next_serial: u64,
}

#[derive(Default)]
pub(super) struct Queue {
    /// The calls that need the budget, whether or not they stand here.
    pub places: usize,
    /// How often permits have come back to it.
    pub wakeups: u64,
    pub waiters: BTreeMap<Rank, Waiter>,
    pub asleep: BTreeSet<Rank>,
    /// The sleepers that have not been told that they are out of time.
    by_deadline: BTreeSet<(Micros, Rank)>,
    /// The costs of the waiters that are not asleep.
    awake_cost: u64,
    /// The latest refusal. There is one whenever there are waiters.
    pub refusal: Option<Status>,
    /// Its name in Redis, and the cost that Redis takes to be waiting here.
    pub ticket: u64,
    pub posted: u64,
    /// How often it has told Redis of its waiters.
    pub posts: u64,
}

pub(super) struct Waiter {
    pub cost: u64,
    pub deadline: Micros,
    /// Its permits will not be there before this.
    pub ready_at: Micros,
    /// When it will try, once it is first.
    pub due: Micros,
    /// It may try once without being first.
    pub may_try: bool,
    /// Set while a try is on its way: the queue's `posts` when that left.
    pub asking: Option<u64>,
    pub signal: Arc<Notify>,
}

impl Queues {
    /// Whether a call of this priority that arrives now has to stand behind another.
    pub fn hold_back(&self, mut ids: impl Iterator<Item = QueueId>, priority: i32) -> bool {
        self.places.load(Ordering::SeqCst) > 0 && {
            let state = self.state.lock();
            let first = |id| state.queues.get(&id)?.first_rank();
            ids.any(|id| first(id).is_some_and(|rank| rank.priority.0 >= priority))
        }
    }

    pub fn sleepers(&self) -> usize {
        let state = self.state.lock();
        state.queues.values().map(|queue| queue.asleep.len()).sum()
    }

    pub fn count(&self) -> usize {
        self.state.lock().queues.len()
    }

    /// Lets the first in each of the budget's queues try again.
    pub fn wake(&self, budget: u64) {
        if self.places.load(Ordering::SeqCst) > 0 {
            let mut state = self.state.lock();
            let queues = state.queues.range_mut((budget, 0)..=(budget, u64::MAX));
            queues.for_each(|(_, queue)| queue.wake());
        }
    }

    /// Lets the first in every queue try again, since the rules have changed.
    pub fn wake_all(&self) {
        self.state.lock().queues.values_mut().for_each(Queue::wake);
    }
}

impl Queue {
    pub fn first_rank(&self) -> Option<Rank> {
        self.waiters.keys().next().copied()
    }

    pub fn first(&self) -> Option<&Waiter> {
        self.waiters.values().next()
    }

    /// Nobody is served before this.
    pub fn opens_at(&self) -> Micros {
        self.first().map_or(Micros::ZERO, |first| first.ready_at)
    }

    fn wake(&mut self) {
        self.wakeups += 1;
        if let Some(first) = self.waiters.values_mut().next() {
            (first.ready_at, first.due) = (Micros::ZERO, Micros::ZERO);
            first.signal.notify_one();
        }
    }

    pub fn add(&mut self, rank: Rank, waiter: Waiter) {
        if !self.waiters.contains_key(&rank) {
            self.awake_cost = self.awake_cost.saturating_add(waiter.cost);
            self.waiters.insert(rank, waiter);
        }
    }

    pub fn remove(&mut self, rank: Rank) {
        let was_first = self.first_rank() == Some(rank);
        self.set_asleep(rank, false);
        if let Some(waiter) = self.waiters.remove(&rank) {
            self.awake_cost = self.awake_cost.saturating_sub(waiter.cost);
        }
        if let Some(first) = self.first().filter(|_| was_first) {
            first.signal.notify_one();
            self.wake_those_out_of_time();
        }
    }

    pub fn set_asleep(&mut self, rank: Rank, is_asleep: bool) {
        let Some(&Waiter { cost, deadline, .. }) = self.waiters.get(&rank) else {
            return;
        };
        if is_asleep {
            self.by_deadline.insert((deadline, rank));
            if self.asleep.insert(rank) {
                self.awake_cost = self.awake_cost.saturating_sub(cost);
            }
        } else if self.asleep.remove(&rank) {
            self.by_deadline.remove(&(deadline, rank));
            self.awake_cost = self.awake_cost.saturating_add(cost);
        }
    }

    pub fn wake_those_out_of_time(&mut self) {
        let opens_at = self.opens_at();
        while let Some(&(deadline, rank)) = self.by_deadline.first()
            && deadline < opens_at
        {
            self.by_deadline.pop_first();
            if let Some(waiter) = self.waiters.get(&rank) {
                waiter.signal.notify_one();
            }
        }
    }

    /// The first has its permits. Those behind it may go together as far as `room` lasts. Otherwise
    /// a call of the same cost has its permits at `ready_at`, and should ask at `due`.
    pub fn pass_on(&mut self, room: u64, ready_at: Micros, due: Micros) -> Option<()> {
        let own_cost = self.first()?.cost;
        let room = room.saturating_add(own_cost);
        loop {
            let rank = *self.asleep.first()?;
            let waiter = self.waiters.get_mut(&rank)?;
            if self.awake_cost.saturating_add(waiter.cost) > room {
                let is_next = self.awake_cost == own_cost;
                if is_next && waiter.cost >= own_cost && ready_at <= waiter.deadline {
                    (waiter.ready_at, waiter.due) = (ready_at, due.min(waiter.deadline));
                }
                return Some(());
            }
            (waiter.ready_at, waiter.due, waiter.may_try) = (Micros::ZERO, Micros::ZERO, true);
            waiter.signal.notify_one();
            self.set_asleep(rank, false);
        }
    }

    /// The first eight waiters have a mark each. Each later mark stands for a quarter as many as all
    /// before it, so the order is kept to within that.
    ///
    /// A waiter whose try is on its way has none. Redis decides that first, and the mark of a call
    /// that has been served would keep permits idle.
    pub fn marks(&self) -> Vec<Mark> {
        let (mut marks, mut spare) = (Vec::<Mark>::new(), 0);
        let waiters = (self.waiters.iter()).filter(|(_, waiter)| waiter.asking.is_none());
        for (index, (rank, waiter)) in waiters.enumerate() {
            let (priority, arrived, is_full) =
                (rank.priority.0, rank.arrived, marks.len() == MAX_MARKS);
            let cost = waiter.cost.min(MAX_USED);
            match marks.last_mut() {
                Some(last) if spare > 0 && last.priority == priority => {
                    (last.arrived, last.cost) = (arrived, (last.cost + cost).min(MAX_USED));
                    spare -= 1;
                }
                _ if is_full => break,
                _ => {
                    marks.push(Mark {
                        priority,
                        arrived,
                        cost,
                    });
                    spare = (index / 4).saturating_sub(1);
                }
            }
        }
        marks
    }
}
