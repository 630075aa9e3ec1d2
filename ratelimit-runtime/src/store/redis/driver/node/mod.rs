//! One Redis server as the driver sees it: a queue, the round trips under way, and its health.

use std::collections::VecDeque;
use std::sync::Once;

use futures_util::future::AbortHandle;
use redis::aio::MultiplexedConnection;

use super::batch::{self, Batch};
use super::breaker::Breaker;
use super::job::Job;
use crate::model::failure::{Cause, Failure, Fault};
use crate::model::time::Micros;
use crate::store::redis::endpoint::Address;
use crate::telemetry::{metrics, warning};

/// While Redis works on one round trip, the next is being written and the last being read.
const MAX_FLIGHTS: usize = 2;

/// Overload has ended, and its return is news, once no call has been refused for this long.
const CALM: Micros = Micros::from_millis(10_000);

/// Cancels a future of the task's when dropped.
pub(super) struct Running(pub AbortHandle);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) enum Link {
    Down,
    Connecting {
        _attempt: Running,
    },
    Up {
        commands: MultiplexedConnection,
        has_script: bool,
        /// Takes no more work, and closes once the fate of what it has sent is known.
        retiring: bool,
        _io: Running,
        _watch: Option<Running>,
    },
}

/// A round trip under way.
pub(super) struct Flight {
    pub id: u64,
    pub batches: Vec<Batch>,
    pub sent: Micros,
}

pub(super) struct Node {
    /// `None` stands for the URL as a whole: the one server, Sentinel's current primary, or
    /// whichever node of a Cluster can give the slot map.
    pub address: Option<Address>,
    label: String,
    pub link: Link,
    pub queue: VecDeque<Job>,
    pub flights: VecDeque<Flight>,
    pub breaker: Breaker,
    /// Since when it has owed us a connection or a reply.
    pub silent_since: Option<Micros>,
    /// A moving average, so that one stall does not decide it.
    round_trip: Micros,
    overloaded_until: Micros,
}

impl Node {
    pub fn new(address: Option<Address>, label: String) -> Self {
        metrics::breaker(&label, false);
        Self {
            address,
            label,
            link: Link::Down,
            queue: VecDeque::new(),
            flights: VecDeque::new(),
            breaker: Breaker::default(),
            silent_since: None,
            round_trip: Micros::ZERO,
            overloaded_until: Micros::ZERO,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.flights.is_empty()
    }

    pub fn enqueue(&mut self, mut job: Job, capacity: usize) {
        let capacity = if job.is_settlement() {
            2 * capacity
        } else {
            capacity
        };
        if let Some(fault) = self.breaker.open() {
            job.fail(Failure::Outage(fault.clone()));
        } else if self.queue.len() >= capacity {
            job.fail(Failure::Overloaded);
            self.record_overload(job.queued);
        } else {
            self.queue.push_back(job);
        }
    }

    /// Puts jobs that were turned away ahead of the newer ones, behind those turned away before.
    pub fn requeue(&mut self, jobs: Vec<Job>) {
        let older = self
            .queue
            .iter()
            .take_while(|job| job.route.resends > 0)
            .count();
        for (offset, job) in jobs.into_iter().enumerate() {
            self.queue.insert(older + offset, job);
        }
    }

    /// The batches of the next round trip.
    ///
    /// Under a lasting flood every job reaches the front just before its deadline. If those were
    /// sent, no reply would be in time, so they make way for jobs that can still be answered.
    pub fn gather(&mut self, is_cluster: bool, now: Micros) -> Vec<Batch> {
        let needed = self.round_trip + self.round_trip;
        let is_flooded = self.queue.len() > batch::MAX_RECORDS && self.breaker.failing().is_none();
        let mut has_shed = false;
        let batches = batch::gather(&mut self.queue, is_cluster, |job| {
            let is_late = job.deadline - now < needed.min(job.lifetime() / 2);
            let is_shed = is_flooded && is_late && !job.is_settlement();
            if is_shed {
                job.fail(Failure::Overloaded);
                has_shed = true;
            }
            !is_shed
        });
        if has_shed {
            self.record_overload(now);
        }
        batches
    }

    /// When to start connecting, if there is a reason to.
    pub fn connect_at(&self) -> Option<Micros> {
        match self.link {
            Link::Down => self
                .breaker
                .probe_at()
                .or((!self.queue.is_empty()).then_some(Micros::ZERO)),
            _ => None,
        }
    }

    pub fn can_send(&self) -> bool {
        matches!(
            self.link,
            Link::Up {
                retiring: false,
                ..
            }
        ) && self.flights.len() < MAX_FLIGHTS
            && !self.queue.is_empty()
    }

    pub fn land(&mut self, id: u64, now: Micros) -> Option<Flight> {
        let flight = self
            .flights
            .remove(self.flights.iter().position(|flight| flight.id == id)?)?;
        self.round_trip = self.round_trip - self.round_trip / 8 + (now - flight.sent) / 8;
        self.silent_since = (!self.flights.is_empty()).then_some(now);
        if self.is_retiring() {
            self.retire();
        }
        Some(flight)
    }

    pub fn is_retiring(&self) -> bool {
        matches!(self.link, Link::Up { retiring: true, .. })
    }

    pub fn retire(&mut self) {
        match &mut self.link {
            Link::Up { retiring, .. } if !self.flights.is_empty() => *retiring = true,
            Link::Up { .. } => self.link = Link::Down,
            _ => {}
        }
    }

    /// Drops the connection. What it had sent may have run, so it fails and is never sent again.
    pub fn disconnect(&mut self, fault: &Fault) {
        (self.link, self.silent_since) = (Link::Down, None);
        for batch in self.flights.drain(..).flat_map(|flight| flight.batches) {
            for (mut job, _) in batch.jobs {
                job.fail(Failure::Outage(fault.clone()));
            }
        }
    }

    pub fn fail_queue(&mut self, fault: &Fault) {
        for mut job in self.queue.drain(..) {
            job.fail(Failure::Outage(fault.clone()));
        }
    }

    pub fn record_failure(&mut self, fault: &Fault, now: Micros) {
        let change = self.breaker.fail(fault.clone(), now);
        if change.new_cause {
            const WARNING: &str = "Redis is failing; rate limits follow their outage policy";
            static PRINTED: Once = Once::new();
            tracing::warn!(node = %self.label, cause = %fault, "{WARNING}");
            PRINTED.call_once(|| warning::print_if_unheard(format_args!("{WARNING}: {fault}")));
        }
        if change.opened {
            tracing::info!(node = %self.label, cause = %fault, "circuit breaker opened; calls no longer wait for Redis");
            metrics::breaker(&self.label, true);
        }
        if self.breaker.open().is_some() {
            self.fail_queue(fault);
        }
        // A server that refuses writes still answers denials. Only a new connection's probe can
        // tell that it has recovered.
        self.retire();
    }

    pub fn record_success(&mut self) {
        if self.breaker.succeed() {
            tracing::info!(node = %self.label, "Redis is back; rate limits are shared again");
            metrics::breaker(&self.label, false);
        }
    }

    fn record_overload(&mut self, now: Micros) {
        if std::mem::replace(&mut self.overloaded_until, now + CALM) <= now {
            tracing::warn!(node = %self.label, "overloaded: refusing the calls that Redis cannot be asked about in time");
        }
    }

    /// Fails the jobs whose deadline has come, and returns the next deadline.
    ///
    /// A job is the server's victim if the server was failing already, or was silent for half of
    /// the job's time. Otherwise the time went in our own queue, and calling that an outage would
    /// hand a flood a fresh local quota.
    pub fn expire(&mut self, now: Micros, timeout: Micros) -> Micros {
        let silence = self.silent_since.map_or(Micros::ZERO, |since| now - since);
        let failing = self.breaker.failing().cloned();
        // A round trip that hangs must be given up even when nobody waits for it any more.
        let give_up_at = match self.silent_since {
            Some(since) if !self.flights.is_empty() => since + timeout,
            _ => Micros::MAX,
        };
        let (mut next, mut timed_out, mut overloaded) = (give_up_at, give_up_at <= now, false);
        let batches = self
            .flights
            .iter_mut()
            .flat_map(|flight| &mut flight.batches);
        let sent = batches
            .flat_map(|batch| &mut batch.jobs)
            .map(|(job, _)| job);
        for job in sent.chain(&mut self.queue).filter(|job| !job.is_answered()) {
            if job.deadline > now {
                next = next.min(job.deadline);
            } else if silence > (job.lifetime() / 2).max(timeout / 4) {
                timed_out = true;
                job.fail(Failure::Outage(Cause::Timeout.into()));
            } else {
                overloaded |= failing.is_none();
                job.fail(failing.clone().map_or(Failure::Overloaded, Failure::Outage));
            }
        }
        self.queue.retain(|job| !job.is_answered());

        if overloaded {
            self.record_overload(now);
        }
        if timed_out {
            let fault = Cause::Timeout.into();
            if matches!(self.link, Link::Up { .. }) {
                self.disconnect(&fault);
            }
            self.record_failure(&fault, now);
        }
        next
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.breaker.open().is_some() {
            metrics::breaker(&self.label, false);
        }
    }
}

#[cfg(test)]
mod tests;
