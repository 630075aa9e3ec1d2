//! What leases need of Redis: drawing permits ahead of need, and returning those left unspent.

use std::sync::Arc;

use super::RedisStore;
use super::lease::Renewal;
use super::transport::{Outcome, Recipient, Submission};
use crate::model::operation::{Action, Answer, Charge, Operation, Receipt};
use crate::model::time::Micros;

impl RedisStore {
    /// Spends leased permits if there are enough, and draws more in the background.
    #[inline(always)]
    pub(super) fn spend_lease(&self, charge: &Charge, now: Micros) -> Option<Answer> {
        let (answer, renewal) = self.leases.spend(charge, now);
        if let Some(renewal) = renewal {
            self.renew_lease(charge, renewal, now);
        }
        answer
    }

    pub fn return_to_lease(&self, charge: &Charge, receipt: Receipt) -> bool {
        self.leases.put_back(charge, receipt)
    }

    /// Notes a debt, or a call that Redis granted, and ends a lease for which it leaves no room.
    /// A call that ran ahead of the lease's request counts twice, which can only end it early.
    pub(super) fn charged_beside_lease(&self, usage: &Charge) {
        if self.leases.is_overdrawn_by(usage) {
            self.give_back(self.leases.revoke(&usage.budget));
        }
    }

    /// Gives back the permits that this process holds of a budget, and returns whether it had any.
    pub(super) fn reclaim_lease(&self, charge: &Charge) -> bool {
        let unspent = self.leases.empty(&charge.budget);
        unspent.map(|refunds| self.give_back(refunds)).is_some()
    }

    #[cold]
    fn renew_lease(&self, charge: &Charge, renewal: Renewal, sent: Micros) {
        if self.leases.start_sweeping() {
            self.scheduler.wake_by_ref();
        }
        self.give_back(renewal.unspent);
        let Some(request) = renewal.request else {
            return;
        };
        let action = Action::Lease { life: request.life };
        let (store, charge) = (self.this.clone(), charge.costing(request.permits));
        let receive = move |outcome: Outcome| {
            let Some(store) = store.upgrade() else { return };
            let answers = outcome.unwrap_or_default();
            let answer = answers.first().copied().unwrap_or_default();
            let now = store.clock.now();
            if !answers.is_empty() {
                (store.listener).answered(action, &charge, &answer, sent, now);
            }
            let granted = if store.listener.may_lease(&charge, now) {
                answer.granted
            } else {
                0
            };
            if !(store.leases).receive(&charge.budget, &Answer { granted, ..answer }, sent) {
                store.give_back(Operation::single(action, charge).undo(&answers));
                if answer.granted > 0 {
                    store.leases.note_declined(&charge.budget);
                }
            }
        };
        self.transport.submit(Submission {
            operation: Arc::new(Operation::single(action, charge)),
            queued: sent,
            deadline: sent + self.timeout,
            recipient: Recipient::Callback(Box::new(receive)),
        });
    }

    /// A key that has gone quiet makes no call that could return its permits, so the scheduler does.
    pub fn maintain(&self, now: Micros) -> Micros {
        let (unspent, next) = self.leases.sweep_if_due(now);
        self.give_back(unspent);
        next
    }
}
