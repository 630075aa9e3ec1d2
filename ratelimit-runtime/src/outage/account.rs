//! What this process knows of one budget, and what it still has to tell Redis about it.

use smallvec::SmallVec;

use crate::model::operation::{Action, Answer, Charge, MAX_USED, Receipt};
use crate::model::quota::{Algorithm, Rule};
use crate::model::time::Micros;

/// Refunds of one window merge, but those of a sliding log or a bucket do not.
const MAX_REFUNDS: usize = 64;

pub(super) struct Account {
    /// The latest, for its budget and rule.
    pub charge: Charge,
    /// Redis's last word: `used` permits count until `ends`, by this process's clock.
    used: u64,
    ends: Micros,
    heard: Micros,
    /// A charge that is sent this close to `ends` could land in the next window.
    margin: Micros,
    /// Tells this account's windows apart, in receipts.
    window: u64,
    /// What this process has admitted alone, and `used` does not include.
    spent: u64,
    /// What Redis is yet to be charged, and what is on its way there.
    owed: u64,
    sending: u64,
    /// What was too near the end of its window to be charged, and that end.
    too_late: u64,
    too_late_ends: Micros,
    /// What has been charged late in this window, and how much of that was refunded since.
    charged: Option<(u64, Receipt)>,
    credit: u64,
    /// When the last late charge was answered, and the usage that it left.
    landed: Option<(Micros, u64)>,
    /// The cost and the refund of grants by Redis, until the window that they were in must be over.
    refunds: Vec<(u64, Action)>,
    refunds_end: Micros,
    /// It is in the queue to be settled, or being settled.
    pub is_queued: bool,
}

/// Why a call does not fit this process's share.
pub(super) enum Shortfall {
    /// Redis would refuse it too.
    Exceeded(Answer),
    /// Other processes may be using the rest.
    BeyondShare,
}

impl Account {
    pub fn new(charge: &Charge, window: u64) -> Self {
        Self {
            charge: *charge,
            used: 0,
            ends: Micros::ZERO,
            heard: Micros::ZERO,
            margin: Micros::ZERO,
            window,
            spent: 0,
            owed: 0,
            sending: 0,
            too_late: 0,
            too_late_ends: Micros::ZERO,
            charged: None,
            credit: 0,
            landed: None,
            refunds: Vec::new(),
            refunds_end: Micros::ZERO,
            is_queued: false,
        }
    }

    /// Forgets a window that has ended, with whatever it was still owed.
    pub fn advance(&mut self, now: Micros) {
        if self.ends <= now {
            self.forget_usage();
        }
        if self.too_late_ends <= now {
            self.too_late = 0;
        }
        if self.refunds_end <= now {
            self.refunds.clear();
        }
    }

    pub fn forget_usage(&mut self) {
        (self.used, self.spent, self.owed, self.credit) = (0, 0, 0, 0);
        (self.sending, self.charged, self.ends) = (0, None, Micros::ZERO);
        (self.landed, self.too_late) = (None, 0);
        self.window = self.window.wrapping_add(1);
    }

    pub fn hear(&mut self, answer: &Answer, sent: Micros, received: Micros) {
        // Replies on two connections can pass each other.
        self.used = if sent < self.heard {
            self.used.max(answer.used)
        } else {
            answer.used
        };
        self.heard = self.heard.max(sent);
        self.spent = self.uncharged();
        if answer.used > 0 {
            // Where usage falls bit by bit, what Redis has yet to hear of outlasts what it knows.
            let outlasts = self.spent > 0 && !has_windows(&self.charge.rule);
            let ends = received + answer.reset_after;
            self.ends = if outlasts { self.ends.max(ends) } else { ends };
            self.margin = (received - sent) + (received - sent);
        }
    }

    /// The usage that an answer to a request made at `sent` leaves out, because the request ran
    /// ahead of the late charge. That charge may have landed before the answer was read.
    pub fn missing_from(&self, answer: &Answer, sent: Micros) -> u64 {
        let landed_since = self.landed.filter(|&(at, _)| sent <= at);
        let overtaken = landed_since.map_or(0, |(_, used)| used.saturating_sub(answer.used));
        overtaken.saturating_add(self.uncharged())
    }

    fn uncharged(&self) -> u64 {
        self.owed + self.sending + self.too_late
    }

    /// Admits a call if it fits one of `processes` equal parts of what was left. With `in_doubt`,
    /// Redis may have charged it already, and so is not charged again.
    pub fn take(
        &mut self,
        processes: u32,
        in_doubt: bool,
        now: Micros,
    ) -> Result<Answer, Shortfall> {
        let Charge { rule, cost, .. } = self.charge;
        let left = rule.capacity.saturating_sub(self.used);
        let share = left.div_ceil(processes.into());
        // Redis will have room for these too, once it hears of them.
        let refunded = self.refunds.iter().map(|(_, refund)| match refund {
            Action::Refund { amount, .. } => *amount,
            _ => 0,
        });
        if self.spent + cost > left + refunded.sum::<u64>() {
            return Err(Shortfall::Exceeded(Answer {
                remaining: left.saturating_sub(self.spent),
                used: self.used + self.spent,
                reset_after: self.ends - now,
                retry_after: self.ends - now,
                ..Answer::default()
            }));
        } else if self.spent + cost > share {
            return Err(Shortfall::BeyondShare);
        }
        self.add_usage(cost, if in_doubt { 0 } else { cost }, now);
        let remaining = share - self.spent;
        Ok(Answer {
            granted: 1,
            remaining,
            used: self.used + self.spent,
            reset_after: self.ends - now,
            receipt: Receipt {
                generation: self.window,
                stamp: Micros(u64::from(!in_doubt)),
            },
            ..Answer::default()
        })
    }

    pub fn owe(&mut self, amount: u64, now: Micros) {
        self.add_usage(amount, amount, now);
    }

    fn add_usage(&mut self, spent: u64, owed: u64, now: Micros) {
        self.spent = (self.spent + spent).min(MAX_USED);
        self.owed = (self.owed + owed).min(MAX_USED);
        self.ends = match self.charge.rule {
            rule if !has_windows(&rule) => self.ends.max(now + time_to_empty(&rule)),
            rule if self.ends <= now => rule.window_at(now).end,
            _ => self.ends,
        };
    }

    /// Gives back part of what `take` granted, whether or not Redis has been charged for it since.
    pub fn refund_share(&mut self, amount: u64, receipt: Receipt) {
        if receipt.generation != self.window {
            return;
        }
        if receipt.stamp.is_zero() {
            // A call in doubt is counted here alone, and only until Redis is next heard.
            self.spent = self.spent.saturating_sub(amount).max(self.uncharged());
            return;
        }
        let unsent = amount.min(self.owed);
        (self.owed, self.spent) = (self.owed - unsent, self.spent.saturating_sub(unsent));
        // A late charge on the other algorithms has no stamp that a refund could name.
        if has_windows(&self.charge.rule) {
            self.credit += amount - unsent;
        }
    }

    /// Keeps the refund of a grant by Redis. False if there is no room for it.
    pub fn keep_refund(&mut self, cost: u64, amount: u64, receipt: Receipt, now: Micros) -> bool {
        self.refunds_end = now + time_to_empty(&self.charge.rule);
        let can_merge = self.charge.rule.algorithm != Algorithm::TokenBucket;
        for (total_cost, kept) in &mut self.refunds {
            if let Action::Refund {
                amount: total,
                receipt: other,
            } = kept
                && can_merge
                && (other.generation, other.stamp) == (receipt.generation, receipt.stamp)
            {
                *total_cost = (*total_cost + cost).min(MAX_USED);
                *total = (*total + amount).min(MAX_USED);
                return true;
            }
        }
        let has_room = self.refunds.len() < MAX_REFUNDS;
        self.refunds
            .extend(has_room.then_some((cost, Action::Refund { amount, receipt })));
        has_room
    }

    pub fn has_arrears(&self) -> bool {
        self.owed > 0 || self.credit > 0 || !self.refunds.is_empty()
    }

    /// What forgetting it would give away: `None` if it must be kept, else the thousandths in use.
    pub fn worth(&self) -> Option<u64> {
        (self.spent == 0 && !self.is_queued)
            .then(|| self.used.saturating_mul(1_000) / self.charge.rule.capacity.max(1))
    }

    /// Takes out all that is to be sent. Each must come back through `settled` or `not_sent`.
    pub fn take_arrears(&mut self, now: Micros) -> SmallVec<[(Action, Charge); 2]> {
        let charge = self.charge;
        let refunds = self.refunds.drain(..);
        let mut arrears: SmallVec<_> = refunds
            .map(|(cost, refund)| (refund, charge.costing(cost)))
            .collect();
        let credit = std::mem::take(&mut self.credit);
        if let Some((charged, receipt)) = &mut self.charged
            && let amount @ 1.. = credit.min(*charged)
        {
            *charged -= amount;
            let refund = Action::Refund {
                amount,
                receipt: *receipt,
            };
            arrears.push((refund, charge.costing(amount)));
        }
        let owed = std::mem::take(&mut self.owed);
        if owed > 0 && now + self.margin < self.ends {
            self.sending = owed;
            let rule = charge.rule.coarsened();
            arrears.push((
                Action::Owe,
                Charge {
                    rule,
                    ..charge.costing(owed)
                },
            ));
        } else if owed > 0 {
            self.too_late = (self.too_late + owed).min(MAX_USED);
            self.too_late_ends = self.ends;
        }
        arrears
    }

    /// Redis has answered the late charge, or its answer was lost.
    pub fn settled(&mut self, answer: Option<&Answer>, now: Micros) {
        let sent = std::mem::take(&mut self.sending);
        if let Some(Answer { receipt, used, .. }) = answer {
            (self.spent, self.landed) = (self.uncharged(), Some((now, *used)));
            let earlier = self
                .charged
                .filter(|(_, one)| one.generation == receipt.generation);
            self.charged = Some((earlier.map_or(0, |(amount, _)| amount) + sent, *receipt));
        }
    }

    /// The late charge never left this process.
    pub fn not_sent(&mut self) {
        let sent = std::mem::take(&mut self.sending);
        let refunded = self.credit.min(sent);
        self.credit -= refunded;
        self.owed += sent - refunded;
        self.spent = self.spent.saturating_sub(refunded);
    }
}

/// Whether all of its usage ends at once.
fn has_windows(rule: &Rule) -> bool {
    matches!(rule.algorithm, Algorithm::Counter | Algorithm::FixedWindow)
}

/// The longest that a permit counts. Where usage falls bit by bit, a share keeps all of it until the
/// last permit has gone, which errs toward refusing.
fn time_to_empty(rule: &Rule) -> Micros {
    let micros = u128::from(rule.per.0) * u128::from(rule.capacity) / u128::from(rule.limit.max(1));
    Micros(micros.try_into().unwrap_or(u64::MAX)).max(rule.per) + rule.slice
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::redis::driver::ping_charge;

    #[test]
    fn a_small_live_call_does_not_cut_short_what_a_bucket_is_owed() {
        let mut account = Account::new(&ping_charge(0, Algorithm::TokenBucket).costing(3), 0);
        assert!(account.take(1, false, Micros(1)).is_ok());
        let live = Answer {
            used: 1,
            reset_after: Micros(10),
            ..Answer::default()
        };
        account.hear(&live, Micros(2), Micros(3));
        account.advance(Micros(100));
        let arrears = account.take_arrears(Micros(100));
        assert!(matches!(&arrears[..], [(Action::Owe, debt)] if debt.cost == 3));
    }

    #[test]
    fn what_is_too_late_to_charge_counts_until_its_own_window_ends() {
        let mut account = Account::new(&ping_charge(0, Algorithm::Counter), 0);
        let live = |reset_after| Answer {
            used: 1,
            reset_after: Micros(reset_after),
            ..Answer::default()
        };
        account.owe(7, Micros(1));
        account.hear(&live(15), Micros(10), Micros(20));
        assert!(account.take_arrears(Micros(20)).is_empty() && !account.has_arrears());
        assert_eq!(account.missing_from(&live(10), Micros(21)), 7);

        // This answer is from the next window.
        account.hear(&live(1_000), Micros(24), Micros(34));
        account.advance(Micros(35));
        assert_eq!(account.missing_from(&live(1_000), Micros(25)), 0);
    }

    #[test]
    fn an_answer_that_overtook_the_late_charge_misses_it_whenever_it_is_read() {
        let mut account = Account::new(&ping_charge(0, Algorithm::Counter), 0);
        let using = |used| Answer {
            used,
            ..Answer::default()
        };
        account.owe(7, Micros(1));
        assert_eq!(account.missing_from(&using(2), Micros(2)), 7);
        account.take_arrears(Micros(3));
        assert_eq!(account.missing_from(&using(2), Micros(2)), 7);
        account.settled(Some(&using(9)), Micros(5));
        assert_eq!(account.missing_from(&using(2), Micros(2)), 7);

        // One ran behind the charge, and one was sent after it and a refund.
        assert_eq!(account.missing_from(&using(10), Micros(4)), 0);
        assert_eq!(account.missing_from(&using(2), Micros(6)), 0);
    }
}
