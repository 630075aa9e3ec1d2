//! Stage 1: turns the caller's quotas into the rules that are in force now.

use super::{Admission, AsRequest, Stack};
use crate::model::call::{Request, Resolved, Terms};
use crate::model::error::Flaw;
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::steering::overrides::InForce;
use crate::steering::record::Mode;

impl Admission {
    /// Whether resolving would leave a lone limit as it is.
    #[inline(always)]
    pub(super) fn stands_as_coded(&self, request: &Request) -> bool {
        let budget = &request.limit.charge.budget;
        (self.controller.as_ref()).is_none_or(|one| !one.overrides.may_apply(budget))
    }

    #[inline(always)]
    pub(super) fn resolve<S: Stack + ?Sized>(&self, stack: &S, now: Micros) -> S::Of<Resolved> {
        let mut limits = stack.map(|_, request| request.limit);
        for (at, item) in stack.items().iter().enumerate() {
            if !self.stands_as_coded(item.as_request()) {
                let mut limit = limits.as_ref()[at];
                self.apply_overrides(&mut limit, limits.as_ref(), now);
                limits.as_mut()[at] = limit;
            }
        }
        combine(limits.as_mut());
        if stack.items().len() > 1 && !stack.max_wait().is_zero() {
            wait_together(limits.as_mut());
        }
        limits
    }

    pub(super) fn overrides_of(&self, limit: &Resolved, now: Micros) -> InForce {
        let overrides = self.controller.as_ref().map(|one| &one.overrides);
        overrides.map_or_else(InForce::default, |all| all.in_force(limit, now))
    }

    /// Applies the number in force, and returns all that is.
    #[inline(always)]
    pub(super) fn renumber(
        &self,
        limit: &mut Resolved,
        stack: &[Resolved],
        now: Micros,
    ) -> InForce {
        let overrides = self.controller.as_ref().map(|one| &one.overrides);
        overrides.map_or_else(InForce::default, |all| all.renumber(limit, stack, now))
    }

    /// Returns for how long the number stands, if an override has set it.
    #[inline(never)]
    pub(super) fn apply_overrides(
        &self,
        limit: &mut Resolved,
        stack: &[Resolved],
        now: Micros,
    ) -> Option<Micros> {
        let in_force = self.renumber(limit, stack, now);
        let charge = &mut limit.charge;
        match (limit.terms, in_force.blocked_for, in_force.mode) {
            (Terms::Skipped, ..) | (_, None, None) => {}
            (_, Some(span), _) => limit.terms = Terms::Blocked(span),
            (_, _, Some(Mode::Off)) => (limit.terms, charge.rule) = (Terms::Unlimited, Rule::NONE),
            (_, _, Some(mode)) => {
                charge.enforced = mode == Mode::Enforce;
                // A lockout on the live budget would outlast the override.
                if !charge.enforced && !charge.budget.shadow {
                    charge.lockout = &[];
                }
            }
        }
        in_force.limit.map(|_| in_force.limit_ends - now)
    }
}

/// If one limit of a call waits, all do, with the highest priority that any of them states.
fn wait_together(limits: &mut [Resolved]) {
    let stated = limits.iter().map(|limit| limit.charge.priority);
    let priority = stated.filter(|&priority| priority != 0).max();
    for Resolved { charge, .. } in limits {
        (charge.waits, charge.priority) = (true, priority.unwrap_or(0));
    }
}

/// Two claims on one budget, such as a transfer to oneself, have to fit it together. So the first
/// takes the cost of both.
#[inline(always)]
fn combine(limits: &mut [Resolved]) {
    for index in 1..limits.len() {
        let (earlier, later) = limits.split_at_mut(index);
        let limit = &mut later[0];
        let Some(first) = first_on_budget(earlier, limit) else {
            continue;
        };
        let first = &mut earlier[first].charge;
        if first.rule == limit.charge.rule {
            first.cost = first.cost.saturating_add(limit.charge.cost);
        } else {
            limit.terms = Terms::Invalid(Flaw::ConflictingQuotas);
        }
    }
}

/// The earlier limit that counts against the same budget, and so stands for this one.
#[inline(always)]
pub(super) fn first_on_budget(earlier: &[Resolved], limit: &Resolved) -> Option<usize> {
    (earlier.iter()).position(|other| {
        [other.terms, limit.terms] == [Terms::Limited; 2]
            && other.charge.budget == limit.charge.budget
    })
}
