//! What a store is asked, and what it answers. Redis and the in-process store share these terms.

use std::time::Duration;

use smallvec::SmallVec;

use crate::model::key::Budget;
use crate::model::on_outage::OnOutage;
use crate::model::quota::Rule;
use crate::model::time::Micros;

/// No budget counts beyond this, whatever its debts.
pub(crate) const MAX_USED: u64 = 1_000_000_000_000_000;

/// A lease outlives a tenth of the window only if, with it, at most one part in this many of the
/// budget is in use. That bounds what a whole fleet can lose to such leases.
pub(crate) const LONG_LEASE_SHARE: u64 = 32;

/// One limit's part in an operation.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    pub budget: Budget,
    pub rule: Rule,
    pub cost: u64,
    /// False if the limit only counts, and refuses nothing.
    pub enforced: bool,
    /// The steps of its lockout, if it has one.
    pub lockout: &'static [Duration],
    /// For slots: whose they are, and whether the call waits for them.
    pub holder: u64,
    pub waits: bool,
    /// `None` is the runtime's policy.
    pub on_outage: Option<OnOutage>,
}

impl Charge {
    #[inline(always)]
    pub fn new(budget: Budget, rule: Rule, cost: u64) -> Self {
        Self {
            budget,
            rule,
            cost,
            enforced: !budget.shadow,
            lockout: &[],
            holder: 0,
            waits: false,
            on_outage: None,
        }
    }

    pub fn costing(&self, cost: u64) -> Self {
        Self { cost, ..*self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Admit one call, and charge all of its budgets or none.
    Take,
    /// Answer as `Take` would, and charge nothing. A refusal is a strike all the same.
    Check,
    /// A `Check` that changes nothing at all.
    Peek,
    /// Hand over up to `cost` permits, to be spent within `life`.
    Lease {
        life: Micros,
    },
    /// Give back `amount` permits of a grant of `cost`.
    Refund {
        amount: u64,
        receipt: Receipt,
    },
    /// Add `cost` permits, whatever the limit.
    Owe,
    /// Owe whatever leaves at most this many permits.
    CapRemaining(u64),
    /// Forget the usage, and any strikes with their lockout. Keep any other pause.
    Reset,
    /// Refuse everything for this long. It never shortens a pause.
    Pause(Micros),
    Resume,
    /// Renew a holder of slots, and take in its running totals. It states `taken` once it is closed.
    Report {
        released: u64,
        taken: Option<u64>,
    },
}

/// Only `Take` and `Check` have several charges, and never two on one budget.
#[derive(Clone)]
pub(crate) struct Operation {
    pub action: Action,
    pub charges: SmallVec<[Charge; 1]>,
}

impl Operation {
    pub fn single(action: Action, charge: Charge) -> Self {
        Self {
            action,
            charges: [charge].into(),
        }
    }

    /// Gives back the whole of a grant.
    pub fn refund(charge: Charge, receipt: Receipt) -> Self {
        let amount = charge.cost;
        Self::single(Action::Refund { amount, receipt }, charge)
    }

    /// The refunds that give back whatever these answers to it granted.
    pub fn undo(&self, answers: &[Answer]) -> impl Iterator<Item = Self> {
        (self.charges.iter().zip(answers)).filter_map(|(charge, answer)| {
            let charged = match self.action {
                Action::Take => answer.granted.min(1) * charge.cost,
                Action::Lease { .. } => answer.granted,
                _ => 0,
            };
            (charged > 0).then(|| Self::refund(charge.costing(charged), answer.receipt))
        })
    }
}

/// Ties a refund to the usage that its grant added. Any other refund would mint permits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Receipt {
    /// New whenever a budget's usage starts from nothing.
    pub generation: u64,
    pub stamp: Micros,
}

/// How one budget stands after an operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Answer {
    /// Calls admitted; for a lease, permits handed over.
    pub granted: u64,
    pub remaining: u64,
    /// It may exceed the capacity, through debt or a lowered limit.
    pub used: u64,
    pub is_paused: bool,
    /// The pause is a lockout.
    pub is_locked_out: bool,
    pub reset_after: Micros,
    /// How long one more call of this cost must wait; for a lease, how long it may live.
    pub retry_after: Micros,
    pub receipt: Receipt,
}

/// An answer for each charge, in order.
pub(crate) type Answers = SmallVec<[Answer; 1]>;
