//! The driver's event loop. Nothing in it waits: all I/O is in futures that end in an [`Event`].

mod alarm;
mod connecting;
mod lanes;
mod replies;
mod routing;

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, thread};

use foldhash::HashMap;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::{RedisResult, Value};
use tokio::task::{unconstrained, yield_now};

use self::alarm::Alarm;
use self::connecting::Connected;
use self::routing::Routing;
use super::cluster::SlotMap;
use super::inbox::Inbox;
use super::node::{IDLE, Node};
use super::settings::Settings;
use super::window::FULL_FLIGHT;
use crate::model::failure::Fault;
use crate::model::thread::with_runtime;
use crate::model::time::Micros;
use crate::store::redis::endpoint::Topology;
use crate::store::redis::job::Job;
use crate::telemetry::defer;

/// Keeps a task that panics at once from spinning.
const REST: Duration = Duration::from_millis(10);

/// Looking for expired jobs visits every job, so it happens no more often than this.
const EXPIRY_INTERVAL: Micros = Micros::from_millis(5);

/// The node that stands for the URL as a whole, and is always there.
const ROOT: NodeId = 0;

/// Lanes are numbered, and a node of a Cluster goes by the hash of its address.
type NodeId = u64;

enum Event {
    Connected(NodeId, Box<Connected>),
    Replied(NodeId, u64, RedisResult<Vec<Value>>),
    /// The connection has closed, or leads to a server that has been replaced.
    Obsolete(NodeId),
    Discovered(Result<SlotMap, Fault>),
}

struct Task {
    settings: Arc<Settings>,
    nodes: HashMap<NodeId, Node>,
    is_cluster: bool,
    routing: Routing,
    /// `None` is a future that was cancelled.
    pending: FuturesUnordered<BoxFuture<'static, Option<Event>>>,
    alarm: Alarm,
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
}

/// Starts the task on a thread of its own, which starts it again after a panic.
pub(super) fn start(settings: &Arc<Settings>) -> io::Result<Arc<Inbox>> {
    let inbox = Arc::new(Inbox::new(settings.options.queue_capacity));
    let (settings, served) = (Arc::clone(settings), Arc::clone(&inbox));
    with_runtime("ratelimit-driver", move |runtime| {
        let serve = || runtime.block_on(run(Arc::clone(&settings), &served));
        while catch_unwind(AssertUnwindSafe(serve)).is_err() {
            defer(|| tracing::error!("the Redis driver panicked, and starts again"));
            thread::sleep(REST);
        }
    })?;
    Ok(inbox)
}

/// Serves the inbox until it is closed and all its work is done.
async fn run(settings: Arc<Settings>, inbox: &Inbox) {
    let (mut task, mut arrivals) = (Task::new(settings), Vec::new());
    // A turn is bounded by the queue. Tokio's budget would cut it short, and reorder its flights.
    while unconstrained(poll_fn(|cx| task.poll(cx, inbox, &mut arrivals))).await {
        // If this thread was starved, the replies may be waiting in the socket.
        let now = task.now();
        yield_now().await;
        unconstrained(poll_fn(|cx| Poll::Ready(task.drain_events(cx)))).await;
        task.expire(now);
    }
}

impl Task {
    fn new(settings: Arc<Settings>) -> Self {
        let root = Node::new(None, &settings.servers.layout.to_string());
        Self {
            nodes: HashMap::from_iter([(ROOT, root)]),
            is_cluster: settings.servers.topology == Some(Topology::Cluster),
            routing: Routing::default(),
            pending: FuturesUnordered::new(),
            alarm: Alarm::new(),
            migrating: Vec::new(),
            retry_at: Micros::ZERO,
            apart_until: None,
            expire_at: Micros::MAX,
            tick: (settings.options.timeout / 16)
                .clamp(Micros::MILLISECOND, Micros::from_millis(50)),
            last_seen: settings.clock.now(),
            woke_at: Micros::ZERO,
            last_id: ROOT,
            settings,
        }
    }

    /// Reads the clock. Ticks that were missed are a time in which this process was stopped or
    /// starved, and that is never a server's silence.
    fn now(&mut self) -> Micros {
        let now = self.settings.clock.now();
        let pause = now - std::mem::replace(&mut self.last_seen, now) - self.tick - self.tick;
        if pause > self.settings.options.timeout / 4 {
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
    fn poll(&mut self, cx: &mut Context<'_>, inbox: &Inbox, arrivals: &mut Vec<Job>) -> Poll<bool> {
        // Events come first, so that a job is not written to a socket already known to be closed.
        self.drain_events(cx);
        let is_closed = inbox.take(arrivals, cx.waker());
        for mut job in arrivals.drain(..) {
            self.last_id += 1;
            job.number = self.last_id;
            self.direct(job);
        }
        let now = self.now();
        let (has_started, mut wake_at) = self.dispatch(now);
        // Jobs that could not leave yet need not wake this thread one by one.
        let moment = self.nodes[&ROOT].closed_until(now);
        if now < moment && self.nodes.len() == 1 {
            inbox.wake_only_for(FULL_FLIGHT / 2);
            wake_at = wake_at.min(moment);
        }
        if has_started && self.drain_events(cx) {
            cx.waker().wake_by_ref();
        }
        if is_closed && self.migrating.is_empty() && self.nodes.values().all(Node::is_idle) {
            return Poll::Ready(false);
        }
        self.alarm
            .poll(cx, wake_at.min(self.expire_at), now)
            .map(|()| true)
    }

    /// Returns whether anything happened.
    fn drain_events(&mut self, cx: &mut Context<'_>) -> bool {
        let mut any = false;
        while let Poll::Ready(Some(event)) = self.pending.poll_next_unpin(cx) {
            let now = self.now();
            match event {
                Some(Event::Connected(node, result)) => self.connected(node, *result, now),
                Some(Event::Replied(node, flight, reply)) => self.replied(node, flight, reply, now),
                // Servers close idle connections, which is no failure. Flights report their own.
                Some(Event::Obsolete(node)) => self.nodes.get_mut(&node).map_or((), Node::retire),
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

    /// Queues a job at the node that is to run it.
    fn direct(&mut self, job: Job) {
        self.expire_at = self.expire_at.min(job.deadline);
        if self.is_cluster {
            return self.route(job);
        }
        let lane = self.lane_for(&job);
        self.enqueue_at(lane, job);
    }

    fn enqueue_at(&mut self, id: NodeId, job: Job) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.enqueue(job, self.settings.options.queue_capacity);
        }
    }

    fn expire(&mut self, now: Micros) {
        let (timeout, connect_timeout) = (
            self.settings.options.timeout,
            self.settings.options.connect_timeout,
        );
        for node in self.nodes.values_mut() {
            if let (Some(progress), None) = (node.link.progress(), node.breaker.failing()) {
                let heard_at = &self.settings.known.heard_at;
                heard_at.store(heard_at.load().max(progress.stepped_at));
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
        if self.is_cluster {
            wake_at = wake_at.min(self.refresh_slots(now));
        }
        let mut due = Vec::new();
        for (&id, node) in &mut self.nodes {
            node.drop_if_rested(now);
            while node.send_at(now) <= now {
                self.last_id += 1;
                let flight = self.last_id;
                if let Some(reply) = node.depart(flight, &self.settings.options.prefix, now) {
                    let event = reply.map(move |reply| Some(Event::Replied(id, flight, reply)));
                    self.pending.push(event.boxed());
                }
            }
            match node.connect_at().min(node.send_at(now)) {
                moment if moment <= now => due.push(id),
                moment => wake_at = wake_at.min(moment),
            }
        }
        due.into_iter().for_each(|id| self.connect(id, now));
        if self.nodes.values().any(|node| node.silence.is_running()) {
            wake_at = wake_at.min(now + self.tick);
        }
        (self.pending.len() > before, wake_at)
    }

    fn publish_outage(&mut self) {
        let root = &self.nodes[&ROOT];
        let fault = root.breaker.open().filter(|_| !self.is_cluster);
        let (outage, known) = (fault.map(|fault| fault.cause), &self.settings.known.outage);
        // Every call reads it, and a write would take it out of their caches.
        if outage != known.load() {
            known.store(outage);
        }
    }
}

impl Drop for Task {
    /// Nobody would be left to take it back.
    fn drop(&mut self) {
        self.settings.known.outage.store(None);
    }
}
