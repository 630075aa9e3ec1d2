//! A call that comes before the overrides, as the first after a start or an idle spell does.

use super::Admission;
use super::unfinished::Call;
use crate::model::call::{Request, Resolved};
use crate::model::error::RateLimitError;
use crate::model::failure::Overload;
use crate::model::quota::Algorithm;
use crate::model::refusal::{Origin, Refusal};
use crate::model::status::DecidedBy;
use crate::model::time::Micros;

impl Admission {
    /// False if the deadline of a call that `began` then came first.
    pub(super) async fn await_overrides(&self, began: Micros) -> bool {
        match &self.controller {
            Some(controller) => controller.synced(began + self.store.timeout()).await,
            None => true,
        }
    }

    /// Fetches the overrides ahead of the first call.
    pub async fn prefetch_overrides(&self) {
        if let Some(controller) = self.controller.as_ref().filter(|_| self.store.is_shared()) {
            controller.prefetch();
            self.await_overrides(self.clock.now()).await;
        }
    }

    /// Whether two round trips would hardly fit into one deadline.
    fn is_distant(&self) -> bool {
        let half = self.store.timeout() / 2;
        (self.controller.as_ref()).is_some_and(|one| one.round_trip() > half - half / 5)
    }
}

/// Whether a try under the wrong rule leaves no trace once it is given back. A change of rate voids
/// a bucket's refunds, a strike stays, and a slot may have turned another call away.
fn can_be_undone(limit: &Resolved) -> bool {
    let rule = &limit.coded;
    rule.algorithm != Algorithm::TokenBucket && !rule.is_slots() && !limit.has_lockout
}

impl Call<'_> {
    /// As `run`, within one deadline for both the overrides and the store.
    ///
    /// The call travels beside the sync if it can be undone, or if it would be too late otherwise.
    /// It then stands only if the overrides leave its limits as they were.
    pub(super) async fn run_first(
        &mut self,
        requests: &[Request],
        began: Micros,
    ) -> Result<(), Refusal> {
        let admission = self.admission;
        let limits = || admission.resolve(requests, began).into_iter();
        let in_force = || {
            Vec::from_iter(limits().map(|one| (one.terms, one.charge.rule, one.charge.enforced)))
        };
        let mut early = None;
        if limits().all(|limit| can_be_undone(&limit)) || admission.is_distant() {
            early = Some((in_force(), self.run(requests, Some(began)).await));
        }
        let is_in_time = admission.await_overrides(began).await;
        match early {
            Some((assumed, verdict)) if assumed == in_force() => verdict?,
            // If no time is left, the store says whether that is an outage.
            _ => self.run(requests, Some(began)).await?,
        }
        // Redis answers, so a block must not be passed over as it may be in an outage.
        let is_answered = |by| matches!(by, DecidedBy::Redis | DecidedBy::Lease);
        match self
            .grants
            .iter()
            .position(|one| is_answered(one.decided_by))
        {
            Some(limit) if !is_in_time => {
                self.give_back();
                Err(Refusal {
                    limit,
                    error: RateLimitError::failed(
                        requests[limit].name(),
                        Overload::Deadline.into(),
                    ),
                    origin: Origin::Process,
                })
            }
            _ => Ok(()),
        }
    }
}
