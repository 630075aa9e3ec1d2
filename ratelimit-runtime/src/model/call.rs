//! One limit's part in a call: as it was asked for, as it was resolved, and as it was granted.

use std::time::Duration;

use ratelimit_quota::{MAX_LOCKOUT_STEPS, MIN_SPAN};

use super::alert::Levels;
use super::error::Flaw;
use super::operation::{Answer, Charge};
use super::plans::PlanTag;
use super::quota::{Algorithm, MAX_SPAN, Rule, Zone};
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
    /// The plan that gave it `coded`.
    pub plan: PlanTag,
}

impl Terms {
    /// Whether a limit's settings go with its quota.
    #[inline(always)]
    pub fn of(rule: &Rule, lease: bool, lockout: &[Duration], alert_at: Levels) -> Self {
        let is_in_range = |step| (MIN_SPAN..=MAX_SPAN.duration()).contains(step);
        Self::Invalid(match rule.algorithm {
            _ if rule.is_reported() && (lease || !lockout.is_empty() || !alert_at.is_empty()) => {
                Flaw::ReportedWithOptions
            }
            Algorithm::TokenBucket if lease => Flaw::LeasedBucket,
            Algorithm::FixedWindow if !rule.zone.is_known() => Flaw::Quota(Zone::UNKNOWN),
            _ if !alert_at.is_empty() && !rule.ends_at_once() => Flaw::AlertWindow,
            _ if lockout.is_empty() => return Self::Limited,
            _ if lockout.len() > MAX_LOCKOUT_STEPS || !lockout.iter().all(is_in_range) => {
                Flaw::LockoutSteps
            }
            _ if lease => Flaw::LeasedLockout,
            _ => return Self::Limited,
        })
    }
}

impl Resolved {
    /// Puts another quota in the place of the caller's own. `None` is unlimited.
    #[inline]
    pub fn take_rule(&mut self, rule: Result<Option<Rule>, &'static str>) {
        let charge = &mut self.charge;
        (self.coded, self.terms) = match rule {
            Ok(Some(rule)) if !rule.is_unlimited() => (
                rule,
                Terms::of(&rule, self.lease, charge.lockout, charge.alert_at),
            ),
            Ok(_) => (Rule::NONE, Terms::Unlimited),
            Err(flaw) => (Rule::NONE, Terms::Invalid(Flaw::Quota(flaw))),
        };
        charge.rule = self.coded;
        charge.budget.count_by(&self.coded);
    }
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
