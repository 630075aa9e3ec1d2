//! An admitted call, and the way to correct what it cost.

use std::fmt;
use std::time::Duration;

use ratelimit_macros::blocking_twin;

use super::admit::Keep;
use super::claim::Claim;
use super::debts::Debts;
use crate::admission::Admission;
use crate::model::call::{Grant, Resolved};
use crate::model::operation::Charge;
use crate::model::report::Report;
use crate::model::status::{DecidedBy, Status};
use crate::runtime::{Runtime, current};

/// Proof that a call was admitted. Dropping it gives nothing back.
///
/// For a plan's list of quotas it shows the one with the least left, and settles them all.
pub struct Permit {
    pub(crate) charge: Charge,
    pub(crate) grant: Grant,
    /// `None` is the global runtime.
    pub(crate) runtime: Option<Runtime>,
    /// Such a permit stays inside a [`Slot`](crate::Slot).
    pub(crate) is_for_slots: bool,
    /// Those of the limited function whose body has the permit.
    pub(crate) debts: Option<Debts>,
    /// Those for a plan's further quotas.
    pub(crate) others: Box<[Permit]>,
}

impl Keep for Permit {
    #[inline(always)]
    fn keep(claim: &Claim, limit: &Resolved, grant: &Grant, runtime: Option<&Runtime>) -> Self {
        Self {
            // Where a stack claims one budget twice, the first limit has the cost of both.
            charge: limit.charge.costing(claim.request.limit.charge.cost),
            grant: *grant,
            runtime: runtime.cloned(),
            is_for_slots: claim.request.limit.coded.is_slots(),
            debts: None,
            others: Box::default(),
        }
    }
}

impl Permit {
    /// The permits in each window; `u64::MAX` if unlimited.
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.status().limit()
    }

    /// The permits that were left after this call. From a lease, it is an estimate.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.status().remaining()
    }

    /// How long after this call the whole budget is free again, if nothing more is taken.
    #[must_use]
    pub fn reset_after(&self) -> Duration {
        self.status().reset_after()
    }

    /// How the limit stood after this call.
    #[must_use]
    pub fn status(&self) -> Status {
        let tightness = |one: &&Self| (one.is_for_slots, one.grant.answer.remaining);
        self.all()
            .min_by_key(tightness)
            .unwrap_or(self)
            .own_status()
    }

    /// How each of a plan's quotas stood after this call, the shortest window first.
    pub fn statuses(&self) -> impl Iterator<Item = Status> {
        self.all().map(Self::own_status)
    }

    #[inline]
    pub(crate) fn own_status(&self) -> Status {
        Status::new(&self.charge, &self.grant.answer)
    }

    #[inline]
    pub(crate) fn all(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::once(self).chain(&self.others)
    }

    /// A copy that can only be read.
    pub(crate) fn uncounted(&self) -> Self {
        Self {
            grant: Grant {
                counted: false,
                ..self.grant
            },
            runtime: self.runtime.clone(),
            others: Box::default(),
            ..*self
        }
    }

    /// Where the call was decided: [`DecidedBy::Outage`] if Redis did not answer.
    #[must_use]
    pub fn decided_by(&self) -> DecidedBy {
        self.grant.decided_by
    }

    /// Whether this is a shadow limit that would have refused the call.
    #[must_use]
    pub fn would_refuse(&self) -> bool {
        self.all().any(|one| one.grant.would_refuse())
    }

    /// Corrects the call's cost to `actual`.
    ///
    /// What was not used goes back to the window that was charged, unless that has passed. An
    /// excess is recorded as debt, even beyond the limit, and later calls wait it out.
    ///
    /// It never waits: the change is queued ahead of this process's next call, and a normal exit
    /// sends it. In an outage it waits for Redis, unless it was already on its way.
    ///
    /// A function with `permit = …` does not return until a debt that its body settled has reached
    /// Redis. Elsewhere, use [`settle_and_wait`](Self::settle_and_wait) if the process may be frozen
    /// or killed.
    pub fn settle(self, actual: u64) {
        self.send(actual, self.debts.filter(|_| actual > self.charge.cost));
    }

    /// [`settle`](Self::settle), with a future that ends once the change has reached Redis, or is
    /// waiting out an outage. The change is sent even if the future is dropped.
    #[blocking_twin(settle_and_wait_blocking)]
    pub fn settle_and_wait(self, actual: u64) -> impl Future<Output = ()> + Send {
        let debts = Debts::none();
        self.send(actual, Some(debts));
        debts.arrived()
    }

    pub(super) fn send(&self, actual: u64, debts: Option<Debts>) {
        if let Some(admission) = self.admission() {
            for one in self.all() {
                admission.settle(&one.charge, &one.grant, actual, debts.map(Debts::add));
            }
        }
    }

    pub(crate) fn admission(&self) -> Option<&Admission> {
        let runtime = self.runtime.as_ref().or(current::started())?;
        Some(runtime.admission().ok()?)
    }

    /// Says what came of a call on a [`Quota::reported`](crate::Quota::reported), and does nothing on
    /// any other. It never waits. A call that makes no report holds up the next to ask by 1.5 seconds.
    pub fn report(self, report: Report) {
        if let Some(admission) = self.admission() {
            admission.follow(&self.charge, &self.grant, report);
        }
    }

    /// Gives the whole cost back: `settle(0)`.
    pub fn refund(self) {
        self.settle(0);
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("status", &self.status())
            .field("decided_by", &self.decided_by())
            .finish_non_exhaustive()
    }
}
