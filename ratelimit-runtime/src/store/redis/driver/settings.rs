//! What the driver's handle and its task share.

use parking_lot::Mutex;

use super::cluster::SlotMap;
use super::eviction::Eviction;
use crate::model::key::{Budget, Subject};
use crate::model::operation::Charge;
use crate::model::quota::{Algorithm, Rule};
use crate::model::time::{Micros, SteadyClock};
use crate::store::redis::endpoint::{Servers, Topology};
use crate::store::redis::script;
use crate::store::redis::transport::{Hooks, Known, Options};
use crate::telemetry;

pub(super) struct Settings {
    pub servers: Servers,
    pub options: Options,
    pub clock: SteadyClock,
    pub hooks: Hooks,
    pub known: Known,
    /// As it was last read. It is empty unless the URL leads to a Cluster.
    pub slots: Mutex<SlotMap>,
    pub eviction: Eviction,
}

impl Settings {
    pub fn topology(&self) -> Option<Topology> {
        self.known.topology.load()
    }

    /// Logs what is behind a plain URL, unless that is no news.
    pub fn found(&self, found: Topology) {
        if self.known.topology.swap(Some(found)) != Some(found) && self.servers.topology.is_none() {
            let node = self.servers.layout.to_string();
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
