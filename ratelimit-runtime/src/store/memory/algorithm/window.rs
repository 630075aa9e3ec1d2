//! The counter, the fixed window and the calendar period: at most the limit until the window ends.

use super::Usage;
use crate::model::quota::Rule;
use crate::model::time::Micros;

#[derive(Default)]
pub(super) struct Window {
    used: u64,
    pub ends: Micros,
}

impl Usage for Window {
    #[inline]
    fn used(&self, _: &Rule, now: Micros) -> u64 {
        if now < self.ends { self.used } else { 0 }
    }

    #[inline]
    fn free_at(&self, _: &Rule, _: Micros, _: u64) -> Micros {
        self.ends
    }

    #[inline]
    fn advance(&mut self, rule: &Rule, now: Micros) {
        if self.used(rule, now) == 0 {
            *self = Self {
                used: 0,
                ends: rule.window_at(now).end,
            };
        }
    }

    #[inline]
    fn charge(&mut self, _: &Rule, amount: u64, _: Micros) -> Micros {
        self.used += amount;
        self.ends
    }

    /// Each window has its own generation, so the stamp has nothing to add.
    fn refund(&mut self, _: &Rule, _: u64, amount: u64, _: Micros) {
        self.used = self.used.saturating_sub(amount);
    }
}
