//! What the task does with the replies of a flight.

use redis::{RedisResult, Value};

use super::{NodeId, Task};
use crate::model::failure::{Cause, Failure, Fault, Overload};
use crate::model::time::Micros;
use crate::store::redis::driver::batch::{Batch, Operations};
use crate::store::redis::driver::fault;
use crate::store::redis::driver::job::{Job, Work};
use crate::store::redis::driver::rejection::Rejection;
use crate::store::redis::driver::topology::is_one_endpoint_of_many;
use crate::store::redis::script::Reply;
use crate::telemetry::metrics;

/// Servers that keep passing a job to each other must not keep the task spinning.
const MAX_RESENDS: u8 = 16;
const MIGRATION_RETRY: Micros = Micros::from_millis(20);

impl Task {
    pub(super) fn replied(
        &mut self,
        id: NodeId,
        flight: u64,
        reply: RedisResult<Vec<Value>>,
        now: Micros,
    ) {
        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        let mut values = match reply {
            Ok(values) => values.into_iter(),
            Err(error) => {
                if node.flights.iter().any(|sent| sent.id == flight) {
                    let fault = fault::describe(&error);
                    node.disconnect(&fault);
                    node.record_failure(&fault, now);
                }
                return;
            }
        };
        let is_trusted = !node.is_retiring();
        let has_shards = node.topology().is_some_and(is_one_endpoint_of_many);
        let Some(flight) = node.land(flight, now) else {
            return;
        };
        self.settings.heard_at.store(now);
        metrics::round_trip(now - flight.departure.at);

        let (mut decided, mut failed) = (false, None);
        for batch in flight.batches {
            let value = match values.nth(batch.is_asking().into()) {
                Some(value) => value.extract_error().map_err(Rejection::from),
                None => Err(Rejection::Failed(Cause::Unexpected.into())),
            };
            match (batch, value) {
                (Batch::Command(mut job), Ok(value)) => {
                    if let Work::Command(part) = &mut job.work {
                        part.answer(Ok(value));
                    }
                }
                // What a command is told says nothing of whether limits can be decided.
                (Batch::Command(job), Err(rejection)) => {
                    self.rejected(id, vec![*job], rejection, has_shards);
                }
                (Batch::Operations(batch), value) => match read(value, &batch) {
                    Ok(reply) => {
                        decided = true;
                        self.deliver(id, batch, &reply);
                    }
                    Err(rejection) => {
                        let jobs = Batch::Operations(batch).into_jobs();
                        failed = self.rejected(id, jobs, rejection, has_shards).or(failed);
                    }
                },
            }
        }

        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        let is_of_a_shard = |fault: &mut Fault| {
            has_shards
                && !matches!(
                    fault.cause,
                    Cause::Password | Cause::Permission | Cause::Forbidden
                )
        };
        if let Some(fault) = failed.take_if(is_of_a_shard) {
            node.record_shard_failure(&fault, now);
        }
        match failed {
            // The later flights of a connection that has failed are no further failures.
            Some(fault) if !decided && (is_trusted || node.breaker.failing().is_none()) => {
                node.record_failure(&fault, now);
            }
            None if decided && is_trusted => node.record_success(),
            _ => {}
        }
    }

    fn deliver(&mut self, id: NodeId, batch: Operations, reply: &Reply) {
        for (mut job, position) in batch.jobs {
            let Work::Operation(operation, _) = &job.work else {
                continue;
            };
            let Some(answers) = reply.answers(position, operation) else {
                (job.is_sent, job.is_no_outage) = (false, true);
                if let Some(node) = self.nodes.get_mut(&id) {
                    node.clock_lead = reply.time.0.wrapping_sub(self.settings.clock.now().0) as i64;
                }
                self.put_back(id, [job]);
                continue;
            };
            job.succeed(answers, &self.settings.reclaim);
        }
    }

    fn put_back(&mut self, id: NodeId, jobs: impl IntoIterator<Item = Job>) {
        if let Some(node) = self.nodes.get_mut(&id) {
            let wanted = jobs.into_iter().filter(|job| !job.is_answered());
            wanted.for_each(|job| node.queue.put_back(job));
        }
    }

    /// Fails the jobs and returns the fault, unless they are known not to have run and another try
    /// can do better.
    fn rejected(
        &mut self,
        id: NodeId,
        mut jobs: Vec<Job>,
        rejection: Rejection,
        has_shards: bool,
    ) -> Option<Fault> {
        let lacks_script = matches!(rejection, Rejection::NoScript);
        let are_operations = jobs.iter().all(|job| !job.charges().is_empty());
        jobs.retain_mut(|job| {
            job.is_sent = rejection.may_have_run();
            job.route.resends += 1;
            job.route.asking &= lacks_script;
            job.route.needs_text |= lacks_script;
            if job.route.resends > MAX_RESENDS {
                job.fail_with(&Cause::NoPrimary.because("too many redirections"));
            }
            !job.is_answered()
        });
        if matches!(rejection, Rejection::TryAgain) {
            jobs.into_iter()
                .for_each(|job| self.wait_for_migration(job));
            return None;
        }
        #[cfg(feature = "cluster")]
        if self.is_cluster()
            && rejection.is_redirection()
            && !jobs.iter().any(Job::is_for_every_primary)
        {
            return self.redirected(id, jobs, &rejection);
        }
        let may_have_changed = !self.is_cluster() && self.settings.stated_topology().is_none();
        let node = self.nodes.get_mut(&id)?;
        // A new connection may find the server's successor, or that the endpoint is now sharded.
        let reconnects = are_operations
            && node.breaker.open().is_none()
            && match &rejection {
                Rejection::ReadOnly(_) => !has_shards,
                other => other.is_about_slots() && may_have_changed,
            };
        if reconnects {
            node.retire();
        }
        if !reconnects && !lacks_script {
            let fault = rejection.into_fault();
            jobs.iter_mut().for_each(|job| job.fail_with(&fault));
            return Some(fault);
        }
        self.put_back(id, jobs);
        None
    }

    /// Follows `TRYAGAIN`. The job tries without the rest of its batch, and a stack limit by limit.
    /// Keys that belong together, as a budget and its strikes do, wait for the slot to arrive.
    fn wait_for_migration(&mut self, mut job: Job) {
        (job.is_no_outage, job.route.resends) = (true, 0);
        if !std::mem::replace(&mut job.route.alone, true) {
            self.direct(job);
        } else if job.charges().len() > 1 {
            job.fail(Failure::Scattered);
        } else {
            self.migrating.push(job);
        }
    }

    /// Sends the jobs that wait for a migration again, if it is time. Returns when it next is.
    pub(super) fn retry_migrating(&mut self, now: Micros) -> Micros {
        if self.migrating.is_empty() {
            return Micros::MAX;
        }
        if now >= self.retry_at {
            self.retry_at = now + MIGRATION_RETRY;
            for mut job in std::mem::take(&mut self.migrating) {
                match now + MIGRATION_RETRY < job.deadline {
                    true => self.direct(job),
                    false => job.fail(Overload::Migration.into()),
                }
            }
        }
        self.retry_at
    }
}

fn read(value: Result<Value, Rejection>, batch: &Operations) -> Result<Reply, Rejection> {
    let reply = match value? {
        Value::BulkString(bytes) => Reply::new(&bytes, &batch.request),
        _ => None,
    };
    reply.ok_or_else(|| Rejection::Failed(Cause::Unexpected.into()))
}
