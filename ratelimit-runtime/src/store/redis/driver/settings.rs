//! What the driver's handle and its task share.

use std::sync::Once;
use std::sync::atomic::AtomicBool;

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;

use super::{Options, topology};
use crate::model::failure::Cause;
use crate::model::key::{Budget, Subject};
use crate::model::operation::Charge;
use crate::model::quota::{Algorithm, Rule};
use crate::model::time::{Micros, SteadyClock};
use crate::store::redis::endpoint::{Layout, Servers, Topology};
use crate::store::redis::script;
use crate::store::redis::transport::Reclaim;
use crate::telemetry;

pub(super) struct Settings {
    pub servers: Servers,
    pub prefix: String,
    pub timeout: Micros,
    pub connect_timeout: Micros,
    pub queue_capacity: usize,
    pub reads_when_full: bool,
    pub clock: SteadyClock,
    pub reclaim: Reclaim,
    /// Set while the breaker of the only node is open, which spares callers the hop to the task.
    pub outage: AtomicCell<Option<Cause>>,
    /// When a server that was well last replied, or answered a step of connecting.
    pub heard_at: AtomicCell<Micros>,
    /// What the latest connection found.
    found: AtomicCell<Option<Topology>>,
    /// A subject of [`ping_charge`] for each primary of a Cluster.
    pub ping_subjects: Mutex<Vec<u32>>,
    pub eviction_warning: Once,
    /// A server that hangs up on `INFO` must not be asked on every connection.
    pub has_sent_info: AtomicBool,
}

impl Settings {
    pub fn new(servers: Servers, options: Options, clock: SteadyClock, reclaim: Reclaim) -> Self {
        Self {
            servers,
            prefix: options.prefix,
            timeout: options.timeout,
            connect_timeout: options.connect_timeout,
            queue_capacity: options.queue_capacity,
            reads_when_full: options.reads_when_full,
            reclaim,
            clock,
            outage: AtomicCell::new(None),
            heard_at: AtomicCell::new(Micros::ZERO),
            found: AtomicCell::new(None),
            ping_subjects: Mutex::new(vec![0]),
            eviction_warning: Once::new(),
            has_sent_info: AtomicBool::new(false),
        }
    }

    /// What logs and metrics call the URL as a whole.
    pub fn label(&self) -> String {
        match &self.servers.layout {
            Layout::Single(address) => address.to_string(),
            #[cfg(feature = "cluster")]
            Layout::Cluster { .. } => "cluster".to_owned(),
            #[cfg(feature = "sentinel")]
            Layout::Sentinel { service, .. } => format!("sentinel/{}", service.escape_debug()),
        }
    }

    /// What the URL says. `None` leaves it to each new connection to find out.
    pub fn stated_topology(&self) -> Option<Topology> {
        match self.servers.layout {
            Layout::Single(_) => self.servers.topology,
            #[cfg(feature = "cluster")]
            Layout::Cluster { .. } => Some(Topology::Cluster),
            #[cfg(feature = "sentinel")]
            Layout::Sentinel { .. } => Some(Topology::Single),
        }
    }

    pub fn topology(&self) -> Option<Topology> {
        self.found.load().or_else(|| self.stated_topology())
    }

    /// Logs what is behind a plain URL, unless that is no news.
    pub fn found(&self, found: Topology) {
        if self.found.swap(Some(found)) != Some(found) && self.stated_topology().is_none() {
            let (node, found) = (self.label(), topology::describe(found));
            telemetry::defer(move || tracing::info!(%node, "the Redis URL leads to {found}"));
        }
    }
}

/// A budget that exists only to be written and deleted. Its subject picks its Cluster slot.
pub(crate) fn ping_charge(subject: u32, algorithm: Algorithm) -> Charge {
    let rule = Rule {
        algorithm,
        per: Micros::SECOND,
        limit: 3,
        capacity: 3,
        slice: Micros::MILLISECOND,
        ..Rule::NONE
    };
    let subject = Subject::of(subject);
    Charge::new(Budget::new(script::PING, &subject, &rule, false), rule, 0)
}
