//! Turns waiting jobs into the script calls of one flight.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use redis::Pipeline;

use super::job::{Job, Route, Work};
use super::topology::{is_one_endpoint_of_many, shares_script};
use super::window::FULL_FLIGHT;
use crate::model::failure::{Cause, Failure};
use crate::model::time::Micros;
use crate::store::redis::endpoint::Topology;
use crate::store::redis::script::{self, Position, Request, Source};

/// Calls that merge cost Redis nothing, and are bounded only to keep the task responsive.
const MAX_JOBS: usize = 4_096;

/// What one command of a flight is for.
pub(super) enum Batch {
    Operations(Operations),
    Command(Box<Job>),
}

/// The jobs that one script call decides.
pub(super) struct Operations {
    pub jobs: Vec<(Job, Position)>,
    pub request: Request,
    route: Route,
    /// Its last job must be alone, or may delete a key. While a slot migrates, a script that goes
    /// on to read that key fails half-way, where a new script would be redirected.
    is_closed: bool,
}

impl Batch {
    pub fn is_asking(&self) -> bool {
        match self {
            Self::Operations(batch) => batch.route.asking,
            Self::Command(job) => job.route.asking,
        }
    }

    pub fn records(&self) -> usize {
        match self {
            Self::Operations(batch) => batch.request.records(),
            Self::Command(_) => 1,
        }
    }

    pub fn for_each_job(&mut self, mut visit: impl FnMut(&mut Job)) {
        match self {
            Self::Operations(batch) => batch.jobs.iter_mut().for_each(|(job, _)| visit(job)),
            Self::Command(job) => visit(job),
        }
    }

    pub fn into_jobs(self) -> Vec<Job> {
        match self {
            Self::Operations(batch) => batch.jobs.into_iter().map(|(job, _)| job).collect(),
            Self::Command(job) => vec![*job],
        }
    }
}

impl Operations {
    fn takes(&self, job: &Job, topology: Topology) -> bool {
        let is_near = || {
            let first = self.jobs.first().and_then(|(job, _)| job.charges().first());
            (first.zip(job.charges().first()))
                .is_some_and(|(first, next)| shares_script(topology, &first.budget, &next.budget))
        };
        !self.is_closed
            && !job.route.alone
            && self.route.asking == job.route.asking
            && (!is_one_endpoint_of_many(topology) || is_near())
    }
}

/// Fills a flight from `next`, with one batch for each set of keys that may share a script.
pub(super) fn gather(topology: Topology, mut next: impl FnMut() -> Option<Job>) -> Vec<Batch> {
    let mut batches = Vec::new();
    let (mut latest, mut scratch) = (HashMap::default(), String::new());
    let (mut records, mut jobs) = (0, 0);
    while records < FULL_FLIGHT && jobs < MAX_JOBS {
        let Some(mut job) = next() else {
            break;
        };
        if let Some(failure) = misfit(&job, topology) {
            job.fail(failure);
            continue;
        }
        job.is_sent = true;
        let Work::Operation(operation, _) = &job.work else {
            batches.push(Batch::Command(Box::new(job)));
            records += 1;
            continue;
        };
        // On one server the map is never allocated.
        let group = group_of(&job, topology, &mut scratch);
        let open = match group {
            Some(group) => latest.get(&group).copied(),
            None => batches.len().checked_sub(1),
        };
        let takes = |&index: &usize| matches!(&batches[index], Batch::Operations(batch) if batch.takes(&job, topology));
        let index = open.filter(takes).unwrap_or_else(|| {
            latest.extend(group.map(|group| (group, batches.len())));
            batches.push(Batch::Operations(Operations {
                jobs: Vec::new(),
                request: Request::default(),
                route: job.route,
                is_closed: false,
            }));
            batches.len() - 1
        });
        if let Batch::Operations(batch) = &mut batches[index] {
            records -= batch.request.records();
            let position = batch.request.add(operation, job.calls);
            records += batch.request.records();
            jobs += job.size;
            let has_slots = matches!(topology, Topology::Cluster | Topology::Slots);
            batch.is_closed = job.route.alone || (has_slots && job.may_empty_its_key());
            batch.route.needs_text |= job.route.needs_text;
            batch.jobs.push((job, position));
        }
    }
    batches
}

/// Why the job cannot be sent to such a server, if it cannot.
fn misfit(job: &Job, topology: Topology) -> Option<Failure> {
    if let [first, others @ ..] = job.charges() {
        let is_apart = |other| !shares_script(topology, &first.budget, other);
        let mut budgets = others.iter().map(|charge| &charge.budget);
        return budgets.any(is_apart).then_some(Failure::Scattered);
    }
    // twemproxy would close the connection, and with it fail every call in flight.
    (job.is_for_every_primary() && matches!(topology, Topology::Tags | Topology::Keys)).then(|| {
        Failure::Outage(
            Cause::Unexpected.because("a sharding proxy takes no command without a key"),
        )
    })
}

/// Jobs that may share a script have the same group. `None` is the only one on a single server.
pub(super) fn group_of(job: &Job, topology: Topology, scratch: &mut String) -> Option<u64> {
    let budget = &job.charges().first()?.budget;
    match topology {
        Topology::Single => None,
        Topology::Cluster => Some(job.route.slot.into()),
        Topology::Slots | Topology::Tags => {
            scratch.clear();
            budget.write_hash_tag(scratch);
            Some(FixedState::default().hash_one(&*scratch))
        }
        Topology::Keys => Some(budget.id),
    }
}

/// The commands for those batches. A server that lacked the script gets its text once, but behind
/// one endpoint there is no telling which batches go to the same server.
pub(super) fn pipeline(
    batches: &[Batch],
    topology: Topology,
    prefix: &str,
    redis_time: Micros,
) -> Pipeline {
    let mut pipeline = Pipeline::with_capacity(batches.len());
    let mut has_text = false;
    for batch in batches {
        if batch.is_asking() {
            pipeline.cmd("ASKING");
        }
        match batch {
            Batch::Operations(Operations { request, route, .. }) => {
                let source = if route.needs_text && !has_text {
                    has_text = !is_one_endpoint_of_many(topology);
                    Source::FULL
                } else {
                    Source::Cached
                };
                pipeline.add_command(request.command(
                    source,
                    prefix,
                    script::random_seed(),
                    redis_time,
                ));
            }
            Batch::Command(job) => {
                if let Work::Command(part) = &job.work {
                    pipeline.add_command(part.to_send(job.route.needs_text));
                }
            }
        }
    }
    pipeline
}
