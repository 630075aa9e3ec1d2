//! The queues in which calls wait for their permits. They do no I/O, and are handed the time.
//!
//! Once a call has been refused, only the first in its queue asks again. That keeps the order,
//! spares Redis a stampede, and stops small costs from starving a large one. No step visits more
//! waiters than it wakes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use crate::model::status::Status;
use crate::model::time::Micros;

/// How soon a sleeper sees a refund, a reset or a lifted pause from another process.
const MAX_SLEEP: Micros = Micros::SECOND;

/// The order of arrival.
type Ticket = u64;

#[derive(Default)]
pub(super) struct Queues {
    state: Mutex<State>,
    /// The number of queues, which spares most calls the lock.
    len: AtomicUsize,
}

#[derive(Default)]
struct State {
    queues: HashMap<u64, Queue>,
    /// Each budget's id, with the id of each queue that waits on it.
    by_budget: BTreeSet<(u64, u64)>,
}

#[derive(Default)]
struct Queue {
    waiters: BTreeMap<Ticket, Waiter>,
    next_ticket: Ticket,
    asleep: BTreeSet<Ticket>,
    /// The sleepers that have not been told that they are out of time.
    by_deadline: BTreeSet<(Micros, Ticket)>,
    /// The costs of the waiters that are not asleep.
    awake_cost: u64,
    /// The budget and the refusal that closed the queue. Until then, every arrival tries for itself.
    refusal: Option<(u64, Status)>,
    /// Each budget, with the count of `wakeups` when permits last came back to it.
    budgets: SmallVec<[(u64, u64); 1]>,
    wakeups: u64,
}

struct Waiter {
    cost: u64,
    deadline: Micros,
    /// Its permits will not be there before this.
    ready_at: Micros,
    /// When it will try, once it is first.
    due: Micros,
    /// It may try once without being first.
    may_try: bool,
    /// The queue's `wakeups` when its latest try began.
    wakeups: u64,
    signal: Arc<Notify>,
}

pub(super) enum Turn {
    Try,
    /// It is first, and sleeps until then unless it is signalled.
    Sleep(Micros),
    /// Others are ahead, and it will be signalled.
    Behind,
    /// Those ahead wait on this budget, and will not be served by its deadline.
    GiveUp(u64, Status),
}

/// A place in a queue, given up when dropped.
pub(super) struct Place<'a> {
    queues: &'a Queues,
    queue: u64,
    ticket: Ticket,
    pub signal: Arc<Notify>,
}

impl Queues {
    pub fn exists(&self, queue: u64) -> bool {
        self.len.load(Ordering::SeqCst) > 0 && self.state.lock().queues.contains_key(&queue)
    }

    pub fn sleepers(&self) -> usize {
        let state = self.state.lock();
        state.queues.values().map(|queue| queue.asleep.len()).sum()
    }

    /// Lets the first in each queue try again, if it waits for this budget.
    pub fn wake(&self, budget: u64) {
        if self.len.load(Ordering::SeqCst) == 0 {
            return;
        }
        let State { queues, by_budget } = &mut *self.state.lock();
        for (_, id) in by_budget.range((budget, 0)..=(budget, u64::MAX)) {
            if let Some(queue) = queues.get_mut(id) {
                queue.wake(|id| id == budget);
            }
        }
    }

    /// Lets the first in every queue try again, since the rules have changed.
    pub fn wake_all(&self) {
        (self.state.lock().queues.values_mut()).for_each(|queue| queue.wake(|_| true));
    }

    pub fn join(
        &self,
        id: u64,
        budgets: impl Iterator<Item = u64>,
        cost: u64,
        deadline: Micros,
        now: Micros,
    ) -> Place<'_> {
        let State { queues, by_budget } = &mut *self.state.lock();
        let queue = queues.entry(id).or_insert_with(|| {
            self.len.fetch_add(1, Ordering::SeqCst);
            let budgets: SmallVec<_> = budgets.map(|budget| (budget, 0)).collect();
            by_budget.extend(budgets.iter().map(|&(budget, _)| (budget, id)));
            Queue {
                budgets,
                ..Queue::default()
            }
        });
        // A cost above the first's cannot overtake it, and has to learn whether its own, longer
        // wait is within its deadline.
        let cannot_overtake = |first: &Waiter| cost > first.cost && now < first.ready_at;
        let waiter = Waiter {
            cost,
            deadline,
            ready_at: Micros::ZERO,
            due: Micros::ZERO,
            may_try: queue.refusal.is_none() || queue.first().is_some_and(cannot_overtake),
            wakeups: queue.wakeups,
            signal: Arc::default(),
        };
        let (ticket, signal) = (queue.next_ticket, Arc::clone(&waiter.signal));
        queue.next_ticket += 1;
        queue.awake_cost = queue.awake_cost.saturating_add(cost);
        queue.waiters.insert(ticket, waiter);
        Place {
            queues: self,
            queue: id,
            ticket,
            signal,
        }
    }
}

impl Queue {
    fn first(&self) -> Option<&Waiter> {
        self.waiters.values().next()
    }

    fn is_first(&self, ticket: Ticket) -> bool {
        self.waiters.keys().next() == Some(&ticket)
    }

    /// Nobody is served before this.
    fn opens_at(&self) -> Micros {
        self.first().map_or(Micros::ZERO, |first| first.ready_at)
    }

    fn wake(&mut self, has_room: impl Fn(u64) -> bool) {
        self.wakeups += 1;
        for (_, woken) in self.budgets.iter_mut().filter(|(id, _)| has_room(*id)) {
            *woken = self.wakeups;
        }
        // Permits on any other budget would not help, and may be the first's own, given back.
        if self.refusal.as_ref().is_some_and(|(id, _)| has_room(*id))
            && let Some(first) = self.waiters.values_mut().next()
        {
            first.expect(Micros::ZERO, Micros::ZERO, Micros::ZERO);
            first.signal.notify_one();
        }
    }

    fn set_asleep(&mut self, ticket: Ticket, is_asleep: bool) {
        let Some(&Waiter { cost, deadline, .. }) = self.waiters.get(&ticket) else {
            return;
        };
        if is_asleep {
            self.by_deadline.insert((deadline, ticket));
            if self.asleep.insert(ticket) {
                self.awake_cost = self.awake_cost.saturating_sub(cost);
            }
        } else if self.asleep.remove(&ticket) {
            self.by_deadline.remove(&(deadline, ticket));
            self.awake_cost = self.awake_cost.saturating_add(cost);
        }
    }

    fn wake_those_out_of_time(&mut self) {
        let opens_at = self.opens_at();
        while let Some(&(deadline, ticket)) = self.by_deadline.first()
            && deadline < opens_at
        {
            self.by_deadline.pop_first();
            if let Some(waiter) = self.waiters.get(&ticket) {
                waiter.signal.notify_one();
            }
        }
    }
}

impl Waiter {
    fn expect(&mut self, wait: Micros, delay: Micros, now: Micros) {
        self.ready_at = now + wait;
        self.due = (now + (wait + delay).min(MAX_SLEEP)).min(self.deadline);
    }
}

impl Place<'_> {
    /// The queue lasts as long as any place in it.
    fn with_queue<T>(&self, visit: impl FnOnce(&mut Queue) -> Option<T>) -> Option<T> {
        visit(self.queues.state.lock().queues.get_mut(&self.queue)?)
    }

    pub fn turn(&self, now: Micros, out_of_time: bool) -> Turn {
        let turn = self.with_queue(|queue| {
            let (is_first, opens_at) = (queue.is_first(self.ticket), queue.opens_at());
            let waiter = queue.waiters.get_mut(&self.ticket)?;
            waiter.wakeups = queue.wakeups;
            let turn = match &queue.refusal {
                _ if std::mem::take(&mut waiter.may_try) => Turn::Try,
                Some(_) if is_first && now < waiter.due => Turn::Sleep(waiter.due),
                Some((budget, status))
                    if !is_first && (out_of_time || opens_at > waiter.deadline) =>
                {
                    let wait = opens_at.max(waiter.ready_at) - now;
                    Turn::GiveUp(
                        *budget,
                        status.retrying_after(wait.max(Micros::MILLISECOND)),
                    )
                }
                Some(_) if !is_first => Turn::Behind,
                _ => Turn::Try,
            };
            queue.set_asleep(self.ticket, matches!(turn, Turn::Sleep(_) | Turn::Behind));
            Some(turn)
        });
        turn.unwrap_or(Turn::Try)
    }

    /// Whether permits have come back to the budget since this try began, too late for it to see.
    pub fn has_missed_permits(&self, budget: u64) -> bool {
        let missed = self.with_queue(|queue| {
            let seen = queue.waiters.get(&self.ticket)?.wakeups;
            Some((queue.budgets.iter()).any(|&(id, woken)| id == budget && woken > seen))
        });
        missed.unwrap_or_default()
    }

    /// The budget's permits are `wait` away, and it will ask `delay` later than that.
    pub fn refused(&self, budget: u64, status: Status, wait: Micros, delay: Micros, now: Micros) {
        self.with_queue(|queue| {
            let waiter = queue.waiters.get_mut(&self.ticket)?;
            if (queue.budgets.iter()).any(|&(id, woken)| id == budget && woken > waiter.wakeups) {
                waiter.expect(Micros::ZERO, Micros::ZERO, now);
            } else {
                waiter.expect(wait, delay, now);
            }
            queue.refusal = Some((budget, status));
            queue.wake_those_out_of_time();
            Some(())
        });
    }

    /// It has its permits. Those behind it may go together as far as `room` lasts, and another
    /// call of the same cost would have to `wait`.
    pub fn served(self, room: u64, wait: Micros, now: Micros) {
        self.with_queue(|queue| {
            let first = queue.first().filter(|_| queue.is_first(self.ticket))?;
            let (own_cost, room) = (first.cost, room.saturating_add(first.cost));
            while let Some(&ticket) = queue.asleep.first() {
                let waiter = queue.waiters.get_mut(&ticket)?;
                if queue.awake_cost.saturating_add(waiter.cost) > room {
                    let is_next = queue.awake_cost == own_cost;
                    if is_next && waiter.cost >= own_cost && now + wait <= waiter.deadline {
                        waiter.expect(wait, Micros::ZERO, now);
                    }
                    break;
                }
                waiter.expect(Micros::ZERO, Micros::ZERO, now);
                waiter.may_try = true;
                waiter.signal.notify_one();
                queue.set_asleep(ticket, false);
            }
            Some(())
        });
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let State { queues, by_budget } = &mut *self.queues.state.lock();
        let Some(queue) = queues.get_mut(&self.queue) else {
            return;
        };
        let was_first = queue.is_first(self.ticket);
        queue.set_asleep(self.ticket, false);
        if let Some(waiter) = queue.waiters.remove(&self.ticket) {
            queue.awake_cost = queue.awake_cost.saturating_sub(waiter.cost);
        }
        match queue.first() {
            Some(first) if was_first => {
                first.signal.notify_one();
                queue.wake_those_out_of_time();
            }
            Some(_) => {}
            None => {
                for &(budget, _) in &queue.budgets {
                    by_budget.remove(&(budget, self.queue));
                }
                queues.remove(&self.queue);
                self.queues.len.fetch_sub(1, Ordering::SeqCst);
            }
        }
    }
}
