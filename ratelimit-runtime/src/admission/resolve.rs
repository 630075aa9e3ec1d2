//! Stage 1: turns the caller's quota into the rule and key that are in force now.

use super::Admission;
use crate::model::call::{Request, Resolved, Terms};
use crate::model::key::Budget;
use crate::model::operation::Charge;
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::steering::overrides::InForce;
use crate::steering::record::Mode;

impl Admission {
    #[inline(always)]
    pub(super) fn resolve(&self, request: &Request, now: Micros) -> Resolved {
        let mut limit = as_coded(request);
        if (self.controller.as_ref())
            .is_some_and(|one| one.overrides.may_apply(&limit.charge.budget))
        {
            self.apply_overrides(&mut limit, now);
        }
        limit
    }

    pub(super) fn overrides_of(&self, budget: &Budget, now: Micros) -> InForce {
        let controller = self.controller.as_ref();
        controller.map_or_else(InForce::default, |one| one.overrides.in_force(budget, now))
    }

    /// No override changes the budget, so usage is kept.
    #[inline(never)]
    fn apply_overrides(&self, limit: &mut Resolved, now: Micros) {
        let (in_force, charge) = (
            self.overrides_of(&limit.charge.budget, now),
            &mut limit.charge,
        );
        if let Some(number) = in_force.limit {
            charge.rule = charge.rule.with_limit(number);
        }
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
    }
}

#[inline(always)]
pub(super) fn as_coded(request: &Request) -> Resolved {
    let Request { name, rule, .. } = *request;
    let shadow = request.options.shadow;
    Resolved {
        charge: Charge {
            lockout: request.options.lockout,
            on_outage: request.options.on_outage,
            ..Charge::new(
                Budget::new(name, request.subject, &rule, shadow),
                rule,
                request.cost,
            )
        },
        coded: rule,
        terms: request.terms,
        lease: request.options.lease,
        has_lockout: !request.options.lockout.is_empty(),
    }
}
