//! The counter, the fixed window and the calendar period: at most the limit until the window ends.

use super::Usage;
use crate::model::quota::Rule;
use crate::model::time::Micros;

#[derive(Default)]
pub(super) struct Window {
    used: u64,
    pub ends: Micros,
}

impl Window {
    /// Whether it is a calendar period that has ended, whose successor may start with some usage.
    #[inline]
    pub fn may_carry(&self, rule: &Rule, now: Micros) -> bool {
        rule.is_calendar() && self.ends <= now && self.used > 0
    }

    /// Until then a calendar period matters: it keeps its end, and the next one may overlap it.
    pub fn kept_until(&self, rule: &Rule) -> Micros {
        match rule.is_calendar() && !self.ends.is_zero() {
            true => self.ends + rule.per + rule.per / 8,
            false => Micros::ZERO,
        }
    }

    /// The share of the usage that falls into the period of `now`, after a new zone or anchor.
    #[cold]
    fn carried(&self, rule: &Rule, now: Micros) -> u64 {
        let period = rule.window_at(now);
        let share = (self.ends - period.start).0 as f64 / (period.end - period.start).0 as f64;
        (self.used as f64 * share).ceil() as u64
    }
}

impl Usage for Window {
    #[inline]
    fn used(&self, rule: &Rule, now: Micros) -> u64 {
        if now < self.ends {
            self.used
        } else if self.may_carry(rule, now) {
            self.carried(rule, now)
        } else {
            0
        }
    }

    #[inline]
    fn free_at(&self, rule: &Rule, now: Micros, _: u64) -> Micros {
        if now < self.ends {
            self.ends
        } else {
            rule.window_at(now).end
        }
    }

    #[inline]
    fn advance(&mut self, rule: &Rule, now: Micros) {
        if self.ends <= now || (self.used == 0 && !rule.is_calendar()) {
            *self = Self {
                used: self.used(rule, now),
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
