//! Hands jobs from callers to the driver's task.
//!
//! A call that is the same as the last job joins that, so on a hot key the task sees few jobs. It
//! passes no other job on the way.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::task::Waker;

use foldhash::HashMap;
use futures_channel::oneshot;
use parking_lot::{Mutex, MutexGuard};

use super::queue::settlement_capacity;
use crate::model::failure::Overload;
use crate::model::operation::Operation;
use crate::model::time::Micros;
use crate::store::hot_lock;
use crate::store::redis::group::Member;
use crate::store::redis::job::{Job, LineId};
use crate::store::redis::period::OpenPeriod;

#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    /// The first budget of the last job, which spares other calls the lock.
    last_budget: AtomicU64,
    /// How many calls are worth waking the task for.
    enough: AtomicUsize,
    /// A queue takes or refuses a group whole, so that is a small part of it.
    max_group: usize,
    capacity: usize,
    settlement_capacity: usize,
}

#[derive(Default)]
struct State {
    jobs: Vec<Job>,
    settlements: usize,
    /// The calls that have joined those jobs.
    joined: usize,
    /// How many calls each limit has here. It is empty until the inbox is full.
    calls: HashMap<LineId, usize>,
    period: OpenPeriod,
    waker: Option<Waker>,
    is_closed: bool,
}

impl State {
    fn waiting_calls(&self) -> usize {
        self.jobs.len() - self.settlements + self.joined
    }
}

impl Inbox {
    pub fn new(queue_capacity: usize) -> Self {
        Self {
            max_group: (queue_capacity / 256).min(256),
            // The inbox only hands over to the nodes' queues, which hold the real bound.
            capacity: 2 * queue_capacity.max(1_024),
            settlement_capacity: settlement_capacity(queue_capacity),
            ..Self::default()
        }
    }

    pub fn push(&self, mut job: Job) {
        let mut state = self.state.lock();
        if !self.make_room(&mut state, &job) {
            drop(state);
            return job.fail(Overload::Queue);
        }
        job.period = Some(state.period.hold());
        let budget = job.charges().first().map_or(0, |charge| charge.budget.id);
        self.last_budget.store(budget, Ordering::Relaxed);
        state.jobs.push(job);
        self.wake_if_enough(state);
    }

    fn wake_if_enough(&self, mut state: MutexGuard<'_, State>) {
        let is_enough = state.jobs.len() + state.joined >= self.enough.load(Ordering::Relaxed);
        let waker = state.waker.take_if(|_| is_enough);
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Lets fewer calls than this gather without waking the task, until it next takes them.
    pub fn wake_only_for(&self, calls: usize) {
        self.enough.store(calls, Ordering::Relaxed);
    }

    pub fn join(&self, call: &Operation, deadline: Micros) -> Option<Member> {
        if call.charges.first()?.budget.id != self.last_budget.load(Ordering::Relaxed) {
            return None;
        }
        let mut state = hot_lock::lock(&self.state);
        let has_room = state.waiting_calls() < self.capacity;
        let last = (state.jobs.last_mut()).filter(|job| has_room && job.size < self.max_group)?;
        let member = last.join(call, deadline)?;
        state.joined += 1;
        self.wake_if_enough(state);
        Some(member)
    }

    /// A full inbox still takes the calls of a limit that has less than its share.
    fn make_room(&self, state: &mut State, job: &Job) -> bool {
        if job.is_settlement() {
            let has_room = state.settlements < self.settlement_capacity;
            state.settlements += usize::from(has_room);
            return has_room;
        }
        if state.waiting_calls() < self.capacity {
            return true;
        }
        if state.calls.is_empty() {
            for call in state.jobs.iter().filter(|job| !job.is_settlement()) {
                *state.calls.entry(call.line).or_default() += call.size;
            }
        }
        let lines = state.calls.len() + usize::from(!state.calls.contains_key(&job.line));
        let own = state.calls.entry(job.line).or_default();
        let has_room = *own < self.capacity.div_ceil(lines);
        *own += usize::from(has_room);
        has_room
    }

    /// Swaps the waiting jobs for an empty list. Returns whether no more will come.
    pub fn take(&self, empty: &mut Vec<Job>, waker: &Waker) -> bool {
        let mut state = self.state.lock();
        std::mem::swap(&mut state.jobs, empty);
        (state.settlements, state.joined) = (0, 0);
        state.calls.clear();
        self.wake_only_for(0);
        state.waker = Some(waker.clone());
        state.is_closed
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Cancelled once every job pushed so far has been dropped.
    pub fn barrier(&self) -> oneshot::Receiver<()> {
        self.state.lock().period.close()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::operation::Action;
    use crate::model::quota::Algorithm;
    use crate::store::redis::driver::ping_charge;
    use crate::store::redis::job::numbered;

    #[test]
    fn a_call_joins_only_the_same_call_and_passes_no_debt() {
        let inbox = Inbox::new(3 * 256);
        let call = |cost| {
            Operation::single(
                Action::Take,
                ping_charge(0, Algorithm::Counter).costing(cost),
            )
        };
        let push = || inbox.push(Job::for_caller(call(1), Micros::ZERO, Micros::SECOND).0);
        let joins = |cost, millis| {
            inbox
                .join(&call(cost), Micros::from_millis(millis))
                .is_some()
        };
        push();
        assert_eq!([joins(2, 1_000), joins(1, 1_010)], [false; 2]);
        assert_eq!([(); 3].map(|()| joins(1, 1_001)), [true, true, false]);
        push();
        let debt = Operation::single(Action::Owe, call(1).charges[0]);
        inbox.push(Job::in_background(debt, Micros::ZERO, Micros::SECOND, drop));
        assert!(!joins(1, 1_000));
        push();
        inbox.take(&mut Vec::new(), Waker::noop());
        assert!(!joins(1, 1_000));
    }

    #[test]
    fn the_task_sleeps_through_a_few_calls_only_until_it_next_takes_them() {
        let inbox = Inbox::new(1);
        let wakes = || {
            inbox.push(numbered(0, Action::Take, &["api"]));
            inbox.state.lock().waker.is_none()
        };
        inbox.take(&mut Vec::new(), Waker::noop());
        inbox.wake_only_for(3);
        assert_eq!([(); 3].map(|()| wakes()), [false, false, true]);
        inbox.take(&mut Vec::new(), Waker::noop());
        assert!(wakes());
    }

    #[test]
    fn a_flood_that_fills_it_keeps_out_no_debt_and_no_other_limit() {
        let inbox = Inbox::new(1);
        let push = |count, action, name| {
            (0..count).for_each(|_| inbox.push(numbered(0, action, &[name])));
        };
        push(5_000, Action::Take, "flood");
        push(5_000, Action::Owe, "flood");
        push(100, Action::Take, "other");
        push(100, Action::Take, "flood");

        let mut jobs = Vec::new();
        inbox.take(&mut jobs, Waker::noop());
        assert_eq!(jobs.len(), 2_048 + 5_000 + 100);
        assert_eq!(jobs.last().unwrap().charges()[0].budget.name, "other");
    }
}
