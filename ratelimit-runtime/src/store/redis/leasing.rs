//! What leases need of Redis: drawing permits ahead of need, and returning those left unspent.

use super::RedisStore;
use super::lease::Renewal;
use crate::model::key::Budget;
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
        (self.leases.of(&charge.budget))
            .is_some_and(|mut lease| lease.put_back(charge.cost, receipt))
    }

    pub(super) fn end_lease(&self, budget: &Budget) {
        self.give_back(self.leases.revoke(budget));
    }

    /// Notes a debt, or a call that Redis granted, and empties a lease for which it leaves no room.
    /// A call that ran ahead of the lease's request counts twice, which can only empty it early.
    pub(super) fn charged_beside_lease(&self, usage: &Charge) {
        let lease = self.leases.of(&usage.budget);
        if let Some(unspent) = lease.and_then(|mut lease| lease.charge_beside(usage.cost)) {
            self.return_early(&usage.budget, unspent);
        }
    }

    /// Redis may have refused a call that is on its way back for the sake of these permits.
    fn return_early(&self, budget: &Budget, refunds: Vec<Operation>) {
        self.give_back(refunds);
        // Only now, so that a call which asks again is behind the refunds.
        if let Some(mut lease) = self.leases.of(budget) {
            lease.has_returned = true;
        }
    }

    /// Gives back the permits that this process holds of a budget, and returns whether any may have
    /// got a call refused.
    pub(super) fn reclaim_lease(&self, budget: &Budget) -> bool {
        let unspent = self.leases.of(budget).and_then(|mut lease| lease.empty());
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
        let (store, charge) = (self.this.clone(), charge.costing(request.permits));
        self.send(
            Action::Lease { life: request.life },
            charge,
            sent,
            move |answer| {
                if let Some(store) = store.upgrade() {
                    store.receive_lease(&charge, answer.unwrap_or_default(), sent);
                }
            },
        );
    }

    fn receive_lease(&self, charge: &Charge, mut answer: Answer, sent: Micros) {
        let block = charge.costing(answer.granted);
        if !self.listener.may_lease(charge, self.clock.now()) {
            answer.granted = 0;
        }
        let lease = self.leases.of(&charge.budget);
        if !lease.is_some_and(|mut lease| lease.receive(&answer, sent)) && block.cost > 0 {
            self.return_early(
                &charge.budget,
                vec![Operation::refund(block, answer.receipt)],
            );
        }
    }

    /// A key that has gone quiet makes no call that could return its permits, so the scheduler does.
    pub fn maintain(&self, now: Micros) -> Micros {
        let (unspent, next) = self.leases.sweep_if_due(now);
        self.give_back(unspent);
        next
    }
}
