//! The task's work on a Cluster: sending each job to its slot's owner, and following changes.
//!
//! The root node holds the jobs whose owner is not known yet. Its "connection" is a request for
//! the slot map, so it shares the deadlines and the breaker of any other node.

use std::sync::Arc;

use futures_util::FutureExt;

use super::{Event, NodeId, ROOT, Task};
use crate::model::failure::{Cause, Fault};
use crate::model::time::Micros;
use crate::store::redis::driver::cluster::{self, SlotMap};
use crate::store::redis::driver::connect::Progress;
use crate::store::redis::driver::job::{Job, Work};
use crate::store::redis::driver::node::{Link, Node};
use crate::store::redis::driver::rejection::Rejection;
use crate::store::redis::endpoint::{Address, Layout, Topology};
use crate::store::redis::transport::Command;
use crate::telemetry::defer;

/// How often the slot map is read while a node is failing or slots are moving.
const REFRESH_INTERVAL: Micros = Micros::from_millis(250);

pub(super) struct Routing {
    slots: SlotMap,
    ids: foldhash::HashMap<Address, NodeId>,
    /// A node has said that the map is out of date.
    stale: bool,
    refreshed_at: Micros,
    scratch: String,
}

impl Routing {
    pub fn new() -> Self {
        Self {
            slots: SlotMap::empty(),
            ids: foldhash::HashMap::default(),
            stale: false,
            refreshed_at: Micros::ZERO,
            scratch: String::new(),
        }
    }
}

impl Task {
    pub(super) fn route(&mut self, mut job: Job) {
        let Some(routing) = &mut self.cluster else {
            return;
        };
        job.route.slot = match &job.work {
            Work::Operation(operation, _) => (operation.charges.first()).map_or(0, |first| {
                cluster::slot_of(&first.budget, &mut routing.scratch)
            }),
            Work::Command(part) => match &*part.command {
                Command::Script { keys, .. } => {
                    keys.first().map_or(0, |key| cluster::slot_of_key(key))
                }
                Command::Everywhere(_) => return self.send_everywhere(job),
            },
        };
        let id = match routing.slots.owner(job.route.slot) {
            Some(owner) => match routing.ids.get(owner) {
                Some(&id) => id,
                None => {
                    let owner = owner.clone();
                    self.node_at(owner)
                }
            },
            None if routing.slots.primaries().is_empty() => ROOT,
            None => {
                routing.stale = true;
                return job.fail_with(&Cause::NoPrimary.because(cluster::NO_OWNER));
            }
        };
        self.enqueue_at(id, job);
    }

    fn send_everywhere(&mut self, job: Job) {
        let primaries = (self.cluster.as_ref()).map(|routing| routing.slots.primaries().to_vec());
        let (Some([first, others @ ..]), Work::Command(part)) = (primaries.as_deref(), &job.work)
        else {
            return self.enqueue_at(ROOT, job);
        };
        for primary in others {
            let mut copy = Job::command(part.clone(), job.queued, job.deadline);
            (copy.number, copy.period) = (job.number, job.period.clone());
            let id = self.node_at(primary.clone());
            self.enqueue_at(id, copy);
        }
        let id = self.node_at(first.clone());
        self.enqueue_at(id, job);
    }

    fn node_at(&mut self, address: Address) -> NodeId {
        let Some(routing) = &mut self.cluster else {
            return ROOT;
        };
        *routing.ids.entry(address).or_insert_with_key(|address| {
            self.last_id += 1;
            let mut node = Node::new(Some(address.clone()), &address.to_string());
            if let Some(root) = self.nodes.get(&ROOT) {
                node.silence = root.silence.of_neighbour();
            }
            self.nodes.insert(self.last_id, node);
            self.last_id
        })
    }

    pub(super) fn ping_subject(&self, node: Option<&Address>) -> u32 {
        self.cluster
            .as_ref()
            .zip(node)
            .map_or(0, |(routing, node)| routing.slots.ping_subject(node))
    }

    /// Follows `MOVED` or `ASK`.
    pub(super) fn redirected(
        &mut self,
        id: NodeId,
        mut jobs: Vec<Job>,
        rejection: &Rejection,
    ) -> Option<Fault> {
        let from = self.nodes.get(&id)?.address.as_ref()?;
        let slot = jobs.first()?.route.slot;
        let target = match rejection {
            Rejection::Moved(target) | Rejection::Ask(target) => cluster::redirection(target, from),
            _ => None,
        };
        match (rejection, target) {
            (Rejection::Moved(_), Some(owner)) => {
                let routing = self.cluster.as_mut()?;
                routing.slots.assign(slot..=slot, owner);
                routing.stale = true;
            }
            (Rejection::Ask(_), Some(importer)) => {
                let importer = self.node_at(importer);
                for mut job in jobs {
                    job.route.asking = true;
                    self.enqueue_at(importer, job);
                }
                return None;
            }
            _ => {
                self.cluster.as_mut()?.stale = true;
                let fault = Cause::NoPrimary.because(cluster::NO_OWNER);
                jobs.iter_mut().for_each(|job| job.fail_with(&fault));
                return Some(fault);
            }
        }
        jobs.into_iter().for_each(|job| self.route(job));
        None
    }

    /// Reads the slot map again if there is reason to. Returns when to come back.
    pub(super) fn refresh_slots(&mut self, now: Micros) -> Option<Micros> {
        let routing = self.cluster.as_ref()?;
        let root = self.nodes.get(&ROOT)?;
        // A dead primary sends no MOVED, so only the others can tell of its successor.
        let is_failing = |node: &Node| {
            node.address.is_some() && node.breaker.has_failed_since(routing.refreshed_at)
        };
        let wanted = routing.stale || self.nodes.values().any(is_failing);
        if !wanted || !matches!(root.link, Link::Down) || root.breaker.open().is_some() {
            return None;
        }
        let refresh_at = routing.refreshed_at + REFRESH_INTERVAL;
        if now < refresh_at {
            return Some(refresh_at);
        }
        self.discover(now);
        None
    }

    pub(super) fn discover(&mut self, now: Micros) {
        let Some(routing) = &mut self.cluster else {
            return;
        };
        let seeds = match &self.settings.servers.layout {
            Layout::Cluster { seeds } => seeds,
            Layout::Single(address) => std::slice::from_ref(address),
            #[cfg(feature = "sentinel")]
            Layout::Sentinel { .. } => &[],
        };
        (routing.stale, routing.refreshed_at) = (false, now);
        let mut candidates = routing.slots.primaries().to_vec();
        fastrand::shuffle(&mut candidates);
        for other in routing.slots.replicas().iter().chain(seeds) {
            if !candidates.contains(other) {
                candidates.push(other.clone());
            }
        }
        candidates.sort_by_key(|address| {
            let node = routing.ids.get(address).and_then(|id| self.nodes.get(id));
            node.is_some_and(|node| node.breaker.failing().is_some())
        });
        let settings = Arc::clone(&self.settings);
        let progress = Progress::new(settings.clock);
        let steps = progress.clone();
        let attempt = async move { cluster::discover(&settings, &candidates, &steps).await };
        self.start_attempt(ROOT, now, progress, attempt.map(Event::Discovered));
    }

    pub(super) fn discovered(&mut self, result: Result<SlotMap, Fault>, now: Micros) {
        let (Some(routing), Some(root)) = (&mut self.cluster, self.nodes.get_mut(&ROOT)) else {
            return;
        };
        routing.slots = match result {
            Ok(slots) => slots,
            Err(fault) => {
                root.disconnect(&fault);
                if cluster::is_disabled(&fault) && self.settings.stated_topology().is_none() {
                    return self.leave_cluster(&fault);
                }
                root.fail_queue(&fault);
                return root.record_failure(&fault, now);
            }
        };
        root.conclude_attempt(Link::Down, now, self.settings.timeout);
        root.record_success();
        self.settings.found(Topology::Cluster);
        let slots = &routing.slots;
        *self.settings.ping_subjects.lock() = slots
            .primaries()
            .iter()
            .map(|node| slots.ping_subject(node))
            .collect();

        let mut misplaced = Vec::new();
        self.nodes.retain(|_, node| {
            for job in node.queue.drain() {
                let is_owner = |address| slots.owner(job.route.slot) == Some(address);
                let stays =
                    |address| job.route.asking || job.is_for_every_primary() || is_owner(address);
                if node.address.as_ref().is_some_and(stays) {
                    node.queue.put_back(job);
                } else {
                    misplaced.push(job);
                }
            }
            let is_primary = |address| slots.primaries().contains(address);
            let is_kept = node.address.as_ref().is_none_or(is_primary) || !node.is_idle();
            if !is_kept && node.breaker.failing().is_some() {
                let node = Arc::clone(&node.label);
                defer(
                    move || tracing::info!(%node, "the failing Redis node owns no slot any more"),
                );
            }
            is_kept
        });
        routing.ids.retain(|_, id| self.nodes.contains_key(id));
        misplaced.into_iter().for_each(|job| self.route(job));
    }

    /// The URL leads to something else now, which the root's next connection will find out.
    fn leave_cluster(&mut self, fault: &Fault) {
        self.cluster = None;
        let mut waiting = Vec::new();
        self.nodes.retain(|&id, node| {
            node.disconnect(fault);
            waiting.extend(node.queue.drain());
            id == ROOT
        });
        for mut job in waiting {
            job.route = Default::default();
            self.enqueue_at(ROOT, job);
        }
    }
}
