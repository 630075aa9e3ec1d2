//! One budget's lease: permits that Redis has charged already, to be spent here before they expire.
//!
//! No call waits for a lease. One that finds too few permits asks Redis like any other, and more
//! are drawn in the background. This does no I/O, and is handed the time.
//!
//! A block lives for a tenth of the window. While next to nothing of the budget is in use, it may
//! live for all of it, and its rest is not sent back. No block lives for more than a second.

use smallvec::SmallVec;

use super::portions::{Portion, Portions, leased};
use crate::model::key::Budget;
use crate::model::operation::{Answer, Charge, LONG_LEASE_SHARE, Operation, Receipt};
use crate::model::quota::Rule;
use crate::model::time::Micros;

/// A request is for at most this many times the demand that has been seen since the last one, so
/// that a short burst does not lock up a second's worth of its rate.
const MAX_GROWTH: u64 = 8;

/// Drawing a lease and returning its rest cost Redis as much as two calls, so it has to save more.
const MIN_CALLS: u64 = 4;

pub(super) struct Lease {
    budget: Budget,
    rule: Rule,
    /// Oldest first.
    blocks: SmallVec<[Block; 2]>,
    /// The permits that calls have wanted since `demand_since`.
    demand: u64,
    demand_since: Micros,
    /// More are drawn when fewer than this are left, or at `renew_at`.
    low_water: u64,
    renew_at: Micros,
    /// No request is made before this: one is under way, or the last was turned down.
    quiet_until: Micros,
    /// Until then, too much of the budget is in use for a long life.
    crowded_until: Micros,
    /// When the request under way was sent.
    awaited: Option<Micros>,
    /// The debts and calls charged since that request, which its answer may leave out.
    owed: u64,
    /// What Redis last said of the budget.
    remaining: u64,
    reset_at: Micros,
    lent: Option<Lent>,
    /// A block went back early, and may have got a call behind it refused.
    pub has_returned: bool,
}

/// A portion that is out. Nothing about the blocks may change until it has been recalled.
struct Lent {
    place: usize,
    block: usize,
    permits: u32,
    until: Micros,
}

struct Block {
    left: u64,
    expires: Micros,
    receipt: Receipt,
    /// What is left when it expires is too little to be worth a refund.
    is_long: bool,
}

/// The permits to give back to Redis, and the request for more.
pub(crate) struct Renewal {
    pub unspent: Vec<Operation>,
    pub request: Option<Request>,
}

pub(crate) struct Request {
    pub permits: u64,
    pub life: Micros,
}

impl Lease {
    pub fn new(charge: &Charge, now: Micros) -> Self {
        Self {
            budget: charge.budget,
            rule: charge.rule,
            blocks: SmallVec::new(),
            demand: 0,
            demand_since: now,
            low_water: 0,
            renew_at: now,
            quiet_until: now,
            crowded_until: now,
            awaited: None,
            owed: 0,
            remaining: 0,
            reset_at: now,
            lent: None,
            has_returned: false,
        }
    }

    #[inline]
    pub fn is_for(&self, budget: &Budget) -> bool {
        self.budget == *budget
    }

    fn short_life(&self) -> Micros {
        (self.rule.per / 10).min(Micros::SECOND)
    }

    fn long_life(&self) -> Micros {
        self.rule.per.min(Micros::SECOND)
    }

    pub fn spend(&mut self, charge: &Charge, now: Micros) -> (Option<Answer>, Option<Renewal>) {
        // Permits drawn under one limit say nothing about another.
        if charge.rule != self.rule || !self.is_for(&charge.budget) {
            return (None, None);
        }
        self.demand = self.demand.saturating_add(charge.cost);
        let (mut receipt, mut left) = (None, 0);
        for block in self.blocks.iter_mut().filter(|block| now < block.expires) {
            if receipt.is_none() && block.left >= charge.cost {
                block.left -= charge.cost;
                receipt = Some(block.receipt);
            }
            left += block.left;
        }
        let (remaining, reset_after) = (self.remaining + left, self.reset_at - now);
        let answer = receipt.map(|receipt| leased(&self.rule, remaining, reset_after, receipt));
        let is_low = left < self.low_water.max(charge.cost) || now >= self.renew_at;
        let renewal = (is_low && now >= self.quiet_until).then(|| self.renewal(charge, now));
        (answer, renewal)
    }

    /// Puts out as many permits as can be spent before a renewal or a refund falls due.
    pub fn lend(&mut self, portions: &Portions, now: Micros) {
        let Some(index) = self.blocks.iter().position(|block| block.left > 0) else {
            return;
        };
        let (block, mut left, mut until) = (&self.blocks[index], 0, Micros::MAX);
        for block in self.blocks.iter().filter(|block| block.left > 0) {
            (left, until) = (left + block.left, until.min(block.expires));
        }
        let (spare, due) = match now < self.quiet_until {
            true => (left, self.quiet_until),
            false => (left.saturating_sub(self.low_water), self.renew_at),
        };
        let permits = u32::try_from(spare.min(block.left)).unwrap_or(u32::MAX);
        let until = until.min(due);
        if permits == 0 || now >= until {
            return;
        }
        let portion = Portion {
            left: permits,
            until,
            remaining: self.remaining + left - u64::from(permits),
            reset_at: self.reset_at,
            receipt: block.receipt,
        };
        self.lent = (portions.insert(&self.budget, &self.rule, portion)).map(|place| Lent {
            place,
            block: index,
            permits,
            until,
        });
    }

    pub fn is_lent_at(&self, now: Micros) -> bool {
        self.lent.as_ref().is_some_and(|lent| now < lent.until)
    }

    /// Takes its portion back, and counts what was spent of it.
    pub fn recall(&mut self, portions: &Portions) {
        if let Some(lent) = self.lent.take() {
            let spent = u64::from(lent.permits - portions.remove(lent.place));
            self.blocks[lent.block].left -= spent;
            self.demand = self.demand.saturating_add(spent);
        }
    }

    fn renewal(&mut self, charge: &Charge, now: Micros) -> Renewal {
        let unspent = self.take_unspent(now);
        let worthwhile = MIN_CALLS * charge.cost.max(1);
        let mut request = None;
        if self.demand >= worthwhile {
            let mut wanted = self.request_for(self.long_life(), now);
            // A little to spare lets a long block last for its whole life.
            wanted.permits += wanted.permits / 4;
            // The block before it is still in use, so each may have half of the share.
            if now < self.crowded_until
                || wanted.permits > self.rule.capacity / LONG_LEASE_SHARE / 2
            {
                wanted = self.request_for(self.short_life(), now);
            }
            (self.demand, self.demand_since) = (0, now);
            if wanted.permits >= worthwhile {
                // A reply later than this would bring only expired permits.
                (self.awaited, self.owed, self.quiet_until) = (Some(now), 0, now + wanted.life);
                request = Some(wanted);
            }
        }
        Renewal { unspent, request }
    }

    fn request_for(&self, life: Micros, now: Micros) -> Request {
        let elapsed = (now - self.demand_since).max(life / MAX_GROWTH).0.max(1);
        let in_one_life = u128::from(self.demand) * u128::from(life.0) / u128::from(elapsed);
        let permits = in_one_life.min(self.rule.capacity.into()) as u64;
        Request { permits, life }
    }

    /// Takes Redis's answer to the request sent at `sent`, and returns whether it kept a block.
    pub fn receive(&mut self, answer: &Answer, sent: Micros) -> bool {
        if self.awaited.take_if(|awaited| *awaited == sent).is_none() {
            return false;
        }
        if answer.used > self.rule.capacity / LONG_LEASE_SHARE {
            self.crowded_until = sent + answer.reset_after;
        }
        if answer.granted == 0 || self.owed > answer.remaining {
            self.quiet_until = sent + self.short_life() / 4;
            return false;
        }
        // Redis decided after `sent`, so by its clock too the block expires within its life and
        // before its window ends.
        let life = answer.retry_after.min(answer.reset_after);
        let is_long = answer.retry_after > self.short_life();
        self.blocks.push(Block {
            left: answer.granted,
            expires: sent + life,
            receipt: answer.receipt,
            is_long,
        });
        let margin = if is_long { 8 } else { 4 };
        // No block outlives its window, so one drawn shortly before the end would add nothing.
        let lead = if life < answer.reset_after {
            life / margin
        } else {
            Micros::ZERO
        };
        (self.low_water, self.renew_at) = (answer.granted * 2 / margin, sent + life - lead);
        (self.remaining, self.reset_at) = (answer.remaining - self.owed, sent + answer.reset_after);
        self.quiet_until = sent;
        true
    }

    /// Returns false if the permits' block has ended, so the caller must refund them.
    pub fn put_back(&mut self, cost: u64, receipt: Receipt) -> bool {
        // Blocks that share a receipt were charged to one window or slice, so any of them will do.
        let block = (self.blocks.iter_mut()).find(|block| block.receipt == receipt);
        block.map(|block| block.left += cost).is_some()
    }

    /// Notes usage, and returns the refunds for the leased permits if it leaves no room for them.
    pub fn charge_beside(&mut self, usage: u64) -> Option<Vec<Operation>> {
        let room = self.remaining;
        self.owed = self.owed.saturating_add(usage);
        self.remaining = room.saturating_sub(usage);
        (usage > room && !self.blocks.is_empty()).then(|| self.take_unspent(Micros::MAX))
    }

    /// Removes the blocks that have expired or are empty, and returns the refunds for what they held.
    /// At [`Micros::MAX`] that is everything, even the rest of a long block.
    pub fn take_unspent(&mut self, now: Micros) -> Vec<Operation> {
        let mut refunds = Vec::new();
        self.blocks.retain(|block| {
            if now >= block.expires && block.left > 0 && (!block.is_long || now == Micros::MAX) {
                let unspent = Charge::new(self.budget, self.rule, block.left);
                refunds.push(Operation::refund(unspent, block.receipt));
            }
            now < block.expires && block.left > 0
        });
        refunds
    }

    /// Takes all permits out, and returns their refunds. `None` if none can have got a call refused.
    pub fn empty(&mut self) -> Option<Vec<Operation>> {
        let unspent = self.take_unspent(Micros::MAX);
        (std::mem::take(&mut self.has_returned) || !unspent.is_empty()).then_some(unspent)
    }

    /// Whether it holds nothing, expects nothing, and has seen too little demand to matter.
    pub fn is_idle(&self, now: Micros) -> bool {
        self.blocks.is_empty() && now >= self.demand_since + self.long_life()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::key::Subject;
    use crate::model::operation::Action;
    use crate::model::quota::{Algorithm, Quota};
    use crate::store::memory::Ledger;

    /// A process that calls once a millisecond, and the in-process twin of its key.
    struct Caller {
        call: Charge,
        lease: Lease,
        ledger: Ledger,
        now: Micros,
        lives: Vec<Micros>,
        refunds: usize,
    }

    impl Caller {
        fn new(limit: u64, algorithm: Algorithm) -> Self {
            let quota = Quota::per_second(limit).algorithm(algorithm);
            let rule = quota.rule().unwrap().unwrap();
            let call = Charge::new(Budget::new("test", &Subject::of(1), &rule, false), rule, 1);
            Self {
                call,
                lease: Lease::new(&call, Micros::SECOND),
                ledger: Ledger::new(&rule),
                now: Micros::SECOND,
                lives: Vec::new(),
                refunds: 0,
            }
        }

        fn apply(&mut self, action: Action, cost: u64) -> Answer {
            (self.ledger).apply(action, &self.call.costing(cost), true, self.now, self.now.0)
        }

        fn call(&mut self, times: u64) {
            for _ in 0..times {
                self.now = self.now + Micros::MILLISECOND;
                let (_, renewal) = self.lease.spend(&self.call, self.now);
                let Some(renewal) = renewal else { continue };
                self.refunds += renewal.unspent.len();
                if let Some(Request { permits, life }) = renewal.request {
                    let answer = self.apply(Action::Lease { life }, permits);
                    assert!(self.lease.receive(&answer, self.now));
                    self.lives.push(answer.retry_after);
                }
            }
        }
    }

    #[test]
    fn far_below_the_limit_a_lease_is_seldom_renewed_and_not_sent_back() {
        for algorithm in [Algorithm::Counter, Algorithm::SlidingLog] {
            let mut caller = Caller::new(1_000_000, algorithm);
            caller.call(10_000);
            assert!(caller.lives.len() <= 30, "{:?}", caller.lives);
            assert!(caller.lives.iter().all(|&life| life == Micros::SECOND));
            let later = caller.now + Micros::SECOND;
            assert_eq!(caller.refunds + caller.lease.take_unspent(later).len(), 0);
        }
    }

    #[test]
    fn a_long_lease_that_is_ended_early_goes_back() {
        let mut caller = Caller::new(1_000_000, Algorithm::SlidingLog);
        caller.call(10);
        assert_eq!(caller.lives, [Micros::SECOND]);
        assert_eq!(caller.lease.take_unspent(Micros::MAX).len(), 1);
    }

    #[test]
    fn a_lease_is_short_and_goes_back_once_others_use_the_budget() {
        let mut caller = Caller::new(1_000_000, Algorithm::SlidingLog);
        caller.apply(Action::Take, 40_000);
        caller.call(500);
        assert!(caller.lives.len() >= 5);
        assert!(caller.lives.iter().all(|&life| life == Micros::SECOND / 10));
        let later = caller.now + Micros::SECOND;
        assert!(!caller.lease.take_unspent(later).is_empty());
    }
}
