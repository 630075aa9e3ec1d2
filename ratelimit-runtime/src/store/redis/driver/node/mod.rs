//! One Redis server as the driver sees it: a queue, the flights under way, and its health.

mod deadlines;
mod link;
mod report;

use std::collections::VecDeque;
use std::sync::Arc;

pub(super) use self::link::{Flight, Link, Open, Running};
use super::batch::{self, Batch};
use super::breaker::Breaker;
use super::job::{Job, Work};
use super::queue::Queue;
use super::silence::Silence;
use super::window::FULL_FLIGHT;
use crate::model::failure::{Failure, Fault, Overload};
use crate::model::time::Micros;
use crate::store::redis::endpoint::{Address, Topology};
use crate::telemetry::metrics;

/// A NAT or a load balancer may drop an idle connection and tell neither end. A call that was lost
/// on it could not be sent again, so one that has rested for this long is replaced before use.
pub(super) const IDLE: Micros = Micros::from_millis(10_000);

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
        Self {
            address,
            lane: None,
            has_hung: false,
            label: label.into(),
            link: Link::Down,
            queue: Queue::default(),
            flights: VecDeque::new(),
            breaker: Breaker::default(),
            silence: Silence::default(),
            clock_lead: 0,
            round_trip: Micros::ZERO,
            grace_until: Micros::ZERO,
            overloaded_until: Micros::ZERO,
            shard_failing_until: Micros::ZERO,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.flights.is_empty()
    }

    pub fn enqueue(&mut self, mut job: Job, capacity: usize) {
        if let Work::Command(part) = &mut job.work {
            part.node = Arc::clone(&self.label);
        }
        let now = job.queued;
        job.deadline = job.deadline.max(self.grace_until);
        if let Some(fault) = self.breaker.open() {
            job.fail_with(fault);
            return;
        }
        for mut refused in self.queue.push(job, capacity) {
            refused.fail(Overload::Queue.into());
            self.record_overload(now);
        }
    }

    /// The batches of the next flight.
    ///
    /// Under a lasting flood every call reaches the front just before its deadline. If those were
    /// sent, no reply would be in time, so they make way for calls that can still be answered.
    pub fn gather(&mut self, topology: Topology, now: Micros) -> Vec<Batch> {
        let (round_trip, failing) = (self.round_trip, self.breaker.failing());
        let mut has_shed = false;
        let batches = batch::gather(topology, || {
            loop {
                let mut job = self.queue.pop()?;
                if !job.prepare() {
                    job.fail(Overload::Deadline.into());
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
                job.fail(
                    failing
                        .cloned()
                        .map_or(Overload::Deadline.into(), Failure::Outage),
                );
            }
        });
        if has_shed {
            self.record_overload(now);
        }
        batches
    }

    /// Lets go of a connection that has rested for too long to be trusted with the queue.
    pub fn drop_if_rested(&mut self, now: Micros) {
        let has_rested = |open: &Open| now - open.window.last_sent() > IDLE;
        if matches!(&self.link, Link::Up(open) if has_rested(open))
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

    /// When the next flight may leave, unless that depends on a reply or on more jobs.
    pub fn send_at(&self, now: Micros) -> Option<Micros> {
        match &self.link {
            Link::Up(open) if !open.is_retiring && !self.queue.is_empty() => {
                open.window.opens_at(self.queue.len(), now)
            }
            _ => None,
        }
    }

    /// Until when a few more jobs would only wait here, unless a flight lands first.
    pub fn closed_until(&self, now: Micros) -> Option<Micros> {
        let (Link::Up(open), false) = (&self.link, self.flights.is_empty()) else {
            return None;
        };
        let opens_at = open.window.opens_at(self.queue.len() + 1, now);
        Some(opens_at.unwrap_or(Micros::MAX)).filter(|&moment| now < moment)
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

    pub fn topology(&self) -> Option<Topology> {
        match &self.link {
            Link::Up(open) => Some(open.topology),
            _ => None,
        }
    }

    pub fn is_connecting_since_before(&self, moment: Micros) -> bool {
        matches!(self.link, Link::Connecting { since, .. } if since < moment)
    }

    pub fn is_retiring(&self) -> bool {
        matches!(&self.link, Link::Up(open) if open.is_retiring)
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
        if let Link::Connecting { progress, .. } = std::mem::replace(&mut self.link, link) {
            self.silence.hear(progress.stepped_at());
        }
        self.silence.hear(now);
        self.silence.stop();
    }

    /// Drops the connection. What it had sent may have run, so it fails and is never sent again.
    pub fn disconnect(&mut self, fault: &Fault) {
        self.link = Link::Down;
        self.silence.stop();
        for mut batch in self.flights.drain(..).flat_map(|flight| flight.batches) {
            batch.for_each_job(|job| job.fail_with(fault));
        }
    }

    pub fn fail_queue(&mut self, fault: &Fault) {
        self.queue.drain().for_each(|mut job| job.fail_with(fault));
    }
}

#[cfg(test)]
mod tests;
