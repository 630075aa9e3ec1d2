//! Stages 3 and 4: asks the store, and leaves to the outage policy what the store does not decide.
//!
//! After a refusal the call holds nothing.

use super::Admission;
use crate::model::call::{Grant, Resolved};
use crate::model::refusal::{Origin, Refusal};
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
        match self.answer_now(limits, open, grants, now) {
            Ok(decision) => (self.conclude(decision, limits, grants)).map(|_| Progress::Admitted),
            Err(pending) => Ok(Progress::Pending(pending)),
        }
    }

    #[inline(always)]
    pub(super) fn answer_now(
        &self,
        limits: &[Resolved],
        open: Subset,
        grants: &mut [Grant],
        now: Micros,
    ) -> Result<Decision, Pending> {
        match self.outage.own_pause(limits, open, now) {
            Some(denial) => Ok(Decision::Denied(denial, Origin::Remembered)),
            None => self.store.answer_now(limits, open, grants, now),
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
                let live = (self.controller.as_ref()).map_or(1, |one| one.live_processes());
                match (self.outage).decide(limits, &undecided, grants, live, self.clock.now()) {
                    Ok(()) => return Ok(undecided.postponed),
                    Err(refusal) => refusal,
                }
            }
        };
        self.give_back(limits, grants);
        Err(refusal)
    }
}
