//! Calls in flight: the twin of `slots.lua`.

use smallvec::SmallVec;

use crate::model::operation::{Action, Answer, Charge, Receipt};
use crate::model::time::Micros;

#[derive(Default)]
pub(super) struct Slots(SmallVec<[Holder; 1]>);

#[derive(Default)]
struct Holder {
    id: u64,
    taken: u64,
    released: u64,
    expires: Micros,
    is_closed: bool,
}

impl Slots {
    pub fn held(&self, now: Micros) -> u64 {
        let live = self.0.iter().filter(|holder| now < holder.expires);
        live.map(|holder| holder.taken - holder.released).sum()
    }

    pub fn fits(&self, charge: &Charge, now: Micros) -> bool {
        let is_closed =
            |one: &Holder| one.id == charge.holder && now < one.expires && one.is_closed;
        let room = match self.0.iter().any(is_closed) {
            true => 0,
            false => charge.rule.capacity.saturating_sub(self.held(now)),
        };
        charge.cost <= room
    }

    pub fn apply(&mut self, action: Action, charge: &Charge, allowed: bool, now: Micros) -> Answer {
        self.0.retain(|holder| now < holder.expires);
        let granted = action.is_call() && allowed && self.fits(charge, now);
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
                ..Holder::default()
            });
            self.0.len() - 1
        });
        self.0[index].expires = now + charge.rule.per;
        &mut self.0[index]
    }
}
