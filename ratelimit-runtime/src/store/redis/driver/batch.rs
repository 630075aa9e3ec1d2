//! Turns waiting jobs into the script calls of one round trip.

use std::collections::VecDeque;

use foldhash::HashMap;
use redis::Pipeline;

use super::job::{Job, Route};
use crate::store::redis::script::{self, Request, Seat, Source};

/// A script blocks Redis, so this bounds the delay that other clients see.
pub(super) const MAX_RECORDS: usize = 128;
/// Calls that merge cost Redis nothing, and are bounded only to keep the task responsive.
const MAX_JOBS: usize = 4_096;

/// The jobs that one script call decides.
pub(super) struct Batch {
    pub jobs: Vec<(Job, Seat)>,
    pub request: Request,
    pub route: Route,
    /// Its last job may delete a key. While a slot migrates, a script that goes on to read that
    /// key, as any later job might, fails half-way, where a new script would be redirected.
    is_closed: bool,
}

/// Takes jobs from the front of the queue: one batch for each slot among them.
/// `is_sent` may answer a job instead, and leave it out.
pub(super) fn gather(
    queue: &mut VecDeque<Job>,
    is_cluster: bool,
    mut is_sent: impl FnMut(&mut Job) -> bool,
) -> Vec<Batch> {
    let mut batches: Vec<Batch> = Vec::new();
    let mut by_slot = HashMap::default();
    let (mut records, mut jobs) = (0, 0);
    while records < MAX_RECORDS && jobs < MAX_JOBS {
        let Some(mut job) = queue.pop_front() else {
            break;
        };
        if job.is_abandoned() || !is_sent(&mut job) {
            continue;
        }
        let route = job.route;
        let shared = match batches.last() {
            _ if route.alone => None,
            Some(last) if last.route == route => Some(batches.len() - 1),
            _ if route.slot == 0 && by_slot.is_empty() => None,
            _ => by_slot
                .get(&route.slot)
                .copied()
                .filter(|&i: &usize| batches[i].route == route),
        };
        let shared = shared.filter(|&index| !batches[index].is_closed);
        let index = shared.unwrap_or_else(|| {
            // Without Cluster every slot is 0, and the map is never allocated.
            if route.slot != 0 || !by_slot.is_empty() {
                by_slot.insert(route.slot, batches.len());
            }
            batches.push(Batch {
                jobs: Vec::new(),
                request: Request::default(),
                route,
                is_closed: false,
            });
            batches.len() - 1
        });
        let batch = &mut batches[index];
        records -= batch.request.records();
        let seat = batch.request.add(&job.operation);
        records += batch.request.records();
        jobs += 1;
        batch.is_closed = is_cluster && job.may_empty_its_key();
        job.is_sent = true;
        batch.jobs.push((job, seat));
    }
    batches
}

/// The commands for those batches. Only the first needs to bring the script's text.
pub(super) fn pipeline(batches: &[Batch], mut source: Source<'_>, prefix: &str) -> Pipeline {
    let mut pipeline = Pipeline::with_capacity(batches.len());
    for batch in batches {
        if batch.route.asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(batch.request.command(source, prefix, script::random_seed()));
        source = Source::Cached;
    }
    pipeline
}
