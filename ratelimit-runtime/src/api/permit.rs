//! An admitted call, and the way to correct what it cost.

use std::cmp::Ordering;
use std::fmt;
use std::time::Duration;

use crate::api::claim::Claim;
use crate::model::operation::{Action, Charge, MAX_USED};
use crate::model::status::{DecidedBy, Status};
use crate::runtime::current;

/// Proof that a call was admitted. Dropping it gives nothing back.
pub struct Permit(pub(crate) Claim);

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
        self.0.status()
    }

    /// Where the call was decided: [`DecidedBy::Outage`] if Redis did not answer.
    #[must_use]
    pub fn decided_by(&self) -> DecidedBy {
        self.0.grant.decided_by
    }

    /// Whether this is a shadow limit that would have refused the call.
    #[must_use]
    pub fn would_refuse(&self) -> bool {
        self.0.grant.answer.granted == 0
    }

    /// Corrects the call's cost to `actual`.
    ///
    /// What was not used goes back to the window that was charged, unless that has passed. An
    /// excess is recorded as debt, even beyond the limit, and later calls wait it out.
    ///
    /// It never waits: the change is queued ahead of this process's next call, with one exception
    /// under [`Config::spawn_on`](crate::Config::spawn_on). If Redis does not answer, the change is
    /// lost; so it is if the process exits first, which [`flush`](crate::flush) prevents.
    pub fn settle(self, actual: u64) {
        let Claim {
            charge,
            cost,
            grant,
            lane,
            ..
        } = self.0;
        if !grant.counted {
            return;
        }
        let (action, charge) = match actual.cmp(&cost) {
            Ordering::Equal => return,
            Ordering::Less => {
                let (amount, receipt) = (cost - actual, grant.answer.receipt);
                (Action::Refund { amount, receipt }, charge.costing(cost))
            }
            // A limit of 0 refuses everything already, and could never pay a debt off.
            Ordering::Greater if charge.rule.capacity == 0 => return,
            Ordering::Greater => {
                let (rule, cost) = (charge.rule.coarsened(), (actual - cost).min(MAX_USED));
                (
                    Action::Owe,
                    Charge {
                        rule,
                        cost,
                        ..charge
                    },
                )
            }
        };
        match self.0.runtime.as_ref().or_else(|| current::global().ok()) {
            Some(runtime) if grant.decided_by == DecidedBy::Outage => {
                runtime.0.settle_fallback(action, &charge)
            }
            Some(runtime) => runtime.0.settle(lane, action, &charge),
            None => {}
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
