//! Stages 3 and 4: asks the store, and leaves to the outage policy what the store does not decide.
//!
//! After a refusal the call holds nothing.

use super::Admission;
use crate::model::call::{Grant, Resolved};
use crate::model::refusal::Refusal;
use crate::model::subset::Subset;
use crate::model::time::Micros;
use crate::store::{Decision, Pending};

/// How far a call has come without waiting.
pub(super) enum Progress {
    Admitted,
    /// It has to wait for the store.
    Pending(Pending),
    /// It has to wait for its turn.
    Queued,
}

impl Admission {
    #[inline(always)]
    pub(super) fn decide(
        &self,
        limits: &[Resolved],
        open: Subset,
        grants: &mut [Grant],
        now: Micros,
    ) -> Result<Progress, Refusal> {
        if open.is_empty() {
            return Ok(Progress::Admitted);
        }
        match self.store.answer_now(limits, open, grants, now) {
            Ok(decision) => (self.conclude(decision, limits, grants)).map(|_| Progress::Admitted),
            Err(pending) => Ok(Progress::Pending(pending)),
        }
    }

    /// Returns the limits that the store postponed until the outage policy had admitted the others.
    #[inline(always)]
    pub(super) fn conclude(
        &self,
        decision: Decision,
        limits: &[Resolved],
        grants: &mut [Grant],
    ) -> Result<Subset, Refusal> {
        let refusal = match decision {
            Decision::Granted => return Ok(Subset::NONE),
            Decision::Denied(denial, origin) => denial.refusal(limits, origin),
            Decision::Undecided(undecided) => {
                let now = self.clock.now();
                if undecided.fault.is_some() {
                    self.note_outage();
                }
                match self.outage.decide(limits, &undecided, grants, now) {
                    Ok(()) => return Ok(undecided.postponed),
                    Err(refusal) => refusal,
                }
            }
        };
        self.give_back(limits, grants);
        Err(refusal)
    }

    pub(super) fn note_outage(&self) {
        (self.outage.fleet).note_outage(self.store.is_one_server(), self.clock.now());
    }
}
