//! The in-process twins of the Lua modules. They give identical answers, and do no I/O.
//!
//! This file mirrors `operation.lua`, and the others the scripts of the same names.

mod bucket;
mod sliding;
mod window;

use bucket::Bucket;
use sliding::Log;
use window::Window;

use crate::model::operation::{Action, Answer, Charge, MAX_USED, Receipt};
use crate::model::quota::{Algorithm, Rule};
use crate::model::time::Micros;

/// How an algorithm counts. A refused call leaves no trace, so reading takes `&self`.
trait Usage {
    /// The permits in use at `now`.
    fn used(&self, rule: &Rule, now: Micros) -> u64;
    /// When the usage, which at `now` is above `target`, will have fallen to it.
    fn free_at(&self, rule: &Rule, now: Micros, target: u64) -> Micros;
    /// Forgets what no longer counts at `now`. It comes before each of the changes below.
    fn advance(&mut self, rule: &Rule, now: Micros);
    /// Adds usage, and returns its stamp.
    fn charge(&mut self, rule: &Rule, amount: u64, spent_by: Micros) -> Micros;
    /// Gives back `amount` of a grant of `cost`.
    fn refund(&mut self, rule: &Rule, cost: u64, amount: u64, stamp: Micros);
}

enum AnyUsage {
    Window(Window),
    Log(Log),
    Bucket(Bucket),
}

macro_rules! with_usage {
    ($any:expr, $usage:ident => $body:expr) => {
        match $any {
            AnyUsage::Window($usage) => $body,
            AnyUsage::Log($usage) => $body,
            AnyUsage::Bucket($usage) => $body,
        }
    };
}

/// All that is known of one budget: what a Redis key holds.
pub(crate) struct Ledger {
    generation: u64,
    /// The latest time at which it changed. A step back from there grants nothing extra.
    clock: Micros,
    paused_until: Micros,
    usage: AnyUsage,
}

impl Ledger {
    pub fn new(algorithm: Algorithm) -> Self {
        let usage = match algorithm {
            Algorithm::Counter | Algorithm::FixedWindow => AnyUsage::Window(Window::default()),
            Algorithm::SlidingLog | Algorithm::SlidingWindow => AnyUsage::Log(Log::default()),
            Algorithm::TokenBucket => AnyUsage::Bucket(Bucket::default()),
        };
        Self {
            generation: 0,
            clock: Micros::ZERO,
            paused_until: Micros::ZERO,
            usage,
        }
    }

    /// A sliding log as Redis holds it. The slices, each a stamp and a count, come oldest first.
    pub fn of_log(
        clock: Micros,
        paused_until: Micros,
        slices: impl Iterator<Item = (Micros, u64)>,
    ) -> Self {
        Self {
            generation: 0,
            clock,
            paused_until,
            usage: AnyUsage::Log(slices.collect()),
        }
    }

    /// The answer to a `Check`.
    pub fn check(&self, charge: &Charge, now: Micros) -> Answer {
        let fits = charge.cost <= self.room(&charge.rule, now);
        self.answer(charge, now, fits.into(), Micros::ZERO)
    }

    pub fn changed_at(&self) -> Micros {
        self.clock
    }

    /// In a table, a later generation is a larger number.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    #[inline(always)]
    pub fn used(&self, rule: &Rule, now: Micros) -> u64 {
        with_usage!(&self.usage, usage => usage.used(rule, now.max(self.clock)))
    }

    #[inline]
    fn is_paused(&self, now: Micros) -> bool {
        self.paused_until > now.max(self.clock)
    }

    /// The permits that a call could take at `now`.
    #[inline(always)]
    pub fn room(&self, rule: &Rule, now: Micros) -> u64 {
        if self.is_paused(now) {
            0
        } else {
            rule.capacity.saturating_sub(self.used(rule, now))
        }
    }

    /// Whether it holds nothing that a new ledger would not, as when a Redis key expires.
    pub fn is_unused(&self, rule: &Rule, now: Micros) -> bool {
        self.clock <= now && !self.is_paused(now) && self.used(rule, now) == 0
    }

    /// Applies one charge of an operation. For `Take` and `Check`, `allowed` is whether the
    /// call's other budgets let it through. `generation` has not been used on this budget before.
    #[inline(always)]
    pub fn apply(
        &mut self,
        action: Action,
        charge: &Charge,
        allowed: bool,
        now: Micros,
        generation: u64,
    ) -> Answer {
        let Charge { rule, cost, .. } = charge;
        match action {
            Action::Take | Action::Check => {
                let granted = allowed && *cost <= self.room(rule, now);
                let mut stamp = Micros::ZERO;
                if granted && *cost > 0 && action == Action::Take {
                    self.advance(rule, now);
                    stamp = self.charge(rule, *cost, self.clock, generation);
                }
                self.answer(charge, now, granted.into(), stamp)
            }
            Action::Lease { life } => self.lease(charge, life, now, generation),
            _ => {
                self.amend(action, charge, now, generation);
                self.answer(&charge.costing(0), now, 0, Micros::ZERO)
            }
        }
    }

    fn lease(&mut self, charge: &Charge, mut life: Micros, now: Micros, generation: u64) -> Answer {
        let Charge { rule, cost, .. } = charge;
        let room = self.room(rule, now);
        let (mut granted, mut stamp) = ((*cost).min(room / 16), Micros::ZERO);
        if granted < 2 {
            (granted, life) = (0, Micros::ZERO);
        } else {
            if room < self.used(rule, now) {
                life = life.min(rule.per / 50);
            }
            self.advance(rule, now);
            stamp = self.charge(rule, granted, self.clock + life, generation);
        }
        Answer {
            retry_after: life,
            ..self.answer(charge, now, granted, stamp)
        }
    }

    fn amend(&mut self, action: Action, charge: &Charge, now: Micros, generation: u64) {
        let Charge { rule, cost, .. } = charge;
        let used = self.used(rule, now);
        let debt = (*cost).min(MAX_USED.saturating_sub(used));
        match action {
            Action::Refund { receipt, .. }
                if used == 0 || receipt.generation != self.generation =>
            {
                return;
            }
            Action::Owe if debt == 0 => return,
            _ => self.advance(rule, now),
        }
        match action {
            Action::Refund { amount, receipt } => {
                with_usage!(&mut self.usage, usage => usage.refund(rule, *cost, amount, receipt.stamp));
            }
            Action::Owe => {
                let (rule, debt) = match &self.usage {
                    AnyUsage::Bucket(bucket) => bucket.terms_of_debt(rule, debt),
                    _ => (*rule, debt),
                };
                self.charge(&rule, debt, self.clock, generation);
            }
            Action::Reset => self.usage = Self::new(rule.algorithm).usage,
            Action::Pause(span) => self.paused_until = self.paused_until.max(self.clock + span),
            Action::Resume => self.paused_until = Micros::ZERO,
            Action::Take | Action::Check | Action::Lease { .. } => {}
        }
        if self.is_unused(rule, now) {
            *self = Self::new(rule.algorithm);
        }
    }

    #[inline(always)]
    fn advance(&mut self, rule: &Rule, now: Micros) {
        self.clock = self.clock.max(now);
        with_usage!(&mut self.usage, usage => usage.advance(rule, self.clock));
    }

    #[inline(always)]
    fn charge(&mut self, rule: &Rule, amount: u64, spent_by: Micros, generation: u64) -> Micros {
        let new_rate = matches!(&self.usage, AnyUsage::Bucket(bucket) if bucket.changes_rate(rule));
        if new_rate || self.used(rule, self.clock) == 0 {
            self.generation = generation;
        }
        with_usage!(&mut self.usage, usage => usage.charge(rule, amount, spent_by))
    }

    /// When no pause stands and the usage, now `used`, is at most `target`; zero if that is so.
    #[inline(always)]
    fn free_at(&self, rule: &Rule, now: Micros, used: u64, target: u64) -> Micros {
        let mut moment = Micros::ZERO;
        if used > target {
            let clock = now.max(self.clock);
            moment = with_usage!(&self.usage, usage => usage.free_at(rule, clock, target));
        }
        if self.is_paused(now) {
            moment = moment.max(self.paused_until);
        }
        moment
    }

    #[inline(always)]
    fn answer(&self, charge: &Charge, now: Micros, granted: u64, stamp: Micros) -> Answer {
        let Charge { rule, cost, .. } = charge;
        let used = self.used(rule, now);
        let paused = self.is_paused(now);
        // Waits run from the real time: after a step back, the clock has to catch up first.
        let wait_for = |target| self.free_at(rule, now, used, target) - now;
        Answer {
            granted,
            remaining: if paused {
                0
            } else {
                rule.capacity.saturating_sub(used)
            },
            used,
            is_paused: paused,
            reset_after: wait_for(0),
            retry_after: match rule.capacity.checked_sub(*cost) {
                Some(target) if *cost > 0 => wait_for(target),
                _ => Micros::ZERO,
            },
            receipt: Receipt {
                generation: self.generation,
                stamp,
                ..Receipt::default()
            },
        }
    }
}
