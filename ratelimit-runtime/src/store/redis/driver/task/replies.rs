//! What the task does with the replies of a flight.

use redis::{RedisResult, Value};

use super::{NodeId, Task};
use crate::model::failure::{Cause, Failure, Fault, Overload};
use crate::model::time::Micros;
use crate::store::redis::driver::batch::Batch;
use crate::store::redis::driver::rejection::Rejection;
use crate::store::redis::job::Job;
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
            Err(error) if node.flights.iter().any(|sent| sent.id == flight) => {
                return node.record_loss(&error.into(), now);
            }
            Err(_) => return,
        };
        let is_trusted = !node.is_retiring();
        let has_shards = node
            .link
            .open()
            .is_some_and(|open| open.topology.has_shards());
        let Some(flight) = node.land(flight, now) else {
            return;
        };
        self.settings.known.heard_at.store(now);
        metrics::round_trip(now - flight.departure.at);

        let (mut decided, mut failed) = (false, None);
        for mut batch in flight.batches {
            // What a command is told says nothing of whether limits can be decided.
            let decides = batch.command().is_none();
            let value = values.nth(batch.route.asking.into());
            match self.deliver(id, &mut batch, value) {
                Ok(()) => decided |= decides,
                Err(rejection) => {
                    let fault = self.rejected(id, batch, rejection, has_shards);
                    failed = fault.filter(|_| decides).or(failed);
                }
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

    /// Answers the batch's jobs. Those that the script has put off go back in the queue.
    fn deliver(
        &mut self,
        id: NodeId,
        batch: &mut Batch,
        value: Option<Value>,
    ) -> Result<(), Rejection> {
        let unexpected = || Rejection::Failed(Cause::Unexpected.into());
        let reply = match value.ok_or_else(unexpected)?.extract_error()? {
            value if batch.command().is_some() => {
                batch.jobs[0].0.reply(Ok(value));
                return Ok(());
            }
            Value::BulkString(bytes) => {
                Reply::new(&bytes, &batch.request).ok_or_else(unexpected)?
            }
            _ => return Err(unexpected()),
        };
        for (mut job, position) in batch.jobs.drain(..) {
            if let Some(answers) = job.operation().and_then(|one| reply.answers(position, one)) {
                job.succeed(answers, &self.settings.hooks.reclaim);
            } else if let Some(node) = self.nodes.get_mut(&id) {
                node.clock_lead = reply.time.0.wrapping_sub(self.settings.clock.now().0) as i64;
                (job.is_sent, job.is_no_outage) = (false, true);
                if !job.is_answered() {
                    node.queue.put_back(job);
                }
            }
        }
        Ok(())
    }

    /// Fails the jobs and returns the fault, unless they are known not to have run and another try
    /// can do better.
    fn rejected(
        &mut self,
        id: NodeId,
        batch: Batch,
        rejection: Rejection,
        has_shards: bool,
    ) -> Option<Fault> {
        let lacks_script = matches!(rejection, Rejection::NoScript);
        let are_operations = batch.command().is_none();
        let mut jobs = Vec::from_iter(batch.jobs.into_iter().map(|(job, _)| job));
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
        match &rejection {
            Rejection::TryAgain => {
                jobs.into_iter()
                    .for_each(|job| self.wait_for_migration(job));
                return None;
            }
            Rejection::Redirected(to) if self.is_cluster => return self.redirected(id, jobs, to),
            _ => {}
        }
        let may_have_changed = !self.is_cluster && self.settings.servers.topology.is_none();
        let node = self.nodes.get_mut(&id)?;
        // A new connection may find the server's successor, or that the endpoint is now sharded.
        let reconnects = are_operations
            && node.breaker.open().is_none()
            && match &rejection {
                Rejection::Failed(fault) => fault.cause == Cause::ReadOnly && !has_shards,
                other => other.is_about_slots() && may_have_changed,
            };
        if reconnects {
            node.retire();
        } else if !lacks_script {
            let fault = rejection.into_fault();
            jobs.iter_mut().for_each(|job| job.fail_with(&fault));
            return Some(fault);
        }
        jobs.into_iter().for_each(|job| node.queue.put_back(job));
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
                    false => job.fail(Overload::Migration),
                }
            }
        }
        self.retry_at
    }
}
