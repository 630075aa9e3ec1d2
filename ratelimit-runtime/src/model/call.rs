//! One limit's part in a call: as it was asked for, as it was resolved, and as it was granted.

use std::time::Duration;

use super::error::Flaw;
use super::key::Subject;
use super::on_outage::OnOutage;
use super::operation::{Answer, Charge};
use super::quota::Rule;
use super::status::DecidedBy;
use super::time::Micros;

/// What a caller asks of one limit.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub name: &'static str,
    pub subject: Subject,
    /// The quota in the caller's code, or [`Rule::NONE`] unless `terms` is `Limited`.
    pub rule: Rule,
    pub terms: Terms,
    pub options: Options,
    pub cost: u64,
    pub max_wait: Micros,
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub lease: bool,
    pub shadow: bool,
    /// `None` is the runtime's policy.
    pub on_outage: Option<OnOutage>,
    pub lockout: &'static [Duration],
}

/// A request under the rule and key that are in force now.
#[derive(Clone, Copy)]
pub(crate) struct Resolved {
    pub charge: Charge,
    /// The request's own rule.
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
