//! Opens a node's connection, and acts on what its probe has found.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{abortable, select};
use tokio::time::{sleep, timeout};

use super::{Event, NodeId, ROOT, Task};
use crate::model::failure::{Cause, Fault};
use crate::model::time::Micros;
use crate::store::redis::driver::connect::{Attempt, Connection};
use crate::store::redis::driver::node::{Link, Open, Running};
use crate::store::redis::driver::probe::Probe;
use crate::store::redis::driver::window::Window;
use crate::store::redis::endpoint::Topology;

/// A new connection, and what is behind it.
pub(super) type Connected = Result<(Connection, Topology), Fault>;

impl Task {
    pub(super) fn connect(&mut self, id: NodeId, now: Micros) {
        if id == ROOT && self.is_cluster {
            return self.discover(now);
        }
        let node = &self.nodes[&id];
        let (address, is_lane) = (node.address.clone(), node.lane.is_some());
        let mut probe = Probe {
            settings: Arc::clone(&self.settings),
            label: Arc::clone(&node.label),
            topology: self.settings.servers.topology,
            subject: 0,
        };
        if let Some(address) = &address {
            probe.topology = Some(Topology::Cluster);
            probe.subject = self.routing.slots.ping_subject(address);
        }
        let connect = async move |attempt: Attempt| {
            let mut connection = match &address {
                Some(address) => attempt.open(address).await?,
                None => attempt.open_url().await?,
            };
            if is_lane {
                return unprobed(connection, &attempt);
            }
            let probed = pin!(async move {
                let topology = probe.run(&mut connection).await?;
                Ok((connection, topology))
            });
            match id {
                ROOT => {
                    select(probed, pin!(bypass(&attempt)))
                        .await
                        .factor_first()
                        .0
                }
                _ => probed.await,
            }
        };
        self.start_attempt(id, now, |attempt| {
            connect(attempt).map(move |result| Event::Connected(id, result.into()))
        });
    }

    /// The node gives the attempt up if the server is silent for too long.
    pub(super) fn start_attempt<F: Future<Output = Event> + Send + 'static>(
        &mut self,
        id: NodeId,
        now: Micros,
        run: impl FnOnce(Attempt) -> F,
    ) {
        let attempt = Attempt::new(&self.settings);
        let link = Link::Connecting {
            since: now,
            progress: Arc::clone(&attempt.progress),
            _attempt: self.watch(run(attempt)),
        };
        if let Some(node) = self.nodes.get_mut(&id) {
            node.link = link;
            node.silence.start(now);
        }
    }

    fn watch(&self, future: impl Future<Output = Event> + Send + 'static) -> Running {
        let (future, handle) = abortable(future);
        self.pending.push(future.map(Result::ok).boxed());
        Running(handle)
    }

    pub(super) fn connected(&mut self, id: NodeId, result: Connected, now: Micros) {
        let was_bypassed =
            id == ROOT && matches!(&result, Ok((one, _)) if one.round_trip.is_none());
        let link =
            result.and_then(|(connection, topology)| self.link(id, connection, topology, now));
        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        match link {
            Ok(link) => {
                node.conclude_attempt(link, now, self.settings.options.timeout);
                // A failure that the probe cannot see must still be able to open the breaker.
                if node.breaker.open().is_some() {
                    if id == ROOT {
                        // Calls must reach Redis by the time the log says that they do.
                        self.settings.known.outage.store(None);
                    }
                    node.record_success();
                }
                self.settings.known.heard_at.store(now);
                (self.settings.hooks.connected)(now);
                node.has_hung |= was_bypassed;
                self.review_lanes(now);
            }
            // The callback has a timer of its own, which ran on while this process stood still.
            Err(fault)
                if fault.cause == Cause::Credentials
                    && matches!(node.link, Link::Connecting { since, .. } if since < self.woke_at) =>
            {
                node.disconnect(&fault);
            }
            Err(fault) => {
                node.fail_attempt(&fault, now);
                // The proxy itself is failing, which is for the root's breaker to handle.
                self.apart_until = None;
            }
        }
    }

    fn link(
        &mut self,
        id: NodeId,
        connection: Connection,
        topology: Topology,
        now: Micros,
    ) -> Result<Link, Fault> {
        if id == ROOT && topology == Topology::Cluster {
            if !cfg!(feature = "cluster") {
                return Err(Cause::Unexpected.because(
                    "the server is part of a Cluster: enable the `cluster` feature of `ratelimit-runtime`",
                ));
            }
            // The root keeps its jobs, and its next attempt is for the slot map.
            self.is_cluster = true;
            return Ok(Link::Down);
        }
        if id == ROOT {
            self.settings.found(topology);
        }
        let round_trip = connection.round_trip.unwrap_or(Micros::MILLISECOND);
        let obsolete = move |()| Event::Obsolete(id);
        Ok(Link::Up(Box::new(Open {
            commands: connection.commands,
            topology,
            window: Window::new(round_trip, self.settings.options.timeout, now),
            is_retiring: false,
            is_stale: false,
            _io: self.watch(connection.io.map(obsolete)),
            _watch: self.watch(connection.superseded.map(obsolete)),
        })))
    }
}

/// For a connection to a proxy. Keeping each key apart is exact behind any.
fn unprobed(connection: Connection, attempt: &Attempt) -> Connected {
    Ok((
        connection,
        attempt.settings.topology().unwrap_or(Topology::Keys),
    ))
}

/// Ends only if a probe hangs while a second connection is answered at once. A proxy answers `PING`
/// itself, so this is one with a shard that hangs. It ends before the calls that wait give up.
async fn bypass(probe: &Attempt) -> Connected {
    let (settings, stepped_at) = (&probe.settings, || probe.progress.lock().stepped_at);
    let eighth = settings.options.timeout.duration() / 8;
    while settings.topology().is_none_or(Topology::has_shards) {
        let last_step = stepped_at();
        sleep((last_step + (6 * eighth).into() - settings.clock.now()).duration()).await;
        if stepped_at() != last_step {
            continue;
        }
        let ping = async {
            let mut second = Attempt::new(settings).open_url().await?;
            second.query(&redis::cmd("PING")).await.map(|_| second)
        };
        let Ok(Ok(second)) = timeout(eighth, ping).await else {
            break;
        };
        // A single server that was only stalled answers both at about the same time.
        sleep(eighth / 2).await;
        if stepped_at() == last_step {
            return unprobed(second, probe);
        }
    }
    pending().await
}
