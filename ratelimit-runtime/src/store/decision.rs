//! What a store makes of a call.

use crate::model::call::Grant;
use crate::model::failure::{Failure, Fault, Overload};
use crate::model::operation::Answer;
use crate::model::refusal::{Denial, Origin};
use crate::model::subset::Subset;

/// Whichever it is, the call's grants hold what the store has charged so far.
pub(crate) enum Decision {
    Granted,
    Denied(Denial, Origin),
    Undecided(Undecided),
}

/// An answer to a lone limit that the store can give as it stands.
pub(crate) enum AtHand {
    Granted(Grant),
    /// By a remembered denial.
    Denied(Answer),
}

/// The limits of a call that the store could not decide.
#[derive(Default)]
pub(crate) struct Undecided {
    /// The store works, but could not take them in time, or took them ahead of a late charge.
    pub overloaded: Subset,
    pub overload: Overload,
    /// The store is down for them, because of `fault`.
    pub unanswered: Subset,
    pub fault: Option<Fault>,
    /// They have room, and are to be asked again if the outage policy admits the others.
    pub postponed: Subset,
}

impl Undecided {
    pub fn because(limits: Subset, failure: Failure) -> Self {
        let mut undecided = Self::default();
        undecided.add(limits, failure);
        undecided
    }

    pub fn add(&mut self, limits: Subset, failure: Failure) {
        match failure {
            Failure::Outage(fault) => {
                (self.unanswered, self.fault) = (self.unanswered | limits, Some(fault));
            }
            Failure::Overloaded(cause) => {
                (self.overloaded, self.overload) = (self.overloaded | limits, cause);
            }
            Failure::Scattered => self.overloaded = self.overloaded | limits,
        }
    }

    pub fn failed(&self) -> Subset {
        self.overloaded | self.unanswered
    }
}
