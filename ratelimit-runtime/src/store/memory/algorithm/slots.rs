//! Calls in flight: the twin of `slots.lua`.

use smallvec::SmallVec;

use super::Usage;
use crate::model::operation::{Action, Answer, Charge, Receipt};
use crate::model::quota::Rule;
use crate::model::time::Micros;

#[derive(Default)]
pub(super) struct Slots(SmallVec<[Holder; 1]>);

struct Holder {
    id: u64,
    taken: u64,
    released: u64,
    expires: Micros,
    is_closed: bool,
}

impl Slots {
    fn held(&self, now: Micros) -> u64 {
        let live = self.0.iter().filter(|holder| now < holder.expires);
        live.map(|holder| holder.taken - holder.released).sum()
    }

    pub fn room(&self, charge: &Charge, now: Micros) -> u64 {
        let is_own = |holder: &Holder| holder.id == charge.holder && now < holder.expires;
        if self
            .0
            .iter()
            .any(|holder| is_own(holder) && holder.is_closed)
        {
            return 0;
        }
        charge.rule.capacity.saturating_sub(self.held(now))
    }

    pub fn apply(&mut self, action: Action, charge: &Charge, allowed: bool, now: Micros) -> Answer {
        self.0.retain(|holder| now < holder.expires);
        let is_asking = matches!(action, Action::Take | Action::Check | Action::Peek);
        let granted = is_asking && allowed && charge.cost <= self.room(charge, now);
        let is_known = self.0.iter().any(|holder| holder.id == charge.holder);
        match action {
            Action::Take if granted && charge.cost > 0 => {
                self.renew(charge, now).taken += charge.cost
            }
            Action::Report { released, taken } if is_known || taken > Some(released) => {
                let holder = self.renew(charge, now);
                holder.taken = taken.unwrap_or(holder.taken);
                holder.released = holder.released.max(released).min(holder.taken);
                holder.is_closed |= taken.is_some();
            }
            Action::Refund { amount, .. } if is_known => {
                let holder = self.renew(charge, now);
                if !holder.is_closed {
                    holder.taken = holder.taken.saturating_sub(amount);
                    holder.released = holder.released.min(holder.taken);
                }
            }
            _ => {}
        }
        self.0
            .retain(|one| one.taken > one.released || (!one.is_closed && one.taken > 0));

        let used = self.held(now);
        Answer {
            granted: granted.into(),
            remaining: charge.rule.capacity.saturating_sub(used),
            used,
            at: now,
            receipt: Receipt {
                generation: charge.holder,
                ..Receipt::default()
            },
            ..Answer::default()
        }
    }

    fn renew(&mut self, charge: &Charge, now: Micros) -> &mut Holder {
        let known = self.0.iter().position(|holder| holder.id == charge.holder);
        let index = known.unwrap_or_else(|| {
            self.0.push(Holder {
                id: charge.holder,
                taken: 0,
                released: 0,
                expires: now,
                is_closed: false,
            });
            self.0.len() - 1
        });
        self.0[index].expires = now + charge.rule.per;
        &mut self.0[index]
    }
}

/// Slots change only through [`Slots::apply`].
impl Usage for Slots {
    fn used(&self, _: &Rule, now: Micros) -> u64 {
        self.held(now)
    }

    fn free_at(&self, _: &Rule, now: Micros, _: u64) -> Micros {
        now
    }

    fn advance(&mut self, _: &Rule, _: Micros) {}

    fn charge(&mut self, _: &Rule, _: u64, _: Micros) -> Micros {
        Micros::ZERO
    }

    fn refund(&mut self, _: &Rule, _: u64, _: u64, _: Micros) {}
}
