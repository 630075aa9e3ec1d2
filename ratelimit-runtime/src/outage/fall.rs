//! Usage that is less than a record last heard. Another process may have refunded or reset what is
//! missing, and only the store can tell whether it was lost.

use super::heard::Heard;
use super::record::Record;
use crate::model::operation::{Action, Answer, Charge, Memory, Receipt};
use crate::model::quota::Rule;
use crate::model::time::Micros;

/// It is kept until the store has said whether it lost what was heard `before`.
pub(super) struct Fall {
    pub before: Heard,
    /// The answer that showed it, and how much of it no refund has explained.
    shown_by: Answer,
    missing: u64,
}

impl Fall {
    /// For a loss that the sync has shown, and no answer.
    pub fn since(before: Heard) -> Box<Self> {
        Box::new(Self {
            before,
            shown_by: Answer::default(),
            missing: u64::MAX,
        })
    }
}

impl Record {
    /// Compares an answer, which has `granted` so much, with an earlier one.
    #[inline]
    pub(super) fn look_for_fall(
        &mut self,
        action: Action,
        charge: &Charge,
        answer: &Answer,
        granted: u64,
    ) {
        let (heard, generation) = (&self.heard, answer.receipt.generation);
        let mut is_same = answer.used > 0 && generation == heard.generation;
        let used_before = match action {
            Action::Refund { amount, receipt } if receipt.generation == generation => {
                // It may have emptied the budget.
                is_same = generation == heard.generation;
                answer.used.saturating_add(amount)
            }
            Action::Owe => answer.used.saturating_sub(charge.cost),
            Action::Restore(memory) if heard.has_more_proof_than(memory) => answer.used,
            Action::Reset | Action::LateReset(_) | Action::Restore(Memory::Usage { .. }) => return,
            _ => answer.used.saturating_sub(granted),
        };
        let missing = match heard.least_at(&charge.rule, answer.at) {
            least if is_same || charge.rule.is_bucket() => least.saturating_sub(used_before),
            _ if heard.used > 0 && heard.ends > answer.at => u64::MAX,
            _ => 0,
        };
        let is_newer = |fall: &Fall| !is_same && fall.before.generation == heard.generation;
        if missing > 0 && self.fall.as_deref().is_none_or(is_newer) {
            let mut before = heard.clone();
            // The answer has already shown that the key lacks grants, however new it is.
            before.written_at = Micros(1 << 53);
            self.fall = Some(Box::new(Fall {
                before,
                shown_by: *answer,
                missing,
            }));
        }
        let Some(Fall { before, .. }) = self.fall.as_deref_mut() else {
            return;
        };
        if before.generation == generation {
            // The store cannot tell this call from those that it has lost.
            before.used = before.used.saturating_add(granted);
        } else if let Action::Refund { amount, receipt } = action
            && receipt.generation == before.generation
            && (charge.rule.is_sliding() || charge.rule.is_bucket())
        {
            // The store has dropped it. On the other algorithms it is in the budget's history.
            before.used = before.used.saturating_sub(amount);
        }
    }

    /// Refunds that run as one share an answer, so the first seems to fall by the amounts of the rest.
    pub(super) fn explain_fall(&mut self, amount: u64, receipt: Receipt, answer: &Answer) {
        if let Some(fall) = &mut self.fall
            && fall.shown_by == *answer
            && fall.before.generation == receipt.generation
        {
            fall.missing = fall.missing.saturating_sub(amount);
            self.fall.take_if(|fall| fall.missing == 0);
        }
    }

    /// Whether the budget would be overdrawn if what is missing were put back.
    pub(super) fn may_have_lost_too_much(&self, rule: &Rule, at: Micros) -> bool {
        self.fall.as_deref().is_some_and(|Fall { before, .. }| {
            let is_same = before.generation == self.heard.generation;
            let since = if is_same { 0 } else { self.heard.used };
            before.most_at(rule, at).saturating_add(since) > rule.capacity
        })
    }
}
