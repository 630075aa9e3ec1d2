//! What a record keeps for the store, and the order in which it sends that.

use smallvec::{SmallVec, smallvec};

use super::late::{Late, Refund};
use super::record::Record;
use crate::model::failure::Failure;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::time::Micros;

pub(super) type ToSend = SmallVec<[(Action, Charge); 2]>;

impl Record {
    /// Keeps a refund, a debt or a reset for the store. False if there is no room for it.
    pub fn keep_settlement(&mut self, action: Action, charge: &Charge, now: Micros) -> bool {
        match action {
            Action::Refund { amount, receipt } => {
                self.heard.forget_own(action, &charge.rule);
                let alone = self.alone.get_or_insert_default();
                alone.is_cut_off = true;
                let refund = Refund {
                    cost: charge.cost,
                    amount,
                    receipt,
                };
                return alone.late.keep_refund(&charge.rule, refund);
            }
            Action::Reset => {
                self.keep_request(action, now);
                if let Some(pauses) = &mut self.pauses {
                    pauses.forgive();
                }
                self.alone.get_or_insert_default().part = None;
                self.forget_usage();
            }
            _ => self.settle_alone(action, charge, &Answer::default(), false, now),
        }
        true
    }

    /// Keeps a pause or a reset whose caller has been told that it failed. The pause holds at once.
    /// A resume only withdraws a pause that is still waiting.
    pub fn keep_request(&mut self, action: Action, now: Micros) {
        let at = self.heard.store_time(now);
        if let Action::Pause(span) = action {
            return self.pauses_mut().pause_here(span, at);
        }
        if let Some(pauses) = &mut self.pauses {
            pauses.withdraw(action);
        }
        if action == Action::Reset {
            let alone = self.alone.get_or_insert_default();
            (alone.late, alone.reset) = (Late::default(), Some(at));
        }
    }

    /// Takes back what [`Self::next_to_send`] gave and the store has not confirmed. Returns whether
    /// it is lost.
    pub fn take_back(
        &mut self,
        action: Action,
        charge: &Charge,
        failure: &Failure,
        now: Micros,
    ) -> bool {
        if let (Action::LateCharge(late), Some(alone)) = (action, &mut self.alone)
            && !failure.may_have_run()
        {
            alone.late.recall(&late);
        }
        matches!(action, Action::Refund { .. })
            && (failure.may_have_run() || !self.keep_settlement(action, charge, now))
    }

    /// Whether the store has to be told or asked something.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.has_doubts()
            || self.alone.as_ref().is_some_and(|alone| alone.is_behind())
            || self.pauses().is_behind()
    }

    /// Whether the store seems to have lost usage or a reset.
    #[inline]
    fn has_doubts(&self) -> bool {
        self.must_check || self.fall.is_some()
    }

    /// Whether it holds something that the store has never had.
    pub fn has_unsent(&self) -> bool {
        self.alone.as_ref().is_some_and(|alone| alone.is_behind()) || self.pauses().has_unsent()
    }

    /// True if the caller has to queue it.
    #[inline]
    pub fn claim_place_in_queue(&mut self) -> bool {
        let must_queue = self.is_behind() && !self.is_queued && self.turns == 0;
        self.is_queued |= must_queue;
        must_queue
    }

    /// Whether the store should hold something of it.
    pub fn is_worth_restoring(&self, now: Micros) -> bool {
        let at = self.heard.store_time(now);
        (self.charge.rule.is_long() && self.heard.used > 0 && self.heard.ends > at)
            || self.pauses().matters_until() > at
    }

    /// The operations that bring the store up to date, in order. Each that fails has to come back
    /// through [`Self::take_back`].
    pub fn next_to_send(&mut self, restores: bool, now: Micros) -> ToSend {
        self.forget_ended(now);
        let Some(alone) = self.alone.as_ref().filter(|alone| alone.is_behind()) else {
            return match self.is_behind() {
                true if !self.heard.is_known => self.peek(),
                true => self.memories(self.has_doubts(), now),
                false => ToSend::new(),
            };
        };
        // A refund whose reply is lost can never be sent again, so none goes to a server that has
        // not just answered.
        if !self.heard.is_known || (alone.is_cut_off && alone.late.has_refunds()) {
            return self.peek();
        }
        // A late charge would hide a loss, so restoring goes first.
        let mut to_send = match alone.reset {
            Some(at) => smallvec![(Action::LateReset(at), self.charge)],
            None => self.memories(restores || self.has_doubts(), now),
        };
        if let Some(alone) = &mut self.alone {
            alone
                .late
                .take_unsent(&self.charge, &self.heard, &mut to_send);
        }
        to_send
    }

    /// The operations that put back whatever the store has lost. Without `restores` they only read.
    pub fn check(&self, restores: bool, now: Micros) -> ToSend {
        match self.is_worth_restoring(now) && !self.is_behind() {
            true if restores => self.memories(true, now),
            true => self.peek(),
            false => ToSend::new(),
        }
    }

    fn peek(&self) -> ToSend {
        smallvec![(Action::Peek, self.charge)]
    }

    /// Without `all`, only the pauses that the store lacks.
    fn memories(&self, all: bool, now: Micros) -> ToSend {
        let pauses = self.pauses().memories(all, self.heard.store_time(now));
        let heard = self.fall.as_ref().map_or(&self.heard, |fall| &fall.before);
        let usage = heard.memory(&self.charge.rule, now).filter(|_| all);
        (pauses.map(|memory| (memory, 0)).chain(usage))
            .map(|(memory, used)| (Action::Restore(memory), self.charge.costing(used)))
            .collect()
    }

    fn forget_ended(&mut self, now: Micros) {
        let rule = &self.charge.rule;
        self.fall
            .take_if(|fall| fall.before.memory(rule, now).is_none());
        if let Some(alone) = &mut self.alone {
            alone.late.forget_ended(self.heard.store_time(now));
            if let Some(part) = &alone.part
                && !part.is_local
                && rule.is_bucket()
            {
                alone.late.owe_at_most(part.used(rule, now));
            }
        }
        self.must_check = self.must_check && !self.memories(true, now).is_empty();
    }
}
