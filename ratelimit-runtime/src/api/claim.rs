//! One limit's part in a call, from before the decision until after it.

use std::fmt;
use std::time::Duration;

use crate::model::error::Flaw;
use crate::model::operation::{Answer, Charge};
use crate::model::status::{DecidedBy, Status};
use crate::model::time::Micros;
use crate::runtime::Runtime;
use crate::runtime::config::OnOutage;
use crate::store::redis::driver::Lane;

/// A call on one limit that has not been made yet, from [`Limiter::claim`](crate::Limiter::claim).
///
/// Give it a cost or a time to wait, then acquire it alone or with others in
/// [`acquire_all`](crate::acquire_all). It holds its own copy of the key.
#[derive(Clone)]
#[must_use = "a claim limits nothing until it is acquired"]
pub struct Claim {
    /// Where a stack claims one budget twice, the first claim's charge has both costs.
    pub(crate) charge: Charge,
    pub(crate) cost: u64,
    pub(crate) terms: Terms,
    pub(crate) lease: bool,
    pub(crate) on_outage: Option<OnOutage>,
    pub(crate) patience: Micros,
    /// `None` is the global runtime.
    pub(crate) runtime: Option<Runtime>,
    pub(crate) lane: Lane,
    pub(crate) grant: Grant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Terms {
    Limited,
    Unlimited,
    Invalid(Flaw),
}

/// How a claim was let through.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    pub decided_by: DecidedBy,
    /// It grants nothing where a shadow limit would have refused.
    pub answer: Answer,
    /// Whether some store counted the call, and so can settle it.
    pub counted: bool,
}

impl Grant {
    #[inline]
    pub fn counted(decided_by: DecidedBy, answer: Answer) -> Self {
        Self {
            decided_by,
            answer,
            counted: answer.granted > 0,
        }
    }

    /// Lets a call through with nothing known of its budget.
    #[inline]
    pub fn free(decided_by: DecidedBy, charge: &Charge) -> Self {
        let answer = Answer {
            granted: 1,
            remaining: charge.rule.capacity,
            ..Answer::default()
        };
        Self {
            decided_by,
            answer,
            counted: false,
        }
    }
}

impl Claim {
    /// The permits that the call takes; 1 by default. A cost of 0 always passes.
    #[inline]
    pub fn cost(mut self, cost: u64) -> Self {
        self.cost = cost;
        self
    }

    /// Waits up to this long for the permits, in turn with this process's other waiters. The call
    /// fails at once when they are known to come later than that.
    ///
    /// In [`acquire_all`](crate::acquire_all), the longest wait applies to the whole call.
    #[inline]
    pub fn wait(mut self, at_most: Duration) -> Self {
        self.patience = at_most.into();
        self
    }

    #[inline]
    pub(crate) fn is_shadow(&self) -> bool {
        self.charge.budget.shadow
    }

    /// How the limit stands, once the call has been admitted.
    #[inline]
    pub(crate) fn status(&self) -> Status {
        Status::new(&self.charge, &self.grant.answer)
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim")
            .field("name", &self.charge.budget.name)
            .field("cost", &self.cost)
            .finish_non_exhaustive()
    }
}
