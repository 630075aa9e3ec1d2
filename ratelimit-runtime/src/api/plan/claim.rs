//! A call on the quotas of a plan, before and after it is made.

use std::ops::Deref;
use std::slice;
use std::time::Duration;

use futures_util::future::join_all;
use pollster::block_on;

use super::expansion::Expansion;
use super::{Outcome, Plan};
use crate::api::claim::Claim;
use crate::api::limiter::administer_since;
use crate::api::permit::Permit;
use crate::api::slot::Slot;
use crate::model::key::Budget;
use crate::model::operation::Action;
use crate::model::status::Status;
use crate::model::subset::MAX_STACK;
use crate::model::time::Micros;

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
    pub async fn acquire(self) -> Outcome<PlanPermit> {
        let mut permits = Expansion::default().acquire(&[self]).await?;
        Ok(permits.remove(0))
    }

    /// [`acquire`](Self::acquire), for a caller that is not async.
    ///
    /// # Errors
    ///
    /// As `acquire`.
    pub fn acquire_blocking(self) -> Outcome<PlanPermit> {
        block_on(self.acquire())
    }

    /// As [`acquire_all`](crate::acquire_all). The claims may have 64 quotas between them.
    ///
    /// # Errors
    ///
    /// As `acquire`.
    pub fn acquire_all<I: IntoIterator<Item = Self>>(
        claims: I,
    ) -> impl Future<Output = Outcome<Vec<PlanPermit>>> + Send + use<I> {
        let claims = Vec::from_iter(claims.into_iter().take(MAX_STACK + 1));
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
    pub async fn peek(self) -> Outcome<Vec<Status>> {
        self.administer(Action::Peek, None).await
    }

    /// [`peek`](Self::peek), for a caller that is not async.
    ///
    /// # Errors
    ///
    /// As `peek`.
    pub fn peek_blocking(self) -> Outcome<Vec<Status>> {
        block_on(self.peek())
    }

    /// [`Limiter::reset`](crate::Limiter::reset), for each of the quotas. Slots stay taken.
    ///
    /// # Errors
    ///
    /// As `peek`.
    pub async fn reset(self) -> Outcome<()> {
        self.administer(Action::Reset, None).await.map(drop)
    }

    /// [`reset`](Self::reset), for a caller that is not async.
    ///
    /// # Errors
    ///
    /// As `peek`.
    pub fn reset_blocking(self) -> Outcome<()> {
        block_on(self.reset())
    }

    pub(super) async fn administer(
        self,
        action: Action,
        began: Option<Micros>,
    ) -> Outcome<Vec<Status>> {
        let (mut expansion, parts) = (Expansion::default(), slice::from_ref(&self));
        expansion.began = began;
        expansion.expand(parts).await?;
        let is_meant = |one: &&Claim| action == Action::Peek || !one.request.limit.coded.is_slots();
        let each = expansion
            .iter()
            .filter(is_meant)
            .map(|one| administer_since(one, action, expansion.began));
        // Each reset has to be sent, or kept for later, even if another fails.
        let outcomes = join_all(Vec::from_iter(each)).await;
        Outcome::from_iter(outcomes).map_err(|error| super::expansion::explain(error, parts))
    }

    pub(super) fn plan_name(&self) -> String {
        let name = self.plan.as_ref().map(|plan| &plan.name[..]);
        String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
    }

    pub(super) fn renamed(&self, name: &'static str) -> Self {
        let mut other = self.clone();
        let charge = &mut other.claim.request.limit.charge;
        charge.budget = Budget::new(name, charge.budget.subject(), &charge.rule, false);
        other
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
