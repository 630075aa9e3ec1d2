//! What the task does with the replies of a round trip.

use redis::{RedisResult, Value};

use super::{NodeId, Task};
use crate::model::failure::{Cause, Failure, Fault};
use crate::model::time::Micros;
use crate::store::redis::driver::batch::Batch;
use crate::store::redis::driver::fault;
use crate::store::redis::driver::job::Job;
use crate::store::redis::driver::node::Link;
use crate::store::redis::driver::rejection::Rejection;
use crate::store::redis::script::Reply;
use crate::store::redis::transport::Recipient;
use crate::telemetry::metrics;

/// Servers that keep passing a job to each other must not keep the task spinning.
const MAX_RESENDS: u8 = 16;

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
        let Some(flight) = node.land(flight, now) else {
            return;
        };
        metrics::round_trip(now - flight.sent);

        let (mut decided, mut failed) = (false, None);
        let mut again = Vec::new();
        for batch in flight.batches {
            let value = values.nth(batch.route.asking.into());
            match read(value, &batch) {
                Ok(reply) => {
                    decided = true;
                    self.deliver(batch, &reply, now);
                }
                Err(rejection) => {
                    let jobs = batch.jobs.into_iter().map(|(job, _)| job).collect();
                    failed = self.rejected(id, jobs, rejection, &mut again).or(failed);
                }
            }
        }

        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        node.requeue(again);
        match failed {
            Some(fault) if !decided => node.record_failure(&fault, now),
            None if decided && is_trusted => node.record_success(),
            _ => {}
        }
    }

    fn deliver(&mut self, batch: Batch, reply: &Reply, now: Micros) {
        for (mut job, seat) in batch.jobs {
            let mut answers = reply.answers(seat, &job.operation);
            for answer in &mut answers {
                answer.receipt.connection = self.lane.connection();
            }
            for refund in job.succeed(answers) {
                match &self.settings.reclaim {
                    Some(reclaim) => reclaim(refund),
                    None => {
                        let nobody = Recipient::Callback(Box::new(drop));
                        self.accept(Job::new(refund, now, now + self.settings.timeout, nobody));
                    }
                }
            }
        }
    }

    /// Fails the jobs and returns the fault, unless they are known not to have run and another try
    /// can do better. Those that are to go to the same node again are left in `again`.
    fn rejected(
        &mut self,
        id: NodeId,
        mut jobs: Vec<Job>,
        rejection: Rejection,
        again: &mut Vec<Job>,
    ) -> Option<Fault> {
        jobs.retain_mut(|job| {
            job.is_sent = rejection.may_have_run();
            job.route.resends += 1;
            job.route.asking &= matches!(rejection, Rejection::NoScript);
            if job.route.resends > MAX_RESENDS {
                job.fail(Failure::Outage(
                    Cause::NoPrimary.because("too many redirections"),
                ));
            }
            !job.is_abandoned()
        });
        let node = self.nodes.get_mut(&id)?;
        let fault = match rejection {
            Rejection::NoScript => {
                if let Link::Up { has_script, .. } = &mut node.link {
                    *has_script = false;
                }
                again.append(&mut jobs);
                return None;
            }
            Rejection::ReadOnly(_) if node.breaker.open().is_none() => {
                node.retire();
                again.append(&mut jobs);
                return None;
            }
            Rejection::ReadOnly(fault) | Rejection::Failed(fault) => fault,
            #[cfg(feature = "cluster")]
            redirection if self.cluster.is_some() => {
                return self.redirected(id, jobs, &redirection);
            }
            _ => fault::not_standalone(),
        };
        jobs.iter_mut()
            .for_each(|job| job.fail(Failure::Outage(fault.clone())));
        Some(fault)
    }
}

fn read(value: Option<Value>, batch: &Batch) -> Result<Reply, Rejection> {
    let reply = match value.map(Value::extract_error).transpose()? {
        Some(Value::BulkString(bytes)) => Reply::new(bytes, batch.request.records()),
        _ => None,
    };
    reply.ok_or_else(|| Rejection::Failed(Cause::Unexpected.into()))
}
