//! What a record keeps for the store, and the order in which it sends that.

use smallvec::SmallVec;

use super::late::Late;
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
                self.forget_own(receipt.stamp, amount);
                let alone = self.alone.get_or_insert_default();
                alone.is_cut_off = true;
                return (alone.late).keep_refund(&charge.rule, charge.cost, amount, receipt);
            }
            Action::Reset => {
                self.keep_request(action, now);
                (self.pauses.iter_mut()).for_each(|pauses| pauses.forgive());
                (self.alone.iter_mut()).for_each(|alone| alone.part = None);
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
        match action {
            Action::Pause(span) => self.pauses.get_or_insert_default().pause_here(span, at),
            Action::Resume => (self.pauses.iter_mut()).for_each(|pauses| pauses.withdraw(false)),
            Action::Reset => {
                (self.pauses.iter_mut()).for_each(|pauses| pauses.withdraw(true));
                let alone = self.alone.get_or_insert_default();
                (alone.late, alone.reset) = (Late::default(), Some(at));
            }
            _ => {}
        }
    }

    /// Takes back what [`Self::next_to_send`] gave and the store has not confirmed. False if it is lost.
    pub fn keep_again(
        &mut self,
        action: Action,
        charge: &Charge,
        failure: &Failure,
        now: Micros,
    ) -> bool {
        match (action, &mut self.alone) {
            (Action::Refund { .. }, _) => {
                !failure.may_have_run() && self.keep_settlement(action, charge, now)
            }
            (Action::LateCharge(late), Some(alone)) if !failure.may_have_run() => {
                alone.late.recall(&late);
                true
            }
            _ => true,
        }
    }

    /// Whether the store has to be told or asked something.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.has_doubts()
            || self.alone.as_ref().is_some_and(|alone| alone.is_behind())
            || self
                .pauses
                .as_ref()
                .is_some_and(|pauses| pauses.is_behind())
    }

    /// Whether the store seems to have lost usage or a reset.
    #[inline]
    fn has_doubts(&self) -> bool {
        self.must_check || self.before_fall.is_some()
    }

    /// Whether it holds something that the store has never had.
    pub fn has_unsent(&self) -> bool {
        self.alone.as_ref().is_some_and(|alone| alone.is_behind())
            || self
                .pauses
                .as_ref()
                .is_some_and(|pauses| pauses.has_unsent())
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
        let (at, rule) = (self.heard.store_time(now), &self.charge.rule);
        (rule.is_long() && self.heard.used > 0 && self.heard.ends > at)
            || (self.pauses.as_ref()).is_some_and(|one| one.matters_until(self.charge.lockout) > at)
    }

    /// The operations that bring the store up to date, in order. Each that fails has to come back
    /// through [`Self::keep_again`].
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
        let reset = alone.reset.map(|at| (Action::LateReset(at), self.charge));
        // A late charge would hide a loss, so restoring goes first.
        let mut to_send = match reset {
            Some(reset) => [reset].into_iter().collect(),
            None => self.memories(restores || self.has_doubts(), now),
        };
        if let Some(alone) = &mut self.alone {
            to_send.extend(alone.late.take_refunds(&self.charge));
            to_send.extend(alone.late.charges(&self.charge, &self.heard));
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
        [(Action::Peek, self.charge)].into_iter().collect()
    }

    /// Without `all`, only the pauses that the store lacks.
    fn memories(&self, all: bool, now: Micros) -> ToSend {
        let (charge, at) = (&self.charge, self.heard.store_time(now));
        let pauses =
            (self.pauses.iter()).flat_map(|pauses| pauses.memories(all, charge.lockout, at));
        let usage = self.before_fall.as_deref().unwrap_or(&self.heard);
        let usage = usage
            .memory(&charge.rule, self.own.as_deref(), now)
            .filter(|_| all);
        (pauses.map(|memory| (memory, 0)).chain(usage))
            .map(|(memory, used)| (Action::Restore(memory), charge.costing(used)))
            .collect()
    }

    fn forget_ended(&mut self, now: Micros) {
        let (rule, own) = (&self.charge.rule, self.own.as_deref());
        (self.before_fall).take_if(|earlier| earlier.memory(rule, own, now).is_none());
        self.forget_ended_alone(now);
        self.must_check = self.must_check && !self.memories(true, now).is_empty();
    }
}
