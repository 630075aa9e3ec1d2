//! Keeps a shard that hangs behind a proxy from holding up the others.
//!
//! A proxy replies in order, so one script for that shard stops its whole connection, and nothing
//! tells which keys are where. So the control keys always have a connection of their own, a lane.
//! And for a while after any silence, so has each set of keys that may share a script.

use super::{NodeId, ROOT, Task};
use crate::model::failure::Cause;
use crate::model::time::Micros;
use crate::store::redis::driver::batch::group_of;
use crate::store::redis::driver::node::Node;
use crate::store::redis::endpoint::Topology;
use crate::store::redis::job::Job;

/// Further jobs share the root's connection. Its breaker opens if the proxy itself hangs.
const MAX_LANES: usize = 64;
const APART_FOR: Micros = Micros::from_millis(10_000);
const COMMANDS: u64 = 0;

impl Task {
    pub(super) fn lane_for(&mut self, job: &Job) -> NodeId {
        let is_apart = self.apart_until.is_some() || job.charges().is_empty();
        let topology = (self.settings.topology()).filter(|one| one.has_shards());
        let is_down = || self.nodes[&ROOT].breaker.open().is_some();
        let Some(topology) = topology.filter(|_| (is_apart || self.nodes.len() > 2) && !is_down())
        else {
            return ROOT;
        };
        let lane = Some(group_of(job, topology, &mut String::new()).unwrap_or(COMMANDS));
        // Jobs on the same keys keep their order.
        if let Some((&id, _)) = self.nodes.iter().find(|(_, node)| node.lane == lane) {
            return id;
        }
        if !is_apart {
            return ROOT;
        }
        let is_free = |node: &Node| node.lane > Some(COMMANDS) && node.is_idle();
        let id = match self.nodes.iter().find(|(_, node)| is_free(node)) {
            Some((&id, _)) => id,
            None if self.nodes.len() > MAX_LANES && lane != Some(COMMANDS) => return ROOT,
            None => {
                self.last_id += 1;
                self.last_id
            }
        };
        let new = || Node::new(None, &self.settings.servers.layout.to_string());
        self.nodes.entry(id).or_insert_with(new).lane = lane;
        id
    }

    /// Keeps jobs apart after a silence behind a proxy, and stops once there has been none for long.
    pub(super) fn review_lanes(&mut self, now: Micros) {
        let mut has_hung = false;
        for node in self.nodes.values_mut() {
            has_hung |= std::mem::take(&mut node.has_hung);
        }
        let is_sharded = self.settings.topology().is_some_and(Topology::has_shards);
        let Some(root) = self.nodes.get_mut(&ROOT) else {
            return;
        };
        if has_hung && is_sharded {
            self.apart_until = Some(now + APART_FOR);
            root.record_shard_failure(&Cause::Timeout.into(), now);
            root.queue.drain().for_each(|job| self.direct(job));
        } else if self.apart_until.take_if(|until| *until <= now).is_some() {
            // Its probe may have been cut short.
            root.retire();
        }
        if self.apart_until.is_none() {
            (self.nodes).retain(|_, node| node.lane <= Some(COMMANDS) || !node.is_idle());
        }
    }
}
