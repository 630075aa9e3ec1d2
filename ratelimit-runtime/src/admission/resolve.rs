//! Stage 1: turns the caller's quota into the rule and key that are in force now.

use super::Admission;
use crate::model::call::{Request, Resolved};
use crate::model::key::Budget;
use crate::model::operation::Charge;

impl Admission {
    #[inline(always)]
    pub(super) fn resolve(&self, request: &Request) -> Resolved {
        let Request { name, rule, .. } = *request;
        let shadow = request.options.shadow;
        Resolved {
            charge: Charge {
                budget: Budget::new(name, request.subject, &rule, shadow),
                rule,
                cost: request.cost,
                enforced: !shadow,
            },
            terms: request.terms,
            options: request.options,
        }
    }
}
