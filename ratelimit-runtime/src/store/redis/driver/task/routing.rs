//! The task's work on a Cluster: sending each job to its slot's owner, and following changes.
//!
//! The root node holds the jobs whose owner is not known yet. Its "connection" is a request for
//! the slot map, so it shares the deadlines and the breaker of any other node.

use std::sync::Arc;

use super::{Event, NodeId, ROOT, Task};
use crate::model::failure::{Cause, Failure, Fault};
use crate::model::time::Micros;
use crate::store::redis::driver::cluster::{self, SlotMap};
use crate::store::redis::driver::job::Job;
use crate::store::redis::driver::node::{Link, Node};
use crate::store::redis::driver::rejection::Rejection;
use crate::store::redis::endpoint::{Address, Layout};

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
        let Some(charge) = job.operation.charges.first() else {
            return;
        };
        job.route.slot = cluster::slot_of(&charge.budget, &mut routing.scratch);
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
                return job.fail(Failure::Outage(
                    Cause::NoPrimary.because("the slot has no owner"),
                ));
            }
        };
        self.enqueue_at(id, job);
    }

    fn enqueue_at(&mut self, id: NodeId, job: Job) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.enqueue(job, self.settings.queue_capacity);
        }
    }

    fn node_at(&mut self, address: Address) -> NodeId {
        let Some(routing) = &mut self.cluster else {
            return ROOT;
        };
        *routing.ids.entry(address).or_insert_with_key(|address| {
            self.last_id += 1;
            self.nodes.insert(
                self.last_id,
                Node::new(Some(address.clone()), address.to_string()),
            );
            self.last_id
        })
    }

    pub(super) fn ping_subject(&self, node: Option<&Address>) -> u32 {
        self.cluster
            .as_ref()
            .zip(node)
            .map_or(0, |(routing, node)| routing.slots.ping_subject(node))
    }

    /// Follows `MOVED`, `ASK` or `TRYAGAIN`.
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
            _ => jobs.retain_mut(|job| {
                if std::mem::replace(&mut job.route.alone, true) && job.operation.charges.len() > 1
                {
                    job.fail(Failure::Scattered);
                }
                !job.is_answered()
            }),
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
        let (Some(routing), Layout::Cluster { seeds }) =
            (&mut self.cluster, &self.settings.servers.layout)
        else {
            return;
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
        let attempt = async move { cluster::discover(&settings, &candidates).await };
        self.start_attempt(ROOT, now, attempt, Event::Discovered);
    }

    pub(super) fn discovered(&mut self, result: Result<SlotMap, Fault>, now: Micros) {
        let (Some(routing), Some(root)) = (&mut self.cluster, self.nodes.get_mut(&ROOT)) else {
            return;
        };
        (root.link, root.silent_since) = (Link::Down, None);
        routing.slots = match result {
            Ok(slots) => slots,
            Err(fault) => {
                root.fail_queue(&fault);
                return root.record_failure(&fault, now);
            }
        };
        root.record_success();
        let slots = &routing.slots;
        *self.settings.ping_subjects.lock() = slots
            .primaries()
            .iter()
            .map(|node| slots.ping_subject(node))
            .collect();

        let mut misplaced = Vec::new();
        self.nodes.retain(|_, node| {
            let owns = |job: &Job| {
                job.route.asking
                    || (node.address.is_some()
                        && slots.owner(job.route.slot) == node.address.as_ref())
            };
            let (kept, moved) = std::mem::take(&mut node.queue).into_iter().partition(owns);
            node.queue = kept;
            misplaced.extend(moved);
            let is_primary = |address| slots.primaries().contains(address);
            let is_kept = node.address.as_ref().is_none_or(is_primary) || !node.is_idle();
            if let (false, Some(address), Some(_)) =
                (is_kept, &node.address, node.breaker.failing())
            {
                tracing::info!(node = %address, "the failing Redis node owns no slot any more");
            }
            is_kept
        });
        routing.ids.retain(|_, id| self.nodes.contains_key(id));
        misplaced.into_iter().for_each(|job| self.route(job));
    }
}
