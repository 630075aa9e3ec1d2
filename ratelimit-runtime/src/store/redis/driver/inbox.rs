//! Hands jobs from callers to the driver's task.

use std::task::Waker;

use foldhash::HashMap;
use futures_channel::oneshot;
use parking_lot::Mutex;

use super::job::{Job, LineId};
use super::period::OpenPeriod;
use super::queue::settlement_capacity;
use crate::model::failure::Overload;

pub(super) struct Inbox {
    state: Mutex<State>,
    capacity: usize,
    settlement_capacity: usize,
}

struct State {
    jobs: Vec<Job>,
    settlements: usize,
    /// How many calls each limit has here. It is empty until the inbox is full.
    calls: HashMap<LineId, usize>,
    period: OpenPeriod,
    waker: Option<Waker>,
    is_closed: bool,
}

impl Inbox {
    pub fn new(queue_capacity: usize) -> Self {
        Self {
            state: Mutex::new(State {
                jobs: Vec::new(),
                settlements: 0,
                calls: HashMap::default(),
                period: OpenPeriod::new(),
                waker: None,
                is_closed: false,
            }),
            // The inbox only hands over to the nodes' queues, which hold the real bound.
            capacity: 2 * queue_capacity.max(1_024),
            settlement_capacity: settlement_capacity(queue_capacity),
        }
    }

    pub fn push(&self, mut job: Job) {
        let mut state = self.state.lock();
        if !self.make_room(&mut state, &job) {
            drop(state);
            return job.fail(Overload::Queue.into());
        }
        job.period = Some(state.period.hold());
        state.jobs.push(job);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    /// A full inbox still takes the calls of a limit that has less than its share.
    fn make_room(&self, state: &mut State, job: &Job) -> bool {
        if job.is_settlement() {
            let has_room = state.settlements < self.settlement_capacity;
            state.settlements += usize::from(has_room);
            return has_room;
        }
        if state.jobs.len() - state.settlements < self.capacity {
            return true;
        }
        if state.calls.is_empty() {
            for call in state.jobs.iter().filter(|job| !job.is_settlement()) {
                *state.calls.entry(call.line).or_default() += 1;
            }
        }
        state.calls.entry(job.line).or_default();
        let share = self.capacity.div_ceil(state.calls.len());
        let own = state.calls.entry(job.line).or_default();
        let has_room = *own < share;
        *own += usize::from(has_room);
        has_room
    }

    /// Swaps the waiting jobs for an empty list. Returns whether no more will come.
    pub fn take(&self, empty: &mut Vec<Job>, waker: &Waker) -> bool {
        let mut state = self.state.lock();
        std::mem::swap(&mut state.jobs, empty);
        state.settlements = 0;
        state.calls.clear();
        state
            .waker
            .get_or_insert_with(|| waker.clone())
            .clone_from(waker);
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
    use crate::store::redis::driver::job::numbered;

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
