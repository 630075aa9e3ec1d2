//! Turns waiting jobs into the script calls of one flight.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use redis::Pipeline;

use super::window::FULL_FLIGHT;
use crate::model::failure::{Cause, Failure};
use crate::model::time::Micros;
use crate::store::redis::command::Command;
use crate::store::redis::endpoint::Topology;
use crate::store::redis::job::{Job, Route};
use crate::store::redis::script::{self, Position, Request};

/// Calls that merge cost Redis nothing, and are bounded only to keep the task responsive.
const MAX_JOBS: usize = 4_096;

/// The operations that one script call decides, or a command by itself.
#[derive(Default)]
pub(super) struct Batch {
    pub jobs: Vec<(Job, Position)>,
    pub request: Request,
    pub route: Route,
    /// Its last job must be alone, or may delete a key. While a slot migrates, a script that goes
    /// on to read that key fails half-way, where a new script would be redirected.
    is_closed: bool,
}

impl Batch {
    pub fn command(&self) -> Option<&Command> {
        self.jobs.first()?.0.command()
    }

    pub fn records(&self) -> usize {
        self.request.records() + usize::from(self.command().is_some())
    }

    fn takes(&self, job: &Job, topology: Topology) -> bool {
        let both = self.jobs[0].0.charges().iter().chain(job.charges());
        !self.is_closed
            && self.route.asking == job.route.asking
            && (!topology.has_shards() || topology.fits_one_script(both))
    }
}

/// Fills a flight from `next`, with one batch for each set of keys that may share a script.
pub(super) fn gather(topology: Topology, mut next: impl FnMut() -> Option<Job>) -> Vec<Batch> {
    let mut batches = Vec::<Batch>::new();
    let (mut latest, mut scratch) = (HashMap::default(), String::new());
    let (mut records, mut jobs) = (0, 0);
    while records < FULL_FLIGHT
        && jobs < MAX_JOBS
        && let Some(mut job) = next()
    {
        if let Some(failure) = misfit(&job, topology) {
            job.fail(failure);
            continue;
        }
        job.is_sent = true;
        // On one server the map is never allocated.
        let group = group_of(&job, topology, &mut scratch);
        let open = match group {
            Some(group) => latest.get(&group).copied(),
            None => batches.len().checked_sub(1),
        };
        let is_alone = job.route.alone || job.command().is_some();
        let open = open.filter(|&index| !is_alone && batches[index].takes(&job, topology));
        let index = open.unwrap_or_else(|| {
            latest.extend(group.map(|group| (group, batches.len())));
            batches.push(Batch {
                route: job.route,
                ..Batch::default()
            });
            batches.len() - 1
        });
        let batch = &mut batches[index];
        let has_slots = matches!(topology, Topology::Cluster | Topology::Slots);
        batch.is_closed = is_alone || (has_slots && job.may_empty_its_key());
        batch.route.needs_text |= job.route.needs_text;
        records -= batch.records();
        jobs += job.size;
        let position = (job.operation()).map(|operation| batch.request.add(operation, job.calls));
        batch.jobs.push((job, position.unwrap_or_default()));
        records += batch.records();
    }
    batches
}

/// Why the job cannot be sent to such a server, if it cannot.
fn misfit(job: &Job, topology: Topology) -> Option<Failure> {
    // twemproxy would close the connection, and with it fail every call in flight.
    if topology.is_proxy() && matches!(job.command(), Some(Command::Plain { .. })) {
        let fault = Cause::Unexpected.because("a sharding proxy takes no command without a key");
        return Some(Failure::Outage(fault));
    }
    (!topology.fits_one_script(job.charges().iter())).then_some(Failure::Scattered)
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
        if batch.route.asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(match batch.command() {
            Some(command) => command.to_send(batch.route.needs_text),
            None => {
                let with_text = batch.route.needs_text && !has_text;
                has_text |= with_text && !topology.has_shards();
                (batch.request).command(with_text, prefix, script::random_seed(), redis_time)
            }
        });
    }
    pipeline
}
