//! A call on the quotas of a plan, before and after it is made.

use std::ops::Deref;
use std::time::Duration;

use pollster::block_on;
use ratelimit_macros::blocking_twin;

use super::expansion::{Expansion, administer};
use super::{Outcome, Plan};
use crate::api::acquire::gather;
use crate::api::claim::Claim;
use crate::api::permit::Permit;
use crate::api::slot::Slot;
use crate::model::operation::Action;
use crate::model::status::Status;

/// A call on every quota that a plan gives one limit, all or nothing, from [`Claim::on_plan`].
#[derive(Clone, Debug)]
#[must_use = "a claim limits nothing until it is acquired"]
pub struct PlanClaim {
    pub(super) claim: Claim,
    /// `None` keeps the claim's own quota.
    pub(super) plan: Option<Plan>,
}

/// The [`Permit`] of a [`PlanClaim`]. If the plan gives the limit slots, it holds them until it is
/// dropped or settled, so keep it while the call runs.
#[derive(Debug)]
pub struct PlanPermit {
    pub(crate) permit: Permit,
    pub(crate) slot: Option<Slot>,
}

impl Claim {
    /// Takes the quotas from a plan, by the limit's name, in place of the limiter's own.
    ///
    /// The cost counts against each of them, but a call takes only one slot of a list that also has
    /// rates.
    #[inline]
    pub fn on_plan(mut self, plan: impl Into<Plan>) -> PlanClaim {
        let mut plan = plan.into();
        self.runtime = self.runtime.or(plan.runtime.take());
        PlanClaim {
            claim: self,
            plan: Some(plan),
        }
    }
}

/// For a limit with a quota of its own, among those of [`PlanClaim::acquire_all`].
impl From<Claim> for PlanClaim {
    #[inline]
    fn from(claim: Claim) -> Self {
        Self { claim, plan: None }
    }
}

impl PlanClaim {
    /// As [`Claim::wait`].
    #[inline]
    pub fn wait(mut self, at_most: Duration) -> Self {
        self.claim = self.claim.wait(at_most);
        self
    }

    /// As [`Claim::priority`].
    #[inline]
    pub fn priority(mut self, priority: i32) -> Self {
        self.claim = self.claim.priority(priority);
        self
    }

    /// Makes the call. If the future is dropped first, the call costs nothing.
    ///
    /// # Errors
    ///
    /// If any of the quotas refuses. A plan that is unknown or lacks the limit is
    /// [`Invalid`](crate::ErrorKind::Invalid).
    #[blocking_twin(acquire_blocking)]
    pub async fn acquire(self) -> Outcome<PlanPermit> {
        let mut permits = Expansion::default().acquire(&[self]).await?;
        Ok(permits.remove(0))
    }

    /// As [`acquire_all`](crate::acquire_all). The claims may have 64 quotas between them.
    ///
    /// # Errors
    ///
    /// As `acquire`.
    pub fn acquire_all<I: IntoIterator<Item = Self>>(
        claims: I,
    ) -> impl Future<Output = Outcome<Vec<PlanPermit>>> + Send + use<I> {
        let claims = gather(claims);
        async move { Ok(Expansion::default().acquire(&claims).await?.into_vec()) }
    }

    /// [`acquire_all`](Self::acquire_all), for a caller that is not async.
    ///
    /// # Errors
    ///
    /// As `acquire`.
    pub fn acquire_all_blocking(
        claims: impl IntoIterator<Item = Self>,
    ) -> Outcome<Vec<PlanPermit>> {
        block_on(Self::acquire_all(claims))
    }

    /// Reads each of the quotas, and charges nothing.
    ///
    /// # Errors
    ///
    /// If the plan is unknown or lacks the limit, or Redis does not answer.
    #[blocking_twin(peek_blocking)]
    pub async fn peek(self) -> Outcome<Vec<Status>> {
        administer(&[self], Action::Peek).await
    }

    /// [`Limiter::reset`](crate::Limiter::reset), for each of the quotas. Slots stay taken.
    ///
    /// # Errors
    ///
    /// As `peek`.
    #[blocking_twin(reset_blocking)]
    pub async fn reset(self) -> Outcome<()> {
        administer(&[self], Action::Reset).await.map(drop)
    }
}

impl PlanPermit {
    /// [`Permit::settle`], on each of the quotas. It frees any slots.
    pub fn settle(self, actual: u64) {
        self.permit.settle(actual);
    }

    /// Gives the whole cost back: `settle(0)`.
    pub fn refund(self) {
        self.settle(0);
    }

    /// The permit, and the slots if there are any.
    #[must_use]
    pub fn into_parts(self) -> (Permit, Option<Slot>) {
        (self.permit, self.slot)
    }
}

impl Deref for PlanPermit {
    type Target = Permit;

    fn deref(&self) -> &Permit {
        &self.permit
    }
}
