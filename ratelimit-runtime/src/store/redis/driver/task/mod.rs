//! The driver's event loop. Nothing in it waits: all I/O is in futures that end in an [`Event`].

mod alarm;
mod replies;
#[cfg(feature = "cluster")]
mod routing;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::{RedisResult, Value};

use self::alarm::Alarm;
use super::Lane;
use super::batch;
use super::connect::Connection;
use super::inbox::Inbox;
use super::job::Job;
use super::node::{Flight, Link, Node, Running};
use super::settings::Settings;
use crate::model::failure::{Cause, Fault};
use crate::model::time::Micros;
use crate::store::redis::endpoint::{Address, Layout};
use crate::store::redis::script::Source;
use crate::telemetry::metrics;

/// Looking for expired jobs visits every job, so it happens no more often than this.
const EXPIRY_INTERVAL: Micros = Micros::from_millis(5);

/// The node that stands for the URL as a whole, and is always there.
const ROOT: NodeId = 0;

type NodeId = u64;

enum Event {
    Connected(NodeId, Result<Connection, Fault>),
    Replied(NodeId, u64, RedisResult<Vec<Value>>),
    /// The connection has closed, or leads to a server that has been replaced.
    Obsolete(NodeId),
    #[cfg(feature = "cluster")]
    Discovered(Result<super::cluster::SlotMap, Fault>),
}

struct Task {
    settings: Arc<Settings>,
    lane: Lane,
    nodes: foldhash::HashMap<NodeId, Node>,
    #[cfg(feature = "cluster")]
    cluster: Option<routing::Routing>,
    /// `None` is a future that was cancelled.
    pending: FuturesUnordered<BoxFuture<'static, Option<Event>>>,
    /// No job's deadline is earlier than this.
    expire_at: Micros,
    last_id: u64,
    published_outage: Option<Cause>,
}

/// Closes the inbox when the task is dropped, as it is when its runtime shuts down.
struct Serving(Arc<Inbox>);

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.close();
        self.0.take(&mut Vec::new(), std::task::Waker::noop());
    }
}

pub(super) fn run(
    settings: Arc<Settings>,
    lane: Lane,
    inbox: Arc<Inbox>,
) -> impl Future<Output = ()> {
    serve(settings, lane, Serving(inbox))
}

async fn serve(settings: Arc<Settings>, lane: Lane, inbox: Serving) {
    let mut task = Task::new(settings, lane);
    let mut alarm = Alarm::new();
    let mut arrivals = Vec::new();
    // Each turn may yield. `true` asks for a look at the deadlines, and `false` ends the task.
    while poll_fn(|cx| task.poll(cx, &inbox.0, &mut arrivals, &mut alarm)).await {
        // If this thread was starved, the replies may be waiting in the socket.
        let now = task.settings.clock.now();
        tokio::task::yield_now().await;
        poll_fn(|cx| {
            task.drain_events(cx);
            Poll::Ready(())
        })
        .await;
        task.expire(now);
    }
}

impl Task {
    fn new(settings: Arc<Settings>, lane: Lane) -> Self {
        let label = match &settings.servers.layout {
            Layout::Single(address) => address.to_string(),
            #[cfg(feature = "cluster")]
            Layout::Cluster { .. } => "cluster".to_owned(),
            #[cfg(feature = "sentinel")]
            Layout::Sentinel { service, .. } => format!("sentinel/{}", service.escape_debug()),
        };
        Self {
            nodes: [(ROOT, Node::new(None, label))].into_iter().collect(),
            #[cfg(feature = "cluster")]
            cluster: settings.is_cluster().then(routing::Routing::new),
            pending: FuturesUnordered::new(),
            expire_at: Micros::MAX,
            last_id: ROOT,
            published_outage: None,
            settings,
            lane,
        }
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        inbox: &Inbox,
        arrivals: &mut Vec<Job>,
        alarm: &mut Alarm,
    ) -> Poll<bool> {
        // Events come first, so that a job is not written to a socket already known to be closed.
        self.drain_events(cx);
        let closed = inbox.take(arrivals, cx.waker());
        arrivals.drain(..).for_each(|job| self.accept(job));
        let now = self.settings.clock.now();
        let wake_at = loop {
            let (started, wake_at) = self.dispatch(now);
            if !started || !self.drain_events(cx) {
                break wake_at;
            }
        };
        if closed && self.nodes.values().all(Node::is_idle) {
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
            let now = self.settings.clock.now();
            match event {
                Some(Event::Connected(node, result)) => self.connected(node, result, now),
                Some(Event::Replied(node, flight, reply)) => self.replied(node, flight, reply, now),
                Some(Event::Obsolete(node)) => self.retire(node),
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

    fn accept(&mut self, job: Job) {
        self.expire_at = self.expire_at.min(job.deadline);
        #[cfg(feature = "cluster")]
        if self.cluster.is_some() {
            return self.route(job);
        }
        if let Some(node) = self.nodes.get_mut(&ROOT) {
            node.enqueue(job, self.settings.queue_capacity);
        }
    }

    fn expire(&mut self, now: Micros) {
        if self.expire_at <= now {
            let timeout = self.settings.timeout;
            let next = self
                .nodes
                .values_mut()
                .map(|node| node.expire(now, timeout))
                .min();
            self.expire_at = next.unwrap_or(Micros::MAX).max(now + EXPIRY_INTERVAL);
            self.publish_outage();
        }
    }

    /// Starts what can start. Returns whether anything did, and when something next could.
    fn dispatch(&mut self, now: Micros) -> (bool, Micros) {
        let before = self.pending.len();
        let mut wake_at = Micros::MAX;
        #[cfg(feature = "cluster")]
        if let Some(moment) = self.refresh_slots(now) {
            wake_at = moment;
        }
        let mut due = Vec::new();
        for (&id, node) in &mut self.nodes {
            match node.connect_at() {
                Some(moment) if moment <= now => due.push(id),
                Some(moment) => wake_at = wake_at.min(moment),
                None => {}
            }
            while node.can_send() {
                self.last_id += 1;
                self.pending
                    .extend(send(&self.settings, (id, node), self.last_id, now));
            }
        }
        due.into_iter().for_each(|id| self.connect(id, now));
        (self.pending.len() > before, wake_at)
    }

    fn connect(&mut self, id: NodeId, now: Micros) {
        #[cfg(feature = "cluster")]
        if id == ROOT && self.cluster.is_some() {
            return self.discover(now);
        }
        let address = self.nodes.get(&id).and_then(|node| node.address.clone());
        #[cfg(feature = "cluster")]
        let subject = self.ping_subject(address.as_ref());
        #[cfg(not(feature = "cluster"))]
        let subject = 0;
        let settings = Arc::clone(&self.settings);
        let attempt = async move {
            open(&settings, address)
                .await?
                .probe(&settings, subject)
                .await
        };
        self.start_attempt(id, now, attempt, move |result| Event::Connected(id, result));
    }

    fn start_attempt<T>(
        &mut self,
        id: NodeId,
        now: Micros,
        attempt: impl Future<Output = Result<T, Fault>> + Send + 'static,
        event: impl FnOnce(Result<T, Fault>) -> Event + Send + 'static,
    ) {
        let attempt = tokio::time::timeout(self.settings.connect_timeout().duration(), attempt);
        let running =
            self.watch(attempt.map(|result| event(result.unwrap_or(Err(Cause::Timeout.into())))));
        if let Some(node) = self.nodes.get_mut(&id) {
            (node.link, node.silent_since) = (Link::Connecting { _attempt: running }, Some(now));
        }
    }

    fn watch(&self, future: impl Future<Output = Event> + Send + 'static) -> Running {
        let (handle, registration) = AbortHandle::new_pair();
        self.pending.push(Box::pin(
            Abortable::new(future, registration).map(Result::ok),
        ));
        Running(handle)
    }

    fn connected(&mut self, id: NodeId, result: Result<Connection, Fault>, now: Micros) {
        let result = result.map(|connection| Link::Up {
            commands: connection.commands,
            has_script: true,
            retiring: false,
            _io: self.watch(connection.io.map(move |()| Event::Obsolete(id))),
            _watch: connection
                .superseded
                .map(|moved| self.watch(moved.map(move |()| Event::Obsolete(id)))),
        });
        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        match result {
            Ok(link) => {
                (node.link, node.silent_since) = (link, None);
                // A failure that the probe cannot see must still be able to open the breaker.
                if node.breaker.open().is_some() {
                    node.record_success();
                }
            }
            Err(fault) => {
                node.disconnect(&fault);
                node.fail_queue(&fault);
                node.record_failure(&fault, now);
            }
        }
    }

    /// Servers close idle connections, which is no failure. Flights report their own errors.
    fn retire(&mut self, id: NodeId) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.retire();
        }
    }

    fn publish_outage(&mut self) {
        let root = self
            .nodes
            .get(&ROOT)
            .filter(|_| !self.settings.is_cluster());
        let outage = root
            .and_then(|node| node.breaker.open())
            .map(|fault| fault.cause);
        if outage != self.published_outage {
            self.published_outage = outage;
            self.settings.outage(self.lane).store(outage);
        }
    }
}

impl Drop for Task {
    /// Nobody would be left to take it back.
    fn drop(&mut self) {
        self.settings.outage(self.lane).store(None);
    }
}

async fn open(settings: &Arc<Settings>, node: Option<Address>) -> Result<Connection, Fault> {
    let login = &settings.servers.login;
    match (node.as_ref(), &settings.servers.layout) {
        (Some(address), _) | (None, Layout::Single(address)) => {
            Connection::open(settings, address, login).await
        }
        #[cfg(feature = "sentinel")]
        (
            None,
            Layout::Sentinel {
                sentinels,
                service,
                login,
            },
        ) => {
            let sentinels = super::sentinel::Sentinels {
                settings: Arc::clone(settings),
                addresses: sentinels.clone(),
                service: service.clone(),
                login: login.clone(),
            };
            sentinels.connect().await
        }
        #[cfg(feature = "cluster")]
        (None, Layout::Cluster { .. }) => Err(Cause::NoPrimary.into()),
    }
}

/// Starts a round trip with the jobs at the front of the node's queue.
fn send(
    settings: &Settings,
    (id, node): (NodeId, &mut Node),
    flight: u64,
    now: Micros,
) -> Option<BoxFuture<'static, Option<Event>>> {
    let batches = node.gather(settings.is_cluster(), now);
    let Link::Up {
        commands,
        has_script,
        ..
    } = &mut node.link
    else {
        return None;
    };
    if batches.is_empty() {
        return None;
    }
    let source = if std::mem::replace(has_script, true) {
        Source::Cached
    } else {
        Source::FULL
    };
    let pipeline = batch::pipeline(&batches, source, &settings.prefix);
    batches
        .iter()
        .for_each(|batch| metrics::batch(batch.jobs.len()));
    node.flights.push_back(Flight {
        id: flight,
        batches,
        sent: now,
    });
    node.silent_since.get_or_insert(now);

    let mut commands = commands.clone();
    Some(Box::pin(async move {
        let reply = commands
            .send_packed_commands(&pipeline, 0, pipeline.len())
            .await;
        Some(Event::Replied(id, flight, reply))
    }))
}
