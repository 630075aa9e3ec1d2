//! Ends the waits that have lasted too long, and decides whether Redis is to blame.

use super::{Link, Node};
use crate::model::failure::{Cause, Failure, Overload};
use crate::model::time::Micros;
use crate::store::redis::driver::job::Job;

impl Node {
    /// Gives up a connection or a flight that hangs, even when nobody waits for it any more.
    pub fn give_up_if_silent(&mut self, now: Micros, timeout: Micros, connect_timeout: Micros) {
        let is_connecting = if let Link::Connecting { progress, .. } = &self.link {
            self.silence.hear(progress.heard_at());
            true
        } else {
            false
        };
        let patience = if is_connecting {
            connect_timeout
        } else {
            timeout
        };
        if self.silence.is_running() && self.silence.length(now) >= patience {
            let fault = Cause::Timeout.into();
            self.disconnect(&fault);
            if is_connecting {
                self.fail_queue(&fault);
            }
            self.record_failure(&fault, now);
        }
    }

    /// Fails the jobs whose deadline has come, and returns the next deadline.
    ///
    /// A job ends in an outage only if the server was failing already, or its silence is to blame.
    /// Otherwise the time went in our own queue, and calling that an outage would hand a flood a
    /// fresh local quota.
    pub fn expire(&mut self, now: Micros, timeout: Micros) -> Micros {
        let (silence, failing) = (self.silence, self.breaker.failing().cloned());
        let (mut next, mut timed_out, mut overloaded) = (Micros::MAX, false, false);
        let mut visit = |job: &mut Job| {
            if job.is_answered() {
            } else if job.deadline > now {
                next = next.min(job.deadline);
            } else if job.is_settlement() {
                match &failing {
                    Some(fault) if !job.is_sent => job.fail_with(fault),
                    _ => next = next.min(now + timeout / 4),
                }
            } else if silence.is_to_blame(job.lifetime(), timeout, now) {
                timed_out = true;
                job.fail_with(&Cause::Timeout.into());
            } else if job.is_patient() && failing.is_none() {
                let later = now + timeout / 4;
                (job.queued, job.deadline) = (later - job.lifetime(), later);
                next = next.min(later);
            } else {
                overloaded |= failing.is_none();
                job.fail(
                    failing
                        .clone()
                        .map_or(Overload::Deadline.into(), Failure::Outage),
                );
            }
        };
        for batch in self.flights.iter_mut().flat_map(|one| &mut one.batches) {
            batch.for_each_job(&mut visit);
        }
        self.queue.sweep(visit);

        if overloaded {
            self.record_overload(now);
        }
        if timed_out {
            let fault = Cause::Timeout.into();
            if matches!(self.link, Link::Up(_)) {
                self.disconnect(&fault);
            }
            self.record_failure(&fault, now);
        }
        next
    }
}
