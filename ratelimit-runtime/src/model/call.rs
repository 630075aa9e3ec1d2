//! One limit's part in a call: as it was asked for, as it was resolved, and as it was granted.

use super::error::Flaw;
use super::operation::{Answer, Charge};
use super::quota::Rule;
use super::status::DecidedBy;
use super::time::Micros;

/// What a caller asks of one limit.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    /// As the caller's code has it. Most calls are decided on this very value, without a copy.
    pub limit: Resolved,
    pub max_wait: Micros,
}

impl Request {
    #[inline(always)]
    pub fn name(&self) -> &'static str {
        self.limit.charge.budget.name
    }
}

/// Whether there is a quota to count against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Terms {
    Limited,
    Unlimited,
    /// Its `skip_if` was true, so it has no subject either.
    Skipped,
    Invalid(Flaw),
    /// An operator has blocked the subject for so long yet. Only resolving finds that.
    Blocked(Micros),
}

/// One limit of a call, under the rule that is in force.
#[derive(Clone, Copy)]
pub(crate) struct Resolved {
    pub charge: Charge,
    /// The quota in the caller's code, or [`Rule::NONE`] if it has none.
    pub coded: Rule,
    pub terms: Terms,
    pub lease: bool,
    /// Whether the request has a lockout, which an override may have taken from `charge`.
    pub has_lockout: bool,
}

/// How one limit let a call through.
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

    /// Whether this is a shadow limit that would have refused the call.
    #[inline]
    pub fn would_refuse(&self) -> bool {
        self.answer.granted == 0
    }
}
