//! The in-process twins of the Lua modules. They give identical answers, and do no I/O.
//!
//! This file mirrors `operation.lua`, and the others the scripts of the same names.

macro_rules! with_usage {
    ($any:expr, $usage:ident => $body:expr) => {
        match $any {
            AnyUsage::Window($usage) => $body,
            AnyUsage::Log($usage) => $body,
            AnyUsage::Bucket($usage) => $body,
            // These change only through their own `apply`.
            AnyUsage::Slots(_) | AnyUsage::Reported(_) => Default::default(),
        }
    };
}

mod amend;
mod bucket;
mod lockout;
mod reported;
mod sliding;
mod slots;
mod window;

use amend::Floor;
use bucket::Bucket;
pub(crate) use lockout::Strikes;
use reported::Reported;
use sliding::Log;
use slots::Slots;
use window::Window;

use crate::model::operation::{Action, Answer, Charge, LONG_LEASE_SHARE, Receipt};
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
    Slots(Slots),
    Reported(Box<Reported>),
}

/// All that is known of one budget: what a Redis key holds.
#[repr(C)]
pub(crate) struct Ledger {
    /// The latest time at which it changed. A step back from there grants nothing extra.
    clock: Micros,
    usage: AnyUsage,
    generation: u64,
    paused_until: Micros,
    strikes: Option<Box<Strikes>>,
    floor: Option<Box<Floor>>,
}

impl Ledger {
    pub fn new(rule: &Rule) -> Self {
        let usage = match rule.algorithm {
            _ if rule.is_slots() => AnyUsage::Slots(Slots::default()),
            _ if rule.is_reported() => AnyUsage::Reported(Box::default()),
            Algorithm::Counter | Algorithm::FixedWindow => AnyUsage::Window(Window::default()),
            Algorithm::SlidingLog | Algorithm::SlidingWindow => AnyUsage::Log(Log::default()),
            Algorithm::TokenBucket => AnyUsage::Bucket(Bucket::default()),
        };
        Self {
            generation: 0,
            clock: Micros::ZERO,
            paused_until: Micros::ZERO,
            strikes: None,
            floor: None,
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
            clock,
            paused_until,
            usage: AnyUsage::Log(slices.collect()),
            ..Self::new(&Rule::NONE)
        }
    }

    /// The answer to a `Check`.
    pub fn check(&self, charge: &Charge, now: Micros) -> Answer {
        self.answer(charge, now, self.fits(charge, now).into(), Micros::ZERO)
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
        let clock = now.max(self.clock);
        match &self.usage {
            AnyUsage::Slots(slots) => slots.held(clock),
            // The table keeps it for as long as it knows anything.
            AnyUsage::Reported(state) => u64::from(state.is_known(clock)) * rule.capacity,
            rate => with_usage!(rate, usage => usage.used(rule, clock)),
        }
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
        self.is_idle(rule, now)
            && self
                .strikes
                .as_ref()
                .is_none_or(|one| one.forgotten_at <= now)
    }

    /// Whether this call fits at `now`.
    pub fn fits(&self, charge: &Charge, now: Micros) -> bool {
        match &self.usage {
            AnyUsage::Slots(slots) => slots.fits(charge, now),
            AnyUsage::Reported(state) => state.fits(charge, now),
            _ => charge.cost <= self.room(&charge.rule, now),
        }
    }

    #[cold]
    fn strike(&mut self, charge: &Charge, now: Micros) {
        let Charge { rule, cost, .. } = charge;
        if let Some(target) = rule.capacity.checked_sub(*cost)
            && !self.is_paused(now)
        {
            self.advance(rule, now);
            let fits_at = self.free_at(rule, now, self.used(rule, now), target);
            let earlier = self.strikes.as_deref().copied();
            let strikes = Strikes::after(earlier, charge.lockout, fits_at, self.clock);
            (self.paused_until, self.strikes) = (strikes.lockout_ends, Some(Box::new(strikes)));
        }
    }

    fn is_idle(&self, rule: &Rule, now: Micros) -> bool {
        let is_kept = matches!(&self.usage, AnyUsage::Window(one) if now < one.kept_until(rule));
        self.clock <= now && !self.is_paused(now) && !is_kept && self.used(rule, now) == 0
    }

    /// Whether its usage is carried over from a period that has ended, and has not been written yet.
    #[inline(always)]
    fn is_carrying(&self, rule: &Rule, now: Micros) -> bool {
        matches!(&self.usage, AnyUsage::Window(one) if one.may_carry(rule, now.max(self.clock)))
            && self.used(rule, now) > 0
    }

    /// Admits a call that fits and leaves room for another, as `apply` would. Otherwise it changes
    /// nothing. It only saves time.
    #[inline(always)]
    pub fn admit(&mut self, charge: &Charge, now: Micros, generation: u64) -> Option<Answer> {
        let (Charge { rule, cost, .. }, clock) = (charge, now.max(self.clock));
        if *cost == 0 || self.paused_until > clock || self.is_carrying(rule, now) {
            return None;
        }
        let (before, stamp, idle_at) = match &mut self.usage {
            AnyUsage::Window(window) => admit(window, rule, *cost, clock),
            AnyUsage::Log(log) => admit(log, rule, *cost, clock),
            AnyUsage::Bucket(bucket) if !bucket.changes_rate(rule) => {
                admit(bucket, rule, *cost, clock)
            }
            _ => None,
        }?;
        self.clock = clock;
        if before == 0 {
            self.generation = generation;
        }
        Some(Answer {
            granted: 1,
            remaining: rule.capacity - before - cost,
            used: before + cost,
            reset_after: idle_at - now,
            at: now,
            receipt: Receipt {
                generation: self.generation,
                stamp,
            },
            ..Answer::default()
        })
    }

    /// Applies one charge of an operation. For `Take` and `Check`, `allowed` is whether the
    /// call's other budgets let it through. `generation` has not been used on this budget before.
    pub fn apply(
        &mut self,
        action: Action,
        charge: &Charge,
        allowed: bool,
        now: Micros,
        generation: u64,
    ) -> Answer {
        let Charge { rule, cost, .. } = charge;
        if let AnyUsage::Slots(slots) = &mut self.usage {
            return slots.apply(action, charge, allowed, now);
        } else if let AnyUsage::Reported(state) = &mut self.usage {
            return state.apply(action, charge, allowed, now, generation);
        }
        if self.is_carrying(rule, now) {
            self.generation = generation;
        }
        match action {
            Action::Take | Action::Check | Action::Peek => {
                let fits = *cost <= self.room(rule, now);
                if !fits && !charge.lockout.is_empty() && action != Action::Peek {
                    self.strike(charge, now);
                }
                let granted = allowed && fits;
                let mut stamp = Micros::ZERO;
                if granted && *cost > 0 && action == Action::Take {
                    self.advance(rule, now);
                    stamp = self.charge(rule, *cost, self.clock, generation);
                }
                self.answer(charge, now, granted.into(), stamp)
            }
            Action::Lease { life } => self.lease(charge, life, now, generation),
            _ => {
                let restored = self.amend(action, charge, now, generation);
                Answer {
                    strikes: 0,
                    ..self.answer(&charge.costing(0), now, restored, Micros::ZERO)
                }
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
            let used = self.used(rule, now);
            if room < used {
                life = life.min(rule.per / 50);
            } else if used + granted > rule.capacity / LONG_LEASE_SHARE {
                life = life.min(rule.per / 10);
            }
            self.advance(rule, now);
            stamp = self.charge(rule, granted, self.clock + life, generation);
        }
        Answer {
            retry_after: life,
            strikes: 0,
            ..self.answer(charge, now, granted, stamp)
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
            strikes: match &self.strikes {
                Some(one)
                    if paused
                        && one.lockout_ends == self.paused_until
                        && !charge.lockout.is_empty() =>
                {
                    one.count()
                }
                _ => 0,
            },
            reset_after: wait_for(0),
            retry_after: match rule.capacity.checked_sub(*cost) {
                Some(target) if *cost > 0 => wait_for(target),
                _ => Micros::ZERO,
            },
            receipt: Receipt {
                generation: if self.is_carrying(rule, now) {
                    0
                } else {
                    self.generation
                },
                stamp: if paused { self.paused_until } else { stamp },
            },
            at: now,
        }
    }
}

/// Returns the usage before the call, the call's stamp, and when nothing will be in use.
#[inline(always)]
fn admit(
    usage: &mut impl Usage,
    rule: &Rule,
    cost: u64,
    now: Micros,
) -> Option<(u64, Micros, Micros)> {
    let before = usage.used(rule, now);
    if cost > rule.capacity.saturating_sub(before) / 2 {
        return None;
    }
    usage.advance(rule, now);
    let stamp = usage.charge(rule, cost, now);
    Some((before, stamp, usage.free_at(rule, now, 0)))
}
