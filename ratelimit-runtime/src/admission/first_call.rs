//! A call that comes before the overrides, as the first after a start, an idle spell or a freeze.

use super::Admission;
use super::unfinished::Call;
use crate::model::call::{Request, Resolved};
use crate::model::error::RateLimitError;
use crate::model::failure::{Failure, Overload};
use crate::model::quota::Algorithm;
use crate::model::refusal::{Origin, Refusal};
use crate::model::status::DecidedBy;
use crate::model::time::Micros;

impl Admission {
    /// Returns the time from which the deadline of a call that `began` then now runs: it starts
    /// anew when the overrides come, and not when the sync fails. `None` if neither was in time.
    pub(super) async fn await_overrides(&self, began: Micros) -> Option<Micros> {
        let Some(controller) = &self.controller else {
            return Some(began);
        };
        let outcome = controller.synced(began + self.store.longest_wait()).await?;
        Some(outcome.map_or(began, |came| came.max(began)))
    }

    /// Checks that the store can decide limits now, and loads the overrides.
    pub async fn ping(&self) -> Result<(), Failure> {
        self.store.ping().await?;
        let Some(controller) = self.controller.as_ref().filter(|_| self.store.is_shared()) else {
            return Ok(());
        };
        let now = self.clock.now();
        controller.prefetch(now);
        let outcome = controller.synced(now + self.store.longest_wait()).await;
        outcome.ok_or(Overload::Deadline)?.map(drop)
    }
}

/// Whether a try under the wrong rule leaves no trace once it is given back. A change of rate voids
/// a bucket's refunds, a strike or an alert stays, and a slot may have turned another call away.
fn can_be_undone(limit: &Resolved) -> bool {
    let rule = &limit.coded;
    rule.algorithm != Algorithm::TokenBucket
        && !rule.is_slots()
        && !rule.is_reported()
        && !limit.has_lockout
        && limit.charge.alert_at.is_empty()
}

impl Call<'_> {
    /// As `run`, once the overrides are current.
    ///
    /// The call travels beside the sync if it can be undone, which saves a round trip. It then
    /// stands only if the overrides leave its limits as they were.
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
        if limits().all(|limit| can_be_undone(&limit)) {
            early = Some((in_force(), self.run(requests, Some(began)).await));
        }
        let resumed = admission.await_overrides(began).await;
        match early {
            Some((assumed, verdict)) if assumed == in_force() => verdict?,
            // If no time is left, the store says whether that is an outage.
            _ => self.run(requests, resumed.or(Some(began))).await?,
        }
        // Redis answers, so a block must not be passed over as it may be in an outage.
        let is_answered = |by| matches!(by, DecidedBy::Redis | DecidedBy::Lease);
        match self
            .grants
            .iter()
            .position(|one| is_answered(one.decided_by))
        {
            Some(limit) if resumed.is_none() => {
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
