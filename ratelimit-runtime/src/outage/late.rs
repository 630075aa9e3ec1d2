//! The permits of one budget that were spent without the store, and the refunds that wait for it.

use smallvec::SmallVec;

use super::heard::Heard;
use super::unsent::ToSend;
use crate::model::operation::{Action, Charge, LateCharge, MAX_USED, Receipt};
use crate::model::quota::{Algorithm, Rule};
use crate::model::random_id;
use crate::model::time::Micros;

/// Refunds of one window merge, but those of a sliding log or a bucket do not.
const MAX_REFUNDS: usize = 64;
/// A sliding budget is charged in so many totals to the window, so that they do not all end at once.
const TOTALS_IN_WINDOW: u64 = 8;
const MAX_TOTALS: usize = 16;

#[derive(Default)]
pub(super) struct Late {
    /// One that is confirmed stays until it ends, since its calls can still be settled.
    totals: SmallVec<[Total; 1]>,
    refunds: Vec<Refund>,
    /// Admitted after they had been sent. The store may have charged them, so nothing else does.
    pub in_doubt: u64,
}

/// Gives back `amount` of the `cost` that the store has granted.
pub(super) struct Refund {
    pub cost: u64,
    pub amount: u64,
    pub receipt: Receipt,
}

/// The permits that were spent from `first` to `last`, by this process's clock.
struct Total {
    permits: u64,
    first: Micros,
    last: Micros,
    /// As it was last sent, or with a serial number of 0.
    sent: LateCharge,
    /// The store may have a total other than the confirmed one.
    is_unconfirmed: bool,
}

impl Total {
    fn is_behind(&self) -> bool {
        self.is_unconfirmed || self.permits != self.sent.confirmed
    }

    fn is_untold(&self) -> bool {
        !self.is_unconfirmed && self.sent.confirmed_serial == 0
    }
}

impl Late {
    pub fn add(&mut self, rule: &Rule, heard: &Heard, permits: u64, now: Micros) {
        let at = heard.store_time(now);
        self.forget_ended(at);
        let ends = match rule.algorithm {
            Algorithm::Counter | Algorithm::FixedWindow if heard.ends > at => heard.ends,
            Algorithm::Counter | Algorithm::FixedWindow => rule.window_at(at).end,
            Algorithm::TokenBucket => {
                at + rule.time_to_refill(self.uncharged(at) + permits + rule.capacity)
            }
            _ => at + rule.per,
        };
        let is_full = self.totals.len() >= MAX_TOTALS;
        if let Some(total) = self.totals.last_mut()
            && let is_recent = now < total.first + rule.per / TOTALS_IN_WINDOW
            && (rule.ends_at_once()
                || is_full
                || (total.is_untold() && (rule.is_bucket() || is_recent)))
        {
            (total.permits, total.last) = ((total.permits + permits).min(MAX_USED), now);
            if !rule.ends_at_once() {
                total.sent.ends = ends;
            }
            return;
        }
        self.totals.push(Total {
            permits,
            first: now,
            last: now,
            sent: LateCharge {
                // A double holds 53 bits.
                id: random_id() % (1 << 52),
                serial: 0,
                confirmed: 0,
                confirmed_serial: 0,
                spent_at: Micros::ZERO,
                ends,
            },
            is_unconfirmed: false,
        });
    }

    /// Gives back permits that were added at `spent`, whether or not they have been charged since.
    pub fn take_back(&mut self, permits: u64, spent: Micros) {
        let is_its_own = |total: &&mut Total| (total.first..=total.last).contains(&spent);
        if let Some(total) = self.totals.iter_mut().rfind(is_its_own) {
            total.permits = total.permits.saturating_sub(permits);
        }
    }

    /// A bucket has refilled since, so no more than `used` of it is owed.
    pub fn owe_at_most(&mut self, used: u64) {
        if let Some(total) = self.totals.last_mut()
            && total.is_untold()
        {
            total.permits = total.permits.min(used);
        }
    }

    /// False if there is no room for it.
    pub fn keep_refund(&mut self, rule: &Rule, refund: Refund) -> bool {
        if !rule.is_bucket()
            && let Some(same) = self
                .refunds
                .iter_mut()
                .find(|one| one.receipt == refund.receipt)
        {
            same.cost = (same.cost + refund.cost).min(MAX_USED);
            same.amount = (same.amount + refund.amount).min(MAX_USED);
            return true;
        }
        let has_room = self.refunds.len() < MAX_REFUNDS;
        self.refunds.extend(has_room.then_some(refund));
        has_room
    }

    /// The ends that were worked out by this process's clock become the store's.
    pub fn set_clock(&mut self, rule: &Rule, heard: &Heard) {
        for total in &mut self.totals {
            total.sent.ends = match rule.algorithm {
                Algorithm::FixedWindow => rule.window_at(heard.store_time(total.last)).end,
                _ => heard.store_time(total.sent.ends),
            };
        }
    }

    /// A reset at that time of the store's has made them void.
    pub fn forget_until(&mut self, reset_at: Micros, heard: &Heard) {
        (self.totals).retain(|total| heard.store_time(total.last) > reset_at);
        (self.in_doubt, self.refunds) = (0, Vec::new());
    }

    pub fn forget_ended(&mut self, at: Micros) {
        self.totals.retain(|total| total.sent.ends > at);
    }

    pub fn uncharged(&self, at: Micros) -> u64 {
        let running = self.totals.iter().filter(|total| total.sent.ends > at);
        (running.map(|total| total.permits.saturating_sub(total.sent.confirmed))).sum()
    }

    pub fn refunded(&self) -> u64 {
        self.refunds.iter().map(|refund| refund.amount).sum()
    }

    pub fn is_behind(&self) -> bool {
        self.has_refunds() || self.totals.iter().any(Total::is_behind)
    }

    pub fn is_empty(&self) -> bool {
        self.totals.is_empty() && !self.has_refunds()
    }

    pub fn has_refunds(&self) -> bool {
        !self.refunds.is_empty()
    }

    /// The refunds and then the charges. Each refund that is not run has to be kept again.
    pub fn take_unsent(&mut self, charge: &Charge, heard: &Heard, to_send: &mut ToSend) {
        for Refund {
            cost,
            amount,
            receipt,
        } in self.refunds.drain(..)
        {
            to_send.push((Action::Refund { amount, receipt }, charge.costing(cost)));
        }
        for total in self.totals.iter_mut().filter(|total| total.is_behind()) {
            total.is_unconfirmed = true;
            total.sent.serial = total.sent.serial.saturating_add(1);
            total.sent.spent_at = heard.store_time(total.last);
            let debt = Charge {
                rule: charge.rule.coarsened(),
                ..charge.costing(total.permits)
            };
            to_send.push((Action::LateCharge(total.sent), debt));
        }
    }

    pub fn confirm(&mut self, late: &LateCharge, permits: u64) {
        if let Some(total) = self.total_of(late)
            && total.sent.confirmed_serial < late.serial
        {
            (total.sent.confirmed, total.sent.confirmed_serial) = (permits, late.serial);
            total.is_unconfirmed = late.serial != total.sent.serial;
        }
    }

    /// The store has surely not run it.
    pub fn recall(&mut self, late: &LateCharge) {
        if let Some(total) = self.total_of(late)
            && total.sent.serial == late.serial
            && total.sent.confirmed_serial + 1 == late.serial
        {
            (total.sent.serial, total.is_unconfirmed) = (late.serial - 1, false);
        }
    }

    fn total_of(&mut self, late: &LateCharge) -> Option<&mut Total> {
        self.totals
            .iter_mut()
            .find(|total| total.sent.id == late.id)
    }
}
