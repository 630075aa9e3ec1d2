//! Hands jobs from callers to one lane's task.

use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use futures_channel::oneshot;
use parking_lot::Mutex;

use super::job::Job;
use super::period::OpenPeriod;
use crate::model::failure::Failure;

pub(super) struct Inbox {
    state: Mutex<State>,
    capacity: usize,
    /// How often the task has looked. It stands still while the task's runtime does.
    turns: AtomicU64,
}

struct State {
    jobs: Vec<Job>,
    period: OpenPeriod,
    waker: Option<Waker>,
    is_closed: bool,
}

impl Inbox {
    pub fn new(queue_capacity: usize) -> Self {
        Self {
            state: Mutex::new(State {
                jobs: Vec::new(),
                period: OpenPeriod::new(),
                waker: None,
                is_closed: false,
            }),
            // The inbox only hands over to the nodes' queues, which hold the real bound.
            capacity: 2 * queue_capacity.max(1_024),
            turns: AtomicU64::new(0),
        }
    }

    /// Hands the job back if the task has gone.
    pub fn push(&self, mut job: Job) -> Option<Job> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Some(job);
        }
        if state.jobs.len() >= self.capacity {
            drop(state);
            job.fail(Failure::Overloaded);
            return None;
        }
        job.period = Some(state.period.hold());
        state.jobs.push(job);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        None
    }

    /// Swaps the waiting jobs for an empty list. Returns whether no more will come.
    pub fn take(&self, empty: &mut Vec<Job>, waker: &Waker) -> bool {
        self.turns.fetch_add(1, Ordering::Relaxed);
        let mut state = self.state.lock();
        std::mem::swap(&mut state.jobs, empty);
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

    pub fn turns(&self) -> u64 {
        self.turns.load(Ordering::Relaxed)
    }
}
