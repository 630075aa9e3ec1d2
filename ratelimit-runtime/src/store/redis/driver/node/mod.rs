//! One Redis server as the driver sees it: a queue, the flights under way, and its health.

mod deadlines;
mod link;
mod report;

use std::collections::VecDeque;
use std::sync::Arc;

use redis::{RedisResult, Value};

use self::link::Flight;
pub(super) use self::link::{Link, Open, Running};
use super::batch::{self, Batch};
use super::breaker::Breaker;
use super::queue::Queue;
use super::silence::Silence;
use super::window::FULL_FLIGHT;
use crate::model::failure::{Fault, Overload};
use crate::model::time::Micros;
use crate::store::redis::endpoint::{Address, Topology};
use crate::store::redis::job::Job;
use crate::telemetry::metrics;

/// A NAT or a load balancer may drop an idle connection and tell neither end. A call that was lost
/// on it could not be sent again, so one that has rested for this long is replaced before use.
pub(super) const IDLE: Micros = Micros::from_millis(10_000);

#[derive(Default)]
pub(super) struct Node {
    /// `None` stands for the URL as a whole: the one endpoint, Sentinel's current primary, or
    /// whichever node of a Cluster can give the slot map.
    pub address: Option<Address>,
    /// It is a further connection to a proxy, for this group of jobs. It has no breaker or probe.
    pub lane: Option<u64>,
    /// It has been silent for too long, and the task has yet to learn of that.
    pub has_hung: bool,
    pub label: Arc<str>,
    pub link: Link,
    pub queue: Queue,
    pub flights: VecDeque<Flight>,
    pub breaker: Breaker,
    pub silence: Silence,
    /// How many microseconds the server's clock was ahead of ours, when a script last told it.
    pub clock_lead: i64,
    /// A moving average, so that one stall does not decide it.
    round_trip: Micros,
    /// A job that had to wait for the connection has until then for its reply.
    grace_until: Micros,
    overloaded_until: Micros,
    shard_failing_until: Micros,
}

impl Node {
    pub fn new(address: Option<Address>, label: &str) -> Self {
        metrics::breaker(label, false);
        let mut node = Self::default();
        (node.address, node.label) = (address, label.into());
        node
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.flights.is_empty()
    }

    pub fn enqueue(&mut self, mut job: Job, capacity: usize) {
        let now = job.queued;
        job.deadline = job.deadline.max(self.grace_until);
        if let Some(fault) = self.breaker.open() {
            return job.fail_with(fault);
        }
        for mut refused in self.queue.push(job, capacity) {
            refused.fail(Overload::Queue);
            self.record_overload(now);
        }
    }

    /// The batches of the next flight.
    ///
    /// Under a lasting flood every call reaches the front just before its deadline. If those were
    /// sent, no reply would be in time, so they make way for calls that can still be answered.
    fn gather(&mut self, topology: Topology, now: Micros) -> Vec<Batch> {
        let (round_trip, failing) = (self.round_trip, self.breaker.failing());
        let mut has_shed = false;
        let batches = batch::gather(topology, || {
            loop {
                let mut job = self.queue.pop()?;
                if !job.prepare() {
                    job.fail(Overload::Deadline);
                    continue;
                }
                let (left, lifetime) = (job.deadline - now, job.lifetime());
                let needed = (round_trip + round_trip)
                    .min((lifetime + round_trip) / 2)
                    .min(lifetime - lifetime / 8);
                let is_in_the_way =
                    || failing.is_none() && self.queue.calls_like(&job) >= FULL_FLIGHT;
                if job.is_settlement()
                    || job.is_patient()
                    || !(left.is_zero() || (left < needed && is_in_the_way()))
                {
                    return Some(job);
                }
                has_shed |= failing.is_none();
                job.fail(self.breaker.lateness());
            }
        });
        if has_shed {
            self.record_overload(now);
        }
        batches
    }

    /// Lets go of a connection that has rested for too long to be trusted with the queue.
    pub fn drop_if_rested(&mut self, now: Micros) {
        if (self.link.open()).is_some_and(|open| now - open.window.last_sent > IDLE)
            && self.flights.is_empty()
            && !self.queue.is_empty()
        {
            self.link = Link::Down;
        }
    }

    /// Follows a freeze of this process that lasted for [`IDLE`].
    pub fn thaw(&mut self) {
        if let (Link::Up(open), false) = (&mut self.link, self.flights.is_empty()) {
            (open.is_retiring, open.is_stale) = (true, true);
        }
    }

    /// When to start connecting. That is never, unless there is a reason to.
    pub fn connect_at(&self) -> Micros {
        match (&self.link, self.breaker.probe_at()) {
            (Link::Down, Some(moment)) => moment,
            (Link::Down, None) if !self.queue.is_empty() => Micros::ZERO,
            _ => Micros::MAX,
        }
    }

    /// When the next flight may leave. That is never, if it depends on a reply or on more jobs.
    pub fn send_at(&self, now: Micros) -> Micros {
        let open = (self.link.open()).filter(|open| !open.is_retiring && !self.queue.is_empty());
        open.map_or(Micros::MAX, |open| {
            open.window.opens_at(self.queue.len(), now)
        })
    }

    /// Until when a few more jobs would only wait here, unless a flight lands first.
    pub fn closed_until(&self, now: Micros) -> Micros {
        let open = self.link.open().filter(|_| !self.flights.is_empty());
        open.map_or(now, |open| open.window.opens_at(self.queue.len() + 1, now))
    }

    /// Starts a flight with the jobs whose turn it is, and returns the future of its replies.
    pub fn depart(
        &mut self,
        id: u64,
        prefix: &str,
        now: Micros,
    ) -> Option<impl Future<Output = RedisResult<Vec<Value>>> + use<>> {
        let batches = self.gather(self.link.open()?.topology, now);
        let (Link::Up(open), false) = (&mut self.link, batches.is_empty()) else {
            return None;
        };
        let redis_time = Micros(now.0.saturating_add_signed(self.clock_lead));
        let pipeline = batch::pipeline(&batches, open.topology, prefix, redis_time);
        for batch in batches.iter().filter(|batch| batch.command().is_none()) {
            metrics::batch(batch.jobs.iter().map(|(job, _)| job.calls as usize).sum());
        }
        let departure = (open.window).depart(batches.iter().map(Batch::records).sum(), now);
        self.flights.push_back(Flight {
            id,
            batches,
            departure,
        });
        self.silence.start(now);
        let mut commands = open.commands.clone();
        Some(async move {
            commands
                .send_packed_commands(&pipeline, 0, pipeline.len())
                .await
        })
    }

    pub fn land(&mut self, id: u64, now: Micros) -> Option<Flight> {
        let flight = self
            .flights
            .remove(self.flights.iter().position(|flight| flight.id == id)?)?;
        self.round_trip = self.round_trip - self.round_trip / 8 + (now - flight.departure.at) / 8;
        self.silence.hear_flight(flight.departure.at, now);
        if self.flights.is_empty() {
            self.silence.stop();
        }
        if let Link::Up(open) = &mut self.link {
            open.window.land(flight.departure, now);
        }
        if self.is_retiring() {
            self.retire();
        }
        Some(flight)
    }

    pub fn is_retiring(&self) -> bool {
        self.link.open().is_some_and(|open| open.is_retiring)
    }

    pub fn retire(&mut self) {
        match &mut self.link {
            Link::Up(open) if !self.flights.is_empty() => open.is_retiring = true,
            Link::Up(_) => self.link = Link::Down,
            _ => {}
        }
    }

    /// Ends an attempt to connect that the server has answered.
    pub fn conclude_attempt(&mut self, link: Link, now: Micros, timeout: Micros) {
        if matches!(link, Link::Up(_)) {
            self.grace_until = now + timeout;
            self.queue
                .sweep(|job| job.deadline = job.deadline.max(now + timeout));
        }
        if let Some(progress) = std::mem::replace(&mut self.link, link).progress() {
            self.silence.hear(progress.stepped_at);
        }
        self.silence.hear(now);
        self.silence.stop();
    }

    /// Drops the connection. What it had sent may have run, so it fails and is never sent again.
    pub fn disconnect(&mut self, fault: &Fault) {
        self.link = Link::Down;
        self.silence.stop();
        for mut flight in self.flights.drain(..) {
            flight.jobs().for_each(|job| job.fail_with(fault));
        }
    }

    /// Ends an attempt to connect, and the jobs that waited for it.
    pub fn fail_attempt(&mut self, fault: &Fault, now: Micros) {
        self.fail_queue(fault);
        self.record_loss(fault, now);
    }

    /// Drops a connection that has failed.
    pub fn record_loss(&mut self, fault: &Fault, now: Micros) {
        self.disconnect(fault);
        self.record_failure(fault, now);
    }

    fn fail_queue(&mut self, fault: &Fault) {
        self.queue.drain().for_each(|mut job| job.fail_with(fault));
    }
}

#[cfg(test)]
mod tests;
