//! The task's work on a Cluster: sending each job to its slot's owner, and following changes.
//!
//! The root node holds the jobs whose owner is not known yet. Its "connection" is a request for
//! the slot map, so it shares the deadlines and the breaker of any other node.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::{Event, NodeId, ROOT, Task};
use crate::model::failure::{Cause, Fault};
use crate::model::time::Micros;
use crate::store::redis::driver::cluster::{self, SlotMap};
use crate::store::redis::driver::fault::says;
use crate::store::redis::driver::node::{Link, Node};
use crate::store::redis::driver::rejection::Redirection;
use crate::store::redis::endpoint::{Address, Layout, Topology};
use crate::store::redis::job::{Job, Route};
use crate::telemetry::defer;

/// How often the slot map is read while a node is failing or slots are moving.
const REFRESH_INTERVAL: Micros = Micros::from_millis(250);

#[derive(Default)]
pub(super) struct Routing {
    pub slots: SlotMap,
    /// A node has said that the map is out of date.
    stale: bool,
    refreshed_at: Micros,
    scratch: String,
}

impl Routing {
    fn no_owner(&mut self) -> Fault {
        self.stale = true;
        Cause::NoPrimary.because("the slot has no owner, or its owner announces no address")
    }
}

fn id_of(address: &Address) -> NodeId {
    FixedState::default().hash_one(address)
}

/// Adds the node, if it is new.
fn node_at(nodes: &mut HashMap<NodeId, Node>, address: &Address) -> NodeId {
    let id = id_of(address);
    if !nodes.contains_key(&id) {
        let mut node = Node::new(Some(address.clone()), &address.to_string());
        node.silence = nodes[&ROOT].silence.of_neighbour();
        nodes.insert(id, node);
    }
    id
}

impl Task {
    pub(super) fn route(&mut self, mut job: Job) {
        let routing = &mut self.routing;
        job.route.slot = cluster::slot_of(&job, &mut routing.scratch);
        let node = match routing.slots.owner(job.route.slot) {
            Some(owner) => node_at(&mut self.nodes, owner),
            None if routing.slots.primaries.is_empty() => ROOT,
            None => return job.fail_with(&routing.no_owner()),
        };
        self.enqueue_at(node, job);
    }

    /// Follows `MOVED` or `ASK`, unless it leads nowhere.
    pub(super) fn redirected(
        &mut self,
        id: NodeId,
        jobs: Vec<Job>,
        to: &Redirection,
    ) -> Option<Fault> {
        let from = self.nodes.get(&id)?.address.as_ref()?;
        let Some(target) = cluster::redirection(&to.target, from) else {
            let fault = self.routing.no_owner();
            jobs.into_iter().for_each(|mut job| job.fail_with(&fault));
            return Some(fault);
        };
        if !to.is_migrating {
            let slot = jobs.first()?.route.slot;
            self.routing.slots.assign(slot..=slot, target.clone());
            self.routing.stale = true;
        }
        let target = node_at(&mut self.nodes, &target);
        for mut job in jobs {
            job.route.asking = to.is_migrating;
            self.enqueue_at(target, job);
        }
        None
    }

    /// Reads the slot map again if there is reason to. Returns when to come back.
    pub(super) fn refresh_slots(&mut self, now: Micros) -> Micros {
        let (routing, root) = (&self.routing, &self.nodes[&ROOT]);
        // A dead primary sends no MOVED, so only the others can tell of its successor.
        let is_failing = |node: &Node| {
            node.address.is_some() && node.breaker.has_failed_since(routing.refreshed_at)
        };
        let wanted = routing.stale || self.nodes.values().any(is_failing);
        if wanted && matches!(root.link, Link::Down) && root.breaker.open().is_none() {
            let refresh_at = routing.refreshed_at + REFRESH_INTERVAL;
            if now < refresh_at {
                return refresh_at;
            }
            self.discover(now);
        }
        Micros::MAX
    }

    pub(super) fn discover(&mut self, now: Micros) {
        let seeds = match &self.settings.servers.layout {
            Layout::Cluster(seeds) => seeds,
            Layout::Single(address) => std::slice::from_ref(address),
            Layout::Sentinel(_) => &[],
        };
        (self.routing.stale, self.routing.refreshed_at) = (false, now);
        let mut candidates = self.routing.slots.candidates(seeds);
        candidates.sort_by_key(|address| {
            (self.nodes.get(&id_of(address))).is_some_and(|node| node.breaker.failing().is_some())
        });
        self.start_attempt(ROOT, now, |attempt| async move {
            Event::Discovered(cluster::discover(&attempt, &candidates).await)
        });
    }

    pub(super) fn discovered(&mut self, result: Result<SlotMap, Fault>, now: Micros) {
        let Some(root) = self.nodes.get_mut(&ROOT) else {
            return;
        };
        self.routing.slots = match result {
            Ok(slots) => slots,
            Err(fault)
                if says(&fault, "cluster support disabled")
                    && self.settings.servers.topology.is_none() =>
            {
                return self.leave_cluster(&fault);
            }
            Err(fault) => return root.fail_attempt(&fault, now),
        };
        root.conclude_attempt(Link::Down, now, self.settings.options.timeout);
        root.record_success();
        let slots = &self.routing.slots;
        *self.settings.slots.lock() = slots.clone();
        self.settings.found(Topology::Cluster);

        let mut misplaced = Vec::new();
        self.nodes.retain(|_, node| {
            for job in node.queue.drain() {
                let stays =
                    |address| job.route.asking || slots.owner(job.route.slot) == Some(address);
                if node.address.as_ref().is_some_and(stays) {
                    node.queue.put_back(job);
                } else {
                    misplaced.push(job);
                }
            }
            let is_primary = |address| slots.primaries.contains(address);
            let is_kept = node.address.as_ref().is_none_or(is_primary) || !node.is_idle();
            if !is_kept && node.breaker.failing().is_some() {
                let node = Arc::clone(&node.label);
                defer(
                    move || tracing::info!(%node, "the failing Redis node owns no slot any more"),
                );
            }
            is_kept
        });
        misplaced.into_iter().for_each(|job| self.route(job));
    }

    /// The URL leads to something else now, which the root's next connection will find out.
    fn leave_cluster(&mut self, fault: &Fault) {
        (self.is_cluster, self.routing, *self.settings.slots.lock()) = Default::default();
        let mut waiting = Vec::new();
        self.nodes.retain(|&id, node| {
            node.disconnect(fault);
            waiting.extend(node.queue.drain());
            id == ROOT
        });
        for mut job in waiting {
            job.route = Route::default();
            self.enqueue_at(ROOT, job);
        }
    }
}
