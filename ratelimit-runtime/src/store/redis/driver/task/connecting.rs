//! Opens a node's connection, and acts on what its probe has found.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable};

use super::{Event, NodeId, ROOT, Task};
use crate::model::failure::{Cause, Fault};
use crate::model::time::Micros;
use crate::store::redis::driver::connect::Connection;
use crate::store::redis::driver::node::{Link, Open, Running};
use crate::store::redis::driver::probe::{Probed, Progress, Target, probe};
use crate::store::redis::driver::settings::Settings;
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
        let (address, progress) = (node.address.clone(), Progress::default());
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
            progress: progress.clone(),
        };
        let settings = Arc::clone(&self.settings);
        let attempt = async move {
            let connection = open(&settings, address).await?;
            probe(connection, &settings, &target).await.map(Box::new)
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
        let link = result.and_then(|probed| self.link(id, *probed));
        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        match link {
            Ok(link) => {
                node.conclude_attempt(link, now);
                // A failure that the probe cannot see must still be able to open the breaker.
                if node.breaker.open().is_some() {
                    node.record_success();
                }
            }
            // These have timers of their own, which ran on while this process stood still.
            Err(fault)
                if matches!(fault.cause, Cause::Credentials | Cause::Handshake)
                    && node.is_connecting_since_before(self.woke_at) =>
            {
                node.disconnect(&fault);
            }
            Err(fault) => {
                node.disconnect(&fault);
                node.fail_queue(&fault);
                node.record_failure(&fault, now);
            }
        }
    }

    fn link(&mut self, id: NodeId, probed: Probed) -> Result<Link, Fault> {
        let Probed {
            connection,
            topology,
            round_trip,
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
            window: Window::new(round_trip, self.settings.timeout),
            is_retiring: false,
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
            let sentinels = crate::store::redis::driver::sentinel::Sentinels {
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
