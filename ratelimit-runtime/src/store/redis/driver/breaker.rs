//! A node's circuit breaker. It does no I/O, and is handed the time.

use crate::model::failure::{Failure, Fault, Overload};
use crate::model::time::Micros;

const FAILURES_TO_OPEN: u32 = 3;
const FIRST_BACKOFF: Micros = Micros::from_millis(50);
/// With a second for the probe itself, limits are shared again within two seconds of Redis.
const MAX_BACKOFF: Micros = Micros::from_millis(500);

#[derive(Default)]
pub(super) struct Breaker {
    /// In a row.
    failures: u32,
    fault: Option<Fault>,
    failed_at: Micros,
    probe_at: Micros,
}

/// What a failure changed, so that each change is reported once.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Change {
    pub new_cause: bool,
    pub opened: bool,
}

impl Breaker {
    /// The latest fault, if nothing has succeeded since.
    pub fn failing(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    /// What becomes of a job that ran out of time in our own queue.
    pub fn lateness(&self) -> Failure {
        (self.fault.clone()).map_or(Overload::Deadline.into(), Failure::Outage)
    }

    pub fn has_failed_since(&self, moment: Micros) -> bool {
        self.fault.is_some() && self.failed_at >= moment
    }

    /// The reason why calls fail at once, if they do.
    pub fn open(&self) -> Option<&Fault> {
        self.failing().filter(|_| self.failures >= FAILURES_TO_OPEN)
    }

    pub fn probe_at(&self) -> Option<Micros> {
        self.open().map(|_| self.probe_at)
    }

    pub fn fail(&mut self, fault: Fault, now: Micros) -> Change {
        self.failures = self.failures.saturating_add(1);
        self.failed_at = now;
        let doublings = self.failures.saturating_sub(FAILURES_TO_OPEN).min(4);
        let backoff = Micros(FIRST_BACKOFF.0 << doublings).min(MAX_BACKOFF);
        // Jitter keeps a fleet from probing a recovering server in step.
        self.probe_at = now + Micros(fastrand::u64(backoff.0 / 2..=backoff.0));
        let cause = fault.cause;
        Change {
            new_cause: self
                .fault
                .replace(fault)
                .is_none_or(|last| last.cause != cause),
            opened: self.failures == FAILURES_TO_OPEN,
        }
    }

    /// Returns whether the node had been failing.
    pub fn succeed(&mut self) -> bool {
        self.failures = 0;
        self.fault.take().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::failure::Cause;

    #[test]
    fn opens_on_the_third_failure_in_a_row_and_reports_each_change_once() {
        let mut breaker = Breaker::default();
        breaker.fail(Cause::Timeout.into(), Micros::ZERO);
        assert!(breaker.succeed());

        let causes = [
            Cause::Timeout,
            Cause::Timeout,
            Cause::Timeout,
            Cause::Loading,
        ];
        let changes = causes.map(|cause| {
            let change = breaker.fail(cause.into(), Micros::ZERO);
            (change.new_cause, change.opened, breaker.open().is_some())
        });
        let expected = [
            (true, false, false),
            (false, false, false),
            (false, true, true),
            (true, false, true),
        ];
        assert_eq!(changes, expected);
    }

    #[test]
    fn probes_back_off_to_half_a_second_and_no_further() {
        let mut breaker = Breaker::default();
        for _ in 0..100 {
            breaker.fail(Cause::Unreachable.into(), Micros::SECOND);
        }
        let wait = breaker.probe_at().unwrap() - Micros::SECOND;
        assert!((MAX_BACKOFF / 2..=MAX_BACKOFF).contains(&wait));
    }
}
