//! Opens a node's connection, and acts on what its probe has found.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable, select};
use tokio::time::{sleep, timeout};

use super::{Event, NodeId, ROOT, Task};
use crate::model::failure::{Cause, Fault};
use crate::model::time::Micros;
use crate::store::redis::driver::connect::{Connection, Progress};
use crate::store::redis::driver::node::{Link, Open, Running};
use crate::store::redis::driver::probe::{Probed, Target, probe};
use crate::store::redis::driver::settings::Settings;
use crate::store::redis::driver::topology::is_one_endpoint_of_many;
use crate::store::redis::driver::window::Window;
use crate::store::redis::endpoint::{Address, Layout, Topology};

impl Task {
    pub(super) fn connect(&mut self, id: NodeId, now: Micros) {
        #[cfg(feature = "cluster")]
        if id == ROOT && self.is_cluster() {
            return self.discover(now);
        }
        let Some(node) = self.nodes.get(&id) else {
            return;
        };
        let (address, progress) = (node.address.clone(), Progress::new(self.settings.clock));
        let target = Target {
            label: Arc::clone(&node.label),
            topology: match address {
                Some(_) => Some(Topology::Cluster),
                None => self.settings.stated_topology(),
            },
            #[cfg(feature = "cluster")]
            subject: self.ping_subject(address.as_ref()),
            #[cfg(not(feature = "cluster"))]
            subject: 0,
        };
        let (settings, steps) = (Arc::clone(&self.settings), progress.clone());
        let is_lane = node.lane.is_some();
        let attempt = async move {
            let connection = open(&settings, address, &steps).await?;
            if is_lane {
                return Ok(Box::new(Probed::unexamined(connection, &settings)));
            }
            let probed = pin!(probe(connection, &settings, &target));
            if id != ROOT {
                return probed.await.map(Box::new);
            }
            let (probed, _) = select(probed, pin!(bypass(&settings, &steps)))
                .await
                .factor_first();
            probed.map(Box::new)
        };
        let attempt = attempt.map(move |result| Event::Connected(id, result));
        self.start_attempt(id, now, progress, attempt);
    }

    /// The node gives the attempt up if the server is silent for too long.
    pub(super) fn start_attempt(
        &mut self,
        id: NodeId,
        now: Micros,
        progress: Progress,
        attempt: impl Future<Output = Event> + Send + 'static,
    ) {
        let _attempt = self.watch(attempt);
        if let Some(node) = self.nodes.get_mut(&id) {
            node.link = Link::Connecting {
                since: now,
                progress,
                _attempt,
            };
            node.silence.start(now);
        }
    }

    fn watch(&self, future: impl Future<Output = Event> + Send + 'static) -> Running {
        let (handle, registration) = AbortHandle::new_pair();
        self.pending.push(Box::pin(
            Abortable::new(future, registration).map(Result::ok),
        ));
        Running(handle)
    }

    pub(super) fn connected(
        &mut self,
        id: NodeId,
        result: Result<Box<Probed>, Fault>,
        now: Micros,
    ) {
        let was_bypassed = id == ROOT && result.as_ref().is_ok_and(|probed| !probed.is_examined);
        let link = result.and_then(|probed| self.link(id, *probed, now));
        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        match link {
            Ok(link) => {
                node.conclude_attempt(link, now, self.settings.timeout);
                // A failure that the probe cannot see must still be able to open the breaker.
                if node.breaker.open().is_some() {
                    node.record_success();
                }
                self.settings.heard_at.store(now);
                node.has_hung |= was_bypassed;
                self.review_lanes(now);
            }
            // The callback has a timer of its own, which ran on while this process stood still.
            Err(fault)
                if fault.cause == Cause::Credentials
                    && node.is_connecting_since_before(self.woke_at) =>
            {
                node.disconnect(&fault);
            }
            Err(fault) => {
                node.disconnect(&fault);
                node.fail_queue(&fault);
                node.record_failure(&fault, now);
                // The proxy itself is failing, which is for the root's breaker to handle.
                self.apart_until = None;
            }
        }
    }

    fn link(&mut self, id: NodeId, probed: Probed, now: Micros) -> Result<Link, Fault> {
        let Probed {
            connection,
            topology,
            round_trip,
            ..
        } = probed;
        if id == ROOT {
            if topology == Topology::Cluster {
                return self.become_cluster();
            }
            self.settings.found(topology);
        }
        Ok(Link::Up(Box::new(Open {
            commands: connection.commands,
            topology,
            window: Window::new(round_trip, self.settings.timeout, now),
            is_retiring: false,
            is_stale: false,
            _io: self.watch(connection.io.map(move |()| Event::Obsolete(id))),
            _watch: connection
                .superseded
                .map(|moved| self.watch(moved.map(move |()| Event::Obsolete(id)))),
        })))
    }

    /// The root keeps its jobs, and its next attempt is for the slot map.
    #[cfg(feature = "cluster")]
    fn become_cluster(&mut self) -> Result<Link, Fault> {
        self.cluster = Some(super::routing::Routing::new());
        Ok(Link::Down)
    }

    #[cfg(not(feature = "cluster"))]
    fn become_cluster(&mut self) -> Result<Link, Fault> {
        Err(Cause::Unexpected.because(
            "the server is part of a Cluster: enable the `cluster` feature of `ratelimit-runtime`",
        ))
    }
}

/// Ends only if a probe hangs while a second connection is answered at once. A proxy answers `PING`
/// itself, so this is one with a shard that hangs. It ends before the calls that wait give up.
async fn bypass(settings: &Arc<Settings>, probe: &Progress) -> Result<Probed, Fault> {
    let eighth = settings.timeout.duration() / 8;
    while settings.topology().is_none_or(is_one_endpoint_of_many) {
        let last_step = probe.stepped_at();
        sleep((last_step + (6 * eighth).into() - settings.clock.now()).duration()).await;
        if probe.stepped_at() != last_step {
            continue;
        }
        let ping = async {
            let mut second = open(settings, None, &Progress::new(settings.clock))
                .await
                .ok()?;
            second.query(&redis::cmd("PING")).await.ok().map(|_| second)
        };
        let Ok(Some(second)) = timeout(eighth, ping).await else {
            break;
        };
        // A single server that was only stalled answers both at about the same time.
        sleep(eighth / 2).await;
        if probe.stepped_at() == last_step {
            return Ok(Probed::unexamined(second, settings));
        }
    }
    pending().await
}

async fn open(
    settings: &Arc<Settings>,
    node: Option<Address>,
    progress: &Progress,
) -> Result<Connection, Fault> {
    match (node.as_ref(), &settings.servers.layout) {
        (Some(address), _) | (None, Layout::Single(address)) => {
            Connection::open(settings, address, progress).await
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
            let sentinels = crate::store::redis::driver::sentinel::Sentinels {
                settings: Arc::clone(settings),
                addresses: sentinels.clone(),
                service: service.clone(),
                login: login.clone(),
                progress: progress.clone(),
            };
            sentinels.connect().await
        }
        #[cfg(feature = "cluster")]
        (None, Layout::Cluster { .. }) => Err(Cause::NoPrimary.into()),
    }
}
