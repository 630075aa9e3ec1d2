//! The token bucket: a burst of tokens at most, and the limit more each window.

use super::Usage;
use crate::model::quota::{MAX_SPAN, Rule};
use crate::model::time::Micros;

#[derive(Default)]
pub(super) struct Bucket {
    /// What is missing from a full bucket at `as_of`, in parts: a token has one for each
    /// microsecond of the window. So `rate` parts refill each microsecond, and no fraction is lost.
    missing: u128,
    as_of: Micros,
    /// The limit at the last grant.
    rate: u64,
}

#[inline]
fn parts(tokens: u64, rule: &Rule) -> u128 {
    u128::from(tokens) * u128::from(rule.per.0)
}

#[inline(always)]
fn divide_up(parts: u128, divisor: u64) -> u64 {
    match u64::try_from(parts) {
        // The usual case, and several times as fast.
        Ok(parts) => parts.div_ceil(divisor),
        Err(_) => u64::try_from(parts.div_ceil(divisor.into())).unwrap_or(u64::MAX),
    }
}

impl Bucket {
    /// A refund works out what has refilled since its grant, which needs one rate throughout.
    #[inline]
    pub fn changes_rate(&self, rule: &Rule) -> bool {
        self.rate != rule.limit
    }

    /// A debt is no grant, so it keeps the rate. Its ceiling keeps every wait in range.
    pub fn terms_of_debt(&self, rule: &Rule, debt: u64) -> (Rule, u64) {
        let limit = if self.missing > 0 {
            self.rate
        } else {
            rule.limit
        };
        let ceiling = (2 * MAX_SPAN.0 / rule.per.0).saturating_mul(limit);
        let room = ceiling.saturating_sub(self.used(rule, self.as_of));
        (Rule { limit, ..*rule }, debt.min(room))
    }

    #[inline]
    fn refilled_in(&self, span: Micros) -> u128 {
        u128::from(span.0) * u128::from(self.rate)
    }

    #[inline]
    fn missing_at(&self, now: Micros) -> u128 {
        self.missing
            .saturating_sub(self.refilled_in(now - self.as_of))
    }
}

impl Usage for Bucket {
    #[inline(always)]
    fn used(&self, rule: &Rule, now: Micros) -> u64 {
        divide_up(self.missing_at(now), rule.per.0)
    }

    #[inline(always)]
    fn free_at(&self, rule: &Rule, now: Micros, target: u64) -> Micros {
        let excess = self.missing_at(now).saturating_sub(parts(target, rule));
        now + Micros(divide_up(excess, self.rate))
    }

    #[inline]
    fn advance(&mut self, _: &Rule, now: Micros) {
        (self.missing, self.as_of) = (self.missing_at(now), now);
    }

    #[inline]
    fn charge(&mut self, rule: &Rule, amount: u64, _: Micros) -> Micros {
        self.missing += parts(amount, rule);
        self.rate = rule.limit;
        self.as_of
    }

    /// What has refilled since the grant has come back already, and must not come back twice.
    fn refund(&mut self, rule: &Rule, cost: u64, amount: u64, stamp: Micros) {
        let outstanding = parts(cost, rule).saturating_sub(self.refilled_in(self.as_of - stamp));
        self.missing = self
            .missing
            .saturating_sub(outstanding.min(parts(amount, rule)));
    }
}
