//! Ends the waits that have lasted too long, and decides whether Redis is to blame.

use super::{Flight, Link, Node};
use crate::model::failure::{Cause, Fault, Overload};
use crate::model::time::Micros;
use crate::store::redis::job::Job;

impl Node {
    /// Gives up a connection or a flight that hangs, even when nobody waits for it any more.
    pub fn give_up_if_silent(&mut self, now: Micros, timeout: Micros) {
        let mut patience = timeout;
        if let Some(progress) = self.link.progress() {
            self.silence.hear(progress.stepped_at);
            // It outlasts the calls that wait for it, so that a short timeout still connects.
            patience = timeout.max(Micros::SECOND);
        }
        if !self.silence.is_running() || self.silence.length(now) < patience {
            return;
        }
        let fault = self.cause_of_silence();
        match &self.link {
            Link::Up(open) if open.is_stale => {
                let sent = self.flights.iter_mut().flat_map(Flight::jobs);
                sent.for_each(|job| job.is_no_outage = true);
                self.disconnect(&fault);
            }
            Link::Connecting { .. } => self.fail_attempt(&fault, now),
            _ => self.record_loss(&fault, now),
        }
    }

    fn cause_of_silence(&self) -> Fault {
        let suspicion = self.link.progress().and_then(|progress| progress.suspicion);
        suspicion.unwrap_or(Cause::Timeout.into())
    }

    /// Whether a connection is on its way, and no step towards it has taken too long. A server that
    /// was failing has to reply before it is believed.
    fn is_getting_ready(&self, now: Micros, timeout: Micros) -> bool {
        let is_well = self.breaker.failing().is_none();
        match &self.link {
            Link::Down => is_well && self.flights.is_empty(),
            Link::Connecting { progress, .. } => {
                (is_well || progress.lock().has_reply) && self.silence.length(now) < timeout
            }
            Link::Up(open) => open.is_stale,
        }
    }

    /// Fails the jobs whose deadline has come, and returns the next deadline.
    ///
    /// A job ends in an outage only if the server was failing already, or its silence is to blame.
    /// Otherwise the time went in our own queue, and calling that an outage would hand a flood a
    /// fresh local quota.
    pub fn expire(&mut self, now: Micros, timeout: Micros, connect_timeout: Micros) -> Micros {
        let (silence, failing) = (self.silence, self.breaker.failing());
        let (is_getting_ready, fault) =
            (self.is_getting_ready(now, timeout), self.cause_of_silence());
        // Whether such a server is slow or silent is yet to be seen, within one timeout.
        let is_unheard = self
            .link
            .progress()
            .is_some_and(|progress| !progress.has_reply);
        let (mut next, mut timed_out, mut overloaded) = (Micros::MAX, false, false);
        let mut visit = |job: &mut Job| {
            let may_wait = now < job.queued + connect_timeout || is_unheard;
            if job.is_answered() {
            } else if job.deadline > now {
                next = next.min(job.deadline);
            } else if is_getting_ready {
                if job.is_settlement() || job.is_patient() || (!job.is_sent && may_wait) {
                    next = next.min(now + (timeout - silence.length(now)).min(timeout / 8));
                } else if job.is_sent {
                    job.fail(Overload::Deadline);
                } else {
                    job.fail(Overload::Connecting);
                }
            } else if job.is_settlement() {
                match failing {
                    Some(fault) if !job.is_sent => job.fail_with(fault),
                    _ => next = next.min(now + timeout / 4),
                }
            } else if silence.is_to_blame(job.lifetime().min(timeout), timeout, now) {
                timed_out = true;
                job.fail_with(&fault);
            } else if job.is_patient() && failing.is_none() {
                let later = now + timeout / 4;
                (job.queued, job.deadline) = (later - job.lifetime(), later);
                next = next.min(later);
            } else {
                overloaded |= failing.is_none();
                job.fail(self.breaker.lateness());
            }
        };
        let sent = self.flights.iter_mut().flat_map(Flight::jobs);
        sent.for_each(&mut visit);
        self.queue.sweep(visit);

        if overloaded {
            self.record_overload(now);
        }
        if timed_out {
            if matches!(self.link, Link::Up(_)) {
                self.disconnect(&fault);
            }
            self.record_failure(&fault, now);
        }
        next
    }
}
