//! The jobs that wait for one node, in the order that is fair between limits.

mod fair;

use self::fair::Fair;
use crate::store::redis::job::{Job, LineId};

/// Room for refunds and debts, which is apart from that for calls. They leave before their limit's
/// calls, so a backlog stops the grants that would add to it.
pub(super) fn settlement_capacity(queue_capacity: usize) -> usize {
    2 * queue_capacity.max(65_536)
}

#[derive(Default)]
pub(super) struct Queue {
    calls: Fair,
    settlements: Fair,
    settled_last: bool,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.calls.len() + self.settlements.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many calls of the job's own limit are waiting.
    pub fn calls_like(&self, job: &Job) -> usize {
        self.calls.len_of(job.line)
    }

    /// Returns the jobs for which there is no room, which may be others.
    pub fn push(&mut self, job: Job, capacity: usize) -> Vec<Job> {
        if job.is_settlement() {
            self.settlements.push(job, settlement_capacity(capacity))
        } else {
            self.calls.push(job, capacity)
        }
    }

    /// Gives a job that was taken out its old place.
    pub fn put_back(&mut self, job: Job) {
        if job.is_settlement() {
            self.settlements.insert(job);
        } else {
            self.calls.insert(job);
        }
    }

    /// Calls and settlements alternate, but no call passes a settlement of one of its limits.
    pub fn pop(&mut self) -> Option<Job> {
        if self.settlements.len() == 0 {
            let line = self.calls.next_turn()?.line;
            return self.calls.pop(line);
        }
        self.settled_last = !self.settled_last || self.calls.len() == 0;
        if self.settled_last {
            let line = self.settlements.next_turn()?.line;
            return self.settlements.pop(line);
        }
        let call = self.calls.next_turn()?;
        let line = call.line;
        (call.charges().chunks(1))
            .find_map(|charge| self.settlements.pop(LineId::of(charge)))
            .or_else(|| self.calls.pop(line))
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Job> + use<> {
        self.settlements.drain().chain(self.calls.drain())
    }

    /// Shows every job to `visit`, and removes those that it answers.
    pub fn sweep(&mut self, mut visit: impl FnMut(&mut Job)) {
        self.settlements.sweep(&mut visit);
        self.calls.sweep(visit);
    }
}

#[cfg(test)]
mod tests;
