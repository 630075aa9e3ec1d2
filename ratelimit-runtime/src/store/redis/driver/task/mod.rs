//! The driver's event loop. Nothing in it waits: all I/O is in futures that end in an [`Event`].

mod alarm;
mod connecting;
mod lanes;
mod replies;
#[cfg(feature = "cluster")]
mod routing;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::{RedisResult, Value};
use tokio::task::{unconstrained, yield_now};

use self::alarm::Alarm;
use super::batch::{self, Batch};
use super::inbox::Inbox;
use super::job::Job;
use super::node::{Flight, IDLE, Link, Node};
use super::probe::Probed;
use super::settings::Settings;
use super::window::FULL_FLIGHT;
use crate::model::failure::{Cause, Fault};
use crate::model::time::Micros;
use crate::telemetry::metrics;

/// Looking for expired jobs visits every job, so it happens no more often than this.
const EXPIRY_INTERVAL: Micros = Micros::from_millis(5);

/// The node that stands for the URL as a whole, and is always there.
const ROOT: NodeId = 0;

type NodeId = u64;

enum Event {
    Connected(NodeId, Result<Box<Probed>, Fault>),
    Replied(NodeId, u64, RedisResult<Vec<Value>>),
    /// The connection has closed, or leads to a server that has been replaced.
    Obsolete(NodeId),
    #[cfg(feature = "cluster")]
    Discovered(Result<super::cluster::SlotMap, Fault>),
}

struct Task {
    settings: Arc<Settings>,
    nodes: foldhash::HashMap<NodeId, Node>,
    #[cfg(feature = "cluster")]
    cluster: Option<routing::Routing>,
    /// `None` is a future that was cancelled.
    pending: FuturesUnordered<BoxFuture<'static, Option<Event>>>,
    /// The jobs whose slot is migrating, and when they try again.
    migrating: Vec<Job>,
    retry_at: Micros,
    /// Until then, jobs take [`lanes`].
    apart_until: Option<Micros>,
    /// No job's deadline is earlier than this.
    expire_at: Micros,
    /// While a server owes a reply, the task looks at the clock this often.
    tick: Micros,
    last_seen: Micros,
    /// When this process last woke from a pause that was long enough to run a timer out.
    woke_at: Micros,
    last_id: u64,
    published_outage: Option<Cause>,
}

/// Serves the inbox until it is closed and all its work is done.
pub(super) async fn run(settings: Arc<Settings>, inbox: &Inbox) {
    let mut task = Task::new(settings);
    let mut alarm = Alarm::new();
    let mut arrivals = Vec::new();
    // A turn is bounded by the queue. Tokio's budget would cut it short, and reorder its flights.
    while unconstrained(poll_fn(|cx| {
        task.poll(cx, inbox, &mut arrivals, &mut alarm)
    }))
    .await
    {
        // If this thread was starved, the replies may be waiting in the socket.
        let now = task.now();
        yield_now().await;
        unconstrained(poll_fn(|cx| Poll::Ready(task.drain_events(cx)))).await;
        task.expire(now);
    }
}

impl Task {
    fn new(settings: Arc<Settings>) -> Self {
        Self {
            nodes: [(ROOT, Node::new(None, &settings.label()))]
                .into_iter()
                .collect(),
            #[cfg(feature = "cluster")]
            cluster: (settings.stated_topology() == Some(super::Topology::Cluster))
                .then(routing::Routing::new),
            pending: FuturesUnordered::new(),
            migrating: Vec::new(),
            retry_at: Micros::ZERO,
            apart_until: None,
            expire_at: Micros::MAX,
            tick: (settings.timeout / 16).clamp(Micros::MILLISECOND, Micros::from_millis(50)),
            last_seen: settings.clock.now(),
            woke_at: Micros::ZERO,
            last_id: ROOT,
            published_outage: None,
            settings,
        }
    }

    fn is_cluster(&self) -> bool {
        #[cfg(feature = "cluster")]
        if self.cluster.is_some() {
            return true;
        }
        false
    }

    /// Reads the clock. Ticks that were missed are a time in which this process was stopped or
    /// starved, and that is never a server's silence.
    fn now(&mut self) -> Micros {
        let now = self.settings.clock.now();
        let pause = now - std::mem::replace(&mut self.last_seen, now) - self.tick - self.tick;
        if pause > self.settings.timeout / 4 {
            self.woke_at = now;
        }
        if !pause.is_zero() {
            for node in self.nodes.values_mut() {
                node.silence.excuse(pause, now);
                if pause > IDLE {
                    node.thaw();
                }
            }
        }
        now
    }

    /// One turn. `true` asks for a look at the deadlines, and `false` ends the task.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        inbox: &Inbox,
        arrivals: &mut Vec<Job>,
        alarm: &mut Alarm,
    ) -> Poll<bool> {
        // Events come first, so that a job is not written to a socket already known to be closed.
        self.drain_events(cx);
        let is_closed = inbox.take(arrivals, cx.waker());
        arrivals.drain(..).for_each(|job| self.accept(job));
        let now = self.now();
        let (has_started, mut wake_at) = self.dispatch(now);
        // Jobs that could not leave yet need not wake this thread one by one.
        let only = self.nodes.get(&ROOT).filter(|_| self.nodes.len() == 1);
        if let Some(moment) = only.and_then(|node| node.closed_until(now)) {
            inbox.wake_only_for(FULL_FLIGHT / 2);
            wake_at = wake_at.min(moment);
        }
        if has_started && self.drain_events(cx) {
            cx.waker().wake_by_ref();
        }
        if is_closed && self.migrating.is_empty() && self.nodes.values().all(Node::is_idle) {
            return Poll::Ready(false);
        }
        alarm
            .poll(cx, wake_at.min(self.expire_at), now)
            .map(|()| true)
    }

    /// Returns whether anything happened.
    fn drain_events(&mut self, cx: &mut Context<'_>) -> bool {
        let mut any = false;
        while let Poll::Ready(Some(event)) = self.pending.poll_next_unpin(cx) {
            let now = self.now();
            match event {
                Some(Event::Connected(node, result)) => self.connected(node, result, now),
                Some(Event::Replied(node, flight, reply)) => self.replied(node, flight, reply, now),
                // Servers close idle connections, which is no failure. Flights report their own.
                Some(Event::Obsolete(node)) => self.nodes.get_mut(&node).map_or((), Node::retire),
                #[cfg(feature = "cluster")]
                Some(Event::Discovered(result)) => self.discovered(result, now),
                None => continue,
            }
            any = true;
        }
        if any {
            self.publish_outage();
        }
        any
    }

    fn accept(&mut self, mut job: Job) {
        self.last_id += 1;
        job.number = self.last_id;
        self.direct(job);
    }

    /// Queues a job at the node that is to run it.
    fn direct(&mut self, job: Job) {
        self.expire_at = self.expire_at.min(job.deadline);
        #[cfg(feature = "cluster")]
        if self.is_cluster() {
            return self.route(job);
        }
        let lane = self.lane_for(&job);
        self.enqueue_at(lane, job);
    }

    fn enqueue_at(&mut self, id: NodeId, job: Job) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.enqueue(job, self.settings.queue_capacity);
        }
    }

    fn expire(&mut self, now: Micros) {
        let (timeout, connect_timeout) = (self.settings.timeout, self.settings.connect_timeout);
        for node in self.nodes.values_mut() {
            if let (Link::Connecting { progress, .. }, None) = (&node.link, node.breaker.failing())
            {
                let heard_at = &self.settings.heard_at;
                heard_at.store(heard_at.load().max(progress.stepped_at()));
            }
            node.give_up_if_silent(now, timeout);
        }
        if self.expire_at <= now {
            let nodes = self.nodes.values_mut();
            let next = nodes
                .map(|node| node.expire(now, timeout, connect_timeout))
                .min();
            self.expire_at = next.unwrap_or(Micros::MAX).max(now + EXPIRY_INTERVAL);
        }
        self.review_lanes(now);
        self.publish_outage();
    }

    /// Starts what can start. Returns whether anything did, and when to come back.
    fn dispatch(&mut self, now: Micros) -> (bool, Micros) {
        let before = self.pending.len();
        let mut wake_at = self.retry_migrating(now);
        #[cfg(feature = "cluster")]
        if let Some(moment) = self.refresh_slots(now) {
            wake_at = wake_at.min(moment);
        }
        let mut due = Vec::new();
        for (&id, node) in &mut self.nodes {
            node.drop_if_rested(now);
            match node.connect_at() {
                Some(moment) if moment <= now => due.push(id),
                Some(moment) => wake_at = wake_at.min(moment),
                None => {}
            }
            while let Some(moment) = node.send_at(now) {
                if moment > now {
                    wake_at = wake_at.min(moment);
                    break;
                }
                self.last_id += 1;
                self.pending
                    .extend(send(&self.settings, (id, node), self.last_id, now));
            }
        }
        due.into_iter().for_each(|id| self.connect(id, now));
        if self.nodes.values().any(|node| node.silence.is_running()) {
            wake_at = wake_at.min(now + self.tick);
        }
        (self.pending.len() > before, wake_at)
    }

    fn publish_outage(&mut self) {
        let root = self.nodes.get(&ROOT).filter(|_| !self.is_cluster());
        let outage = root
            .and_then(|node| node.breaker.open())
            .map(|fault| fault.cause);
        if outage != self.published_outage {
            self.published_outage = outage;
            self.settings.outage.store(outage);
        }
    }
}

impl Drop for Task {
    /// Nobody would be left to take it back.
    fn drop(&mut self) {
        self.settings.outage.store(None);
    }
}

/// Starts a flight with the jobs whose turn it is.
fn send(
    settings: &Settings,
    (id, node): (NodeId, &mut Node),
    flight: u64,
    now: Micros,
) -> Option<BoxFuture<'static, Option<Event>>> {
    let batches = node.gather(node.topology()?, now);
    let (Link::Up(open), false) = (&mut node.link, batches.is_empty()) else {
        return None;
    };
    let redis_time = Micros(now.0.saturating_add_signed(node.clock_lead));
    let pipeline = batch::pipeline(&batches, open.topology, &settings.prefix, redis_time);
    for batch in &batches {
        if let Batch::Operations(batch) = batch {
            metrics::batch(batch.jobs.iter().map(|(job, _)| job.calls as usize).sum());
        }
    }
    let records = batches.iter().map(Batch::records).sum();
    node.flights.push_back(Flight {
        id: flight,
        batches,
        departure: open.window.depart(records, now),
    });
    node.silence.start(now);

    let mut commands = open.commands.clone();
    Some(Box::pin(async move {
        let reply = commands
            .send_packed_commands(&pipeline, 0, pipeline.len())
            .await;
        Some(Event::Replied(id, flight, reply))
    }))
}
