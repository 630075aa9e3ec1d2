//! What changes a budget outside a call: the twin of `amend.lua`.
//!
//! One process hears every answer of this store, in order. So it needs no history to tell a loss
//! from a refund or a reset, and nothing is sent to it twice.

use super::{AnyUsage, Ledger, Strikes, Usage};
use crate::model::operation::{Action, Charge, MAX_USED, Memory};
use crate::model::quota::{Algorithm, Rule};
use crate::model::time::Micros;

/// No refund of a grant of that generation, stamped until then, takes the usage below `used`.
pub(super) struct Floor {
    used: u64,
    generation: u64,
    until: Micros,
}

impl Ledger {
    /// Returns how much it put back that had been lost.
    pub(super) fn amend(
        &mut self,
        action: Action,
        charge: &Charge,
        now: Micros,
        generation: u64,
    ) -> u64 {
        let Charge { rule, cost, .. } = charge;
        let (used, clock, mut restored) = (self.used(rule, now), now.max(self.clock), 0);
        let owe = |ledger: &mut Self, amount, ends| ledger.owe(rule, amount, ends, now, generation);
        let changed = match action {
            Action::Refund { amount, receipt } => {
                receipt.generation == self.generation
                    && self.refund(rule, *cost, amount, receipt.stamp, now)
            }
            Action::Owe => owe(self, *cost, None),
            Action::CapRemaining(left) => {
                let floor = rule.capacity.saturating_sub(left);
                let changed = owe(self, floor.saturating_sub(used), None);
                self.set_floor(rule, floor, now);
                changed
            }
            Action::Raise { ends: Micros::ZERO } => owe(self, cost.saturating_sub(used), None),
            Action::Raise { ends } if ends > clock => {
                let ends = ends.min(clock + rule.per);
                owe(self, cost.saturating_sub(used), Some(ends)) | self.move_end(rule, ends, now)
            }
            Action::LateCharge(late) if late.ends > clock => match cost.checked_sub(late.confirmed)
            {
                Some(more) => owe(self, more, Some(late.ends)),
                None => {
                    let stamp = match &self.usage {
                        AnyUsage::Window(window) => window.ends,
                        AnyUsage::Log(_) => {
                            Micros((late.ends - rule.per).0.next_multiple_of(rule.slice.0))
                        }
                        _ => late.spent_at.min(clock),
                    };
                    self.refund(rule, late.confirmed, late.confirmed - cost, stamp, now)
                }
            },
            Action::Restore(Memory::Usage {
                generation, ends, ..
            }) if ends > clock && (used == 0 || generation != self.generation) => {
                restored = match rule.algorithm {
                    Algorithm::TokenBucket => (rule.refilled_in(ends - clock - Micros(1)) + 1)
                        .min(*cost)
                        .saturating_sub(used),
                    _ => *cost,
                };
                owe(self, restored, Some(ends)) | self.move_end(rule, ends, now)
            }
            Action::Restore(Memory::Pause { ends, strikes, .. }) => {
                let known = self.strikes.as_ref();
                if strikes > 0 && known.is_none_or(|one| one.lockout_ends < ends) {
                    let strikes = Strikes::new(strikes.into(), ends, charge.lockout);
                    (self.strikes, restored) = (Some(Box::new(strikes)), 1);
                }
                if ends > clock.max(self.paused_until) {
                    (self.paused_until, restored) = (ends, 1);
                }
                false
            }
            Action::Reset | Action::LateReset(_) => {
                self.advance(rule, now);
                self.usage = Self::new(rule).usage;
                if (self.strikes.take()).is_some_and(|one| one.lockout_ends == self.paused_until) {
                    self.paused_until = Micros::ZERO;
                }
                true
            }
            Action::Pause(span) => {
                self.advance(rule, now);
                self.paused_until = self.paused_until.max(self.clock + span);
                true
            }
            Action::Resume if self.is_paused(now) || !rule.is_calendar() => {
                self.advance(rule, now);
                self.paused_until = Micros::ZERO;
                true
            }
            _ => false,
        };
        if changed && self.is_idle(rule, now) {
            *self = Self {
                strikes: self.strikes.take(),
                generation: self.generation,
                ..Self::new(rule)
            };
        }
        restored
    }

    /// With `ends`, the permits were spent earlier, and count until then.
    pub fn owe(
        &mut self,
        rule: &Rule,
        amount: u64,
        ends: Option<Micros>,
        now: Micros,
        generation: u64,
    ) -> bool {
        let used = self.used(rule, now);
        let amount = amount.min(MAX_USED.saturating_sub(used));
        if amount == 0 {
            return false;
        }
        self.advance(rule, now);
        let (rule, amount) = match &self.usage {
            AnyUsage::Bucket(bucket) => bucket.terms_of_debt(rule, amount),
            _ => (*rule, amount),
        };
        let spent_by = ends.map_or(self.clock, |ends| ends - rule.per);
        self.charge(&rule, amount, spent_by, generation);
        if let Some(ends) = ends.filter(|_| used == 0) {
            self.move_end(&rule, ends, now);
        }
        true
    }

    /// Only a counter's end is not the clock's to say.
    fn move_end(&mut self, rule: &Rule, ends: Micros, now: Micros) -> bool {
        let is_running = rule.algorithm == Algorithm::Counter && self.used(rule, now) > 0;
        if is_running && let AnyUsage::Window(window) = &mut self.usage {
            window.ends = ends;
        }
        is_running
    }

    fn refund(
        &mut self,
        rule: &Rule,
        cost: u64,
        mut amount: u64,
        stamp: Micros,
        now: Micros,
    ) -> bool {
        let used = self.used(rule, now);
        if used == 0 {
            return false;
        }
        if let Some(floor) = &self.floor
            && floor.generation == self.generation
            && stamp <= floor.until
        {
            amount = amount.min(used.saturating_sub(floor.used));
        }
        self.advance(rule, now);
        with_usage!(&mut self.usage, usage => usage.refund(rule, cost, amount, stamp));
        true
    }

    fn set_floor(&mut self, rule: &Rule, mut used: u64, now: Micros) {
        if used == 0 || self.used(rule, now) == 0 {
            return;
        }
        let clock = now.max(self.clock);
        let until = match &self.usage {
            AnyUsage::Window(window) => {
                if let Some(earlier) = &self.floor
                    && earlier.generation == self.generation
                {
                    used = used.max(earlier.used);
                }
                window.ends
            }
            // A lease is stamped up to a second ahead.
            AnyUsage::Log(_) => clock + rule.slice + Micros::SECOND,
            _ => clock,
        };
        self.floor = Some(Box::new(Floor {
            used,
            generation: self.generation,
            until,
        }));
    }
}
