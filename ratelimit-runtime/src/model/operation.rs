//! What a store is asked, and what it answers. Redis and the in-process store share these terms.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::model::alert::Levels;
use crate::model::key::Budget;
use crate::model::line::Queued;
use crate::model::on_outage::OnOutage;
use crate::model::quota::Rule;
use crate::model::report::Heard;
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
    pub alert_at: Levels,
    /// For slots: whose they are.
    pub holder: u64,
    /// Whether the call may wait, and so takes its turn among those that do.
    pub waits: bool,
    pub priority: i32,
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
            alert_at: Levels::NONE,
            holder: 0,
            waits: false,
            priority: 0,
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
    /// Owe whatever leaves at most this many permits. No refund of an earlier grant leaves more.
    CapRemaining(u64),
    /// Owe whatever brings the usage to `cost`. It counts until `ends`, unless that is zero.
    Raise {
        ends: Micros,
    },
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
    /// A reset that was asked for at this time, and had to wait. It runs only once.
    LateReset(Micros),
    /// Charge permits that were spent without the store. `cost` is their running total.
    LateCharge(LateCharge),
    /// Put back what the store has lost, if it has. The answer grants as much as that was.
    Restore(Memory),
    /// Take in what came of a grant of `cost`, on a budget that somebody else counts.
    Follow(Heard),
}

impl Action {
    /// Whether it asks if a call fits.
    #[inline]
    pub fn is_call(&self) -> bool {
        matches!(self, Self::Take | Self::Check | Self::Peek)
    }

    /// Whether it brings the store up to date with what has already happened.
    pub fn is_settlement(&self) -> bool {
        matches!(
            self,
            Self::Refund { .. }
                | Self::Owe
                | Self::Report { .. }
                | Self::LateReset(_)
                | Self::LateCharge(_)
                | Self::Restore(_)
                | Self::Follow(_)
        )
    }
}

/// Sending it again is harmless. Its times are the store's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LateCharge {
    pub id: u64,
    /// The totals of one id are numbered from 1.
    pub serial: u32,
    /// The last total that the store confirmed, with its number.
    pub confirmed: u64,
    pub confirmed_serial: u32,
    pub spent_at: Micros,
    /// From then on the permits no longer count, and are not charged.
    pub ends: Micros,
}

/// What a process remembers of a budget. Its times are the store's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    /// `cost` permits were in use.
    Usage {
        generation: u64,
        heard_at: Micros,
        ends: Micros,
        /// The key cannot be older than this.
        written_at: Micros,
        /// So many of them surely count until then, unless they have been refunded.
        least: u64,
        least_until: Micros,
        /// The store has gone back to a copy that may lack some of them.
        is_rolled_back: bool,
    },
    /// With `strikes` it is a lockout, and those outlast it.
    Pause {
        ends: Micros,
        heard_at: Micros,
        strikes: u8,
    },
    /// A reset, with the generation and the lockout that it ended.
    Reset {
        at: Micros,
        generation: u64,
        lockout_ends: Micros,
    },
    Resume {
        at: Micros,
        pause_ends: Micros,
    },
}

/// Only `Take` and `Check` have several charges, and never two on one budget.
#[derive(Clone)]
pub(crate) struct Operation {
    pub action: Action,
    pub charges: SmallVec<[Charge; 1]>,
    pub queued: Option<Arc<Queued>>,
}

impl Operation {
    pub fn single(action: Action, charge: Charge) -> Self {
        Self {
            action,
            charges: [charge].into(),
            queued: None,
        }
    }

    /// Gives back the whole of a grant.
    pub fn refund(charge: Charge, receipt: Receipt) -> Self {
        let amount = charge.cost;
        Self::single(Action::Refund { amount, receipt }, charge)
    }

    /// Whether a call that asks for `other` could take this one's place. A call before a strike and one
    /// after it get different answers.
    #[inline]
    pub fn is_same_call(&self, other: &Self) -> bool {
        let terms = |one: &Charge| (one.cost, one.enforced, one.holder, one.waits, one.priority);
        let is_plain = |one: &Self| one.action == Action::Take && one.queued.is_none();
        is_plain(self)
            && is_plain(other)
            && self.charges.len() == other.charges.len()
            && self.charges.iter().zip(&other.charges).all(|(own, other)| {
                own.budget == other.budget
                    && own.rule == other.rule
                    && terms(own) == terms(other)
                    && own.lockout.is_empty()
                    && other.lockout.is_empty()
            })
    }

    /// Of the answers to many such calls at once, those to the `calls` that follow the `earlier`.
    ///
    /// They are what the calls would have had alone, except that all share the `reset_after` of the
    /// last one admitted.
    #[inline]
    pub fn share(&self, answers: &[Answer], earlier: u64, calls: u64) -> Answers {
        let mut answers = Answers::from_slice(answers);
        for (answer, charge) in answers.iter_mut().zip(&self.charges) {
            if self.action == Action::Take {
                let later = answer.granted.saturating_sub(earlier + calls);
                answer.granted = answer.granted.saturating_sub(earlier + later);
                if later > 0 {
                    answer.used = answer
                        .used
                        .saturating_sub(later.saturating_mul(charge.cost));
                    answer.retry_after = Micros::ZERO;
                } else if answer.granted == 0 && !answer.is_paused {
                    answer.receipt.stamp = Micros::ZERO;
                }
            }
            if !answer.is_paused {
                answer.remaining = charge.rule.capacity.saturating_sub(answer.used);
            }
        }
        answers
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
    /// Above zero if the pause is a lockout.
    pub strikes: u8,
    pub reset_after: Micros,
    /// How long one more call of this cost must wait; for a lease, how long it may live.
    pub retry_after: Micros,
    /// During a pause nothing is granted, and its stamp is the pause's end.
    pub receipt: Receipt,
    /// The store's time.
    pub at: Micros,
}

impl Answer {
    /// Zero if there is no pause.
    pub fn pause_ends(&self) -> Micros {
        match self.is_paused {
            true => self.receipt.stamp,
            false => Micros::ZERO,
        }
    }
}

/// An answer for each charge, in order.
pub(crate) type Answers = SmallVec<[Answer; 1]>;
