//! The rules, as plainly as they can be put: every grant is kept, and every wait is found by search.

use crate::model::operation::{Action, Charge, MAX_USED};
use crate::model::quota::{Algorithm, MAX_SPAN, Rule};

#[derive(Debug, PartialEq, Eq)]
pub struct Expected {
    pub granted: u64,
    pub remaining: u64,
    pub used: u64,
    pub is_paused: bool,
    pub strikes: u8,
    pub reset_after: u64,
    pub retry_after: u64,
    pub stamp: u64,
}

struct Grant {
    id: usize,
    permits: u64,
    at: u64,
    /// When it stops counting, except in a bucket.
    until: u64,
}

#[derive(Default)]
pub struct Model {
    /// Since the usage last started from nothing.
    grants: Vec<Grant>,
    changed_at: u64,
    paused_until: u64,
    /// A bucket's missing tokens at `changed_at`, times the window.
    missing: u128,
    rate: u64,
    /// When each lockout ended or will end, since the strikes were last forgotten.
    lockouts: Vec<u64>,
    strikes_until: u64,
    /// The usage that a cap keeps, against the refunds of grants that were stamped until then.
    floor: Option<(u64, u64)>,
}

impl Model {
    fn missing_at(&self, time: u64) -> u128 {
        self.missing
            .saturating_sub(u128::from(time - self.changed_at) * u128::from(self.rate))
    }

    fn used(&self, rule: &Rule, now: u64) -> u64 {
        let time = now.max(self.changed_at);
        if rule.algorithm == Algorithm::TokenBucket {
            return self.missing_at(time).div_ceil(rule.per.0.into()) as u64;
        }
        self.grants
            .iter()
            .filter(|grant| time < grant.until)
            .map(|grant| grant.permits)
            .sum()
    }

    fn is_paused(&self, now: u64) -> bool {
        now.max(self.changed_at) < self.paused_until
    }

    fn room(&self, rule: &Rule, now: u64) -> u64 {
        if self.is_paused(now) {
            0
        } else {
            rule.capacity.saturating_sub(self.used(rule, now))
        }
    }

    pub fn fits(&self, charge: &Charge, now: u64) -> bool {
        charge.cost <= self.room(&charge.rule, now)
    }

    /// The shortest wait after which this holds.
    fn wait_until(now: u64, holds: impl Fn(u64) -> bool) -> u64 {
        let (mut low, mut high) = (0, 1 << 53);
        while low < high {
            let middle = (low + high) / 2;
            if holds(now + middle) {
                high = middle
            } else {
                low = middle + 1
            }
        }
        low
    }

    fn idle_after(&self, rule: &Rule, now: u64) -> u64 {
        Self::wait_until(now, |time| {
            self.used(rule, time) == 0 && !self.is_paused(time)
        })
    }

    /// When its key may expire, if it has one.
    pub fn expiry(&self, rule: &Rule) -> Option<u64> {
        (self.changed_at > 0).then(|| self.changed_at + self.idle_after(rule, self.changed_at))
    }

    fn touch(&mut self, now: u64) -> u64 {
        let time = now.max(self.changed_at);
        (self.missing, self.changed_at) = (self.missing_at(time), time);
        time
    }

    fn add(&mut self, rule: &Rule, id: usize, permits: u64, now: u64, spent_within: u64) -> u64 {
        let (at, per) = (self.touch(now), rule.per.0);
        let is_bucket = rule.algorithm == Algorithm::TokenBucket;
        if self.used(rule, at) == 0 || (is_bucket && self.rate != rule.limit) {
            (self.grants, self.floor) = (Vec::new(), None);
        }
        let slice_end = (at + spent_within).div_ceil(rule.slice.0) * rule.slice.0;
        let (stamp, until) = match rule.algorithm {
            Algorithm::Counter => {
                [self.grants.first().map_or(at + per, |first| first.until); 2].into()
            }
            Algorithm::FixedWindow => [(at / per + 1) * per; 2].into(),
            Algorithm::SlidingLog | Algorithm::SlidingWindow => (slice_end, slice_end + per),
            Algorithm::TokenBucket => (at, 0),
        };
        self.grants.push(Grant {
            id,
            permits,
            at,
            until,
        });
        (self.missing, self.rate) = (
            self.missing + u128::from(permits) * u128::from(per),
            rule.limit,
        );
        stamp
    }

    fn strike(&mut self, charge: &Charge, now: u64) {
        let time = self.touch(now);
        if time >= self.strikes_until {
            self.lockouts.clear();
        }
        let steps = Vec::from_iter(charge.lockout.iter().map(|step| step.as_micros() as u64));
        let step = steps[self.lockouts.len().min(steps.len() - 1)];
        self.paused_until = time + step.max(Self::wait_until(time, |at| self.fits(charge, at)));
        self.lockouts.push(self.paused_until);
        self.strikes_until = self.paused_until + steps[steps.len() - 1].max(86_400_000_000);
    }

    fn is_locked_out(&self, now: u64) -> bool {
        self.is_paused(now) && self.lockouts.last() == Some(&self.paused_until)
    }

    /// `id` names the grant that the action makes, or the one that it refunds.
    pub fn apply(
        &mut self,
        action: Action,
        charge: &Charge,
        allowed: bool,
        id: usize,
        now: u64,
    ) -> Expected {
        let Charge { rule, cost, .. } = charge;
        let (used, per) = (self.used(rule, now), u128::from(rule.per.0));
        let (mut granted, mut stamp, mut lease_life) = (0, 0, None);
        let mut may_empty = true;
        match action {
            Action::Report { .. } | Action::Follow(_) => panic!("slots have a model of their own"),
            Action::Raise { .. }
            | Action::LateReset(_)
            | Action::LateCharge(_)
            | Action::Restore(_) => {
                panic!("the simulated fleet holds {action:?} to its totals")
            }
            Action::Take | Action::Check | Action::Peek => {
                let is_strike =
                    action != Action::Peek && !self.fits(charge, now) && !self.is_paused(now);
                if is_strike && *cost <= rule.capacity && !charge.lockout.is_empty() {
                    self.strike(charge, now);
                }
                (granted, may_empty) = ((allowed && self.fits(charge, now)).into(), false);
                if action == Action::Take && granted * cost > 0 {
                    stamp = self.add(rule, id, *cost, now, 0);
                }
            }
            Action::Lease { life } => {
                let room = self.room(rule, now);
                let life = if used > room {
                    life.0.min(rule.per.0 / 50)
                } else if (used + (*cost).min(room / 16)) * 32 > rule.capacity {
                    life.0.min(rule.per.0 / 10)
                } else {
                    life.0
                };
                (lease_life, may_empty) = (Some(0), false);
                if (*cost).min(room / 16) >= 2 {
                    (granted, lease_life) = ((*cost).min(room / 16), Some(life));
                    stamp = self.add(rule, id, granted, now, life);
                }
            }
            Action::Refund { amount, .. } => {
                match self.grants.iter().position(|grant| grant.id == id) {
                    Some(index) if used > 0 => {
                        let time = self.touch(now);
                        let grant = &mut self.grants[index];
                        let stamp = match rule.algorithm {
                            Algorithm::TokenBucket => grant.at,
                            _ if rule.is_sliding() => grant.until - rule.per.0,
                            _ => 0,
                        };
                        let amount = match self.floor {
                            Some((floor, until)) if stamp <= until => {
                                amount.min(used.saturating_sub(floor))
                            }
                            _ => amount,
                        };
                        let refilled = u128::from(time - grant.at) * u128::from(self.rate);
                        let outstanding =
                            (u128::from(grant.permits) * per).saturating_sub(refilled);
                        self.missing = self
                            .missing
                            .saturating_sub(outstanding.min(u128::from(amount) * per));
                        grant.permits -= amount;
                    }
                    _ => may_empty = false,
                }
            }
            Action::Owe if used == MAX_USED => may_empty = false,
            Action::CapRemaining(left) if used + left >= rule.capacity => may_empty = false,
            Action::Owe | Action::CapRemaining(_) => {
                let cost = match action {
                    Action::CapRemaining(left) => rule.capacity - used - left,
                    _ => charge.cost,
                };
                let (mut rule, mut ceiling) = (*rule, MAX_USED);
                if rule.algorithm == Algorithm::TokenBucket {
                    rule.limit = if used > 0 { self.rate } else { rule.limit };
                    ceiling = ceiling.min((2 * MAX_SPAN.0 / rule.per.0).saturating_mul(rule.limit));
                }
                self.add(&rule, id, cost.min(ceiling - used), now, 0);
            }
            Action::Reset => {
                self.touch(now);
                (self.grants, self.missing) = (Vec::new(), 0);
                if self.is_locked_out(now) {
                    self.paused_until = 0;
                }
                self.lockouts.clear();
            }
            Action::Pause(span) => {
                self.paused_until = self.paused_until.max(self.touch(now) + span.0)
            }
            Action::Resume => {
                self.touch(now);
                self.paused_until = 0;
            }
        }
        if let Action::CapRemaining(left) = action
            && left < rule.capacity
            && self.used(rule, now) > 0
        {
            let (floor, time) = (rule.capacity - left, now.max(self.changed_at));
            self.floor = Some(match rule.algorithm {
                Algorithm::TokenBucket => (floor, time),
                _ if rule.is_sliding() => (floor, time + rule.slice.0 + 1_000_000),
                _ => (
                    self.floor.map_or(floor, |(earlier, _)| earlier.max(floor)),
                    0,
                ),
            });
        }
        if may_empty && self.expiry(rule).is_some_and(|expiry| expiry <= now) {
            *self = Self {
                lockouts: std::mem::take(&mut self.lockouts),
                strikes_until: self.strikes_until,
                ..Self::default()
            };
        }

        let is_asking = matches!(action, Action::Take | Action::Check | Action::Peek);
        let retry_after = || {
            if *cost > rule.capacity || !is_asking {
                0
            } else {
                Self::wait_until(now, |time| self.fits(charge, time))
            }
        };
        Expected {
            granted,
            remaining: self.room(rule, now),
            used: self.used(rule, now),
            is_paused: self.is_paused(now),
            strikes: match is_asking && self.is_locked_out(now) {
                true => self.lockouts.len().min(16) as u8,
                false => 0,
            },
            reset_after: self.idle_after(rule, now),
            retry_after: lease_life.unwrap_or_else(retry_after),
            stamp: if self.is_paused(now) {
                self.paused_until
            } else {
                stamp
            },
        }
    }
}
