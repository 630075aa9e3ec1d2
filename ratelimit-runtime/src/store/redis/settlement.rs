//! The one path of every refund and debt to Redis, and the `flush` that waits for them.

use std::sync::Arc;

use super::RedisStore;
use super::job::Job;
use crate::model::failure::Failure;
use crate::model::operation::{Action, Answer, Charge, Operation};
use crate::model::time::Micros;
use crate::store::Waiter;

impl RedisStore {
    /// Queues a refund or a debt, ahead of this process's next call. The listener hears its fate.
    pub fn settle(&self, action: Action, &charge: &Charge, waiter: Option<Waiter>) {
        // Slots lapse by themselves.
        let count = (!charge.rule.is_slots()).then(|| Arc::clone(&self.settlements));
        let (listener, clock) = (Arc::clone(&self.listener), self.clock.clone());
        self.settle_then(action, &charge, move |outcome| {
            if let Err(failure) = outcome {
                listener.unsettled(action, &charge, failure, clock.now());
            }
            drop((count, waiter));
        });
    }

    /// As `settle`, but a failure is for `done` to deal with. It is never sent twice.
    pub fn settle_then(
        &self,
        action: Action,
        charge: &Charge,
        done: impl FnOnce(Result<Answer, Failure>) + Send + 'static,
    ) {
        self.send(action, *charge, self.clock.now(), done);
        // In this order, a denial that counts as remembered afterwards was decided after the refund.
        if !charge.rule.is_slots() {
            self.forget_denials(&charge.budget);
        }
        match action {
            Action::Reset | Action::LateReset(_) => self.end_lease(&charge.budget),
            Action::Owe => self.charged_beside_lease(charge),
            _ => {}
        }
    }

    /// Queues an operation that no caller waits for. The listener hears its answer before `done`.
    pub(super) fn send(
        &self,
        action: Action,
        charge: Charge,
        sent: Micros,
        done: impl FnOnce(Result<Answer, Failure>) + Send + 'static,
    ) {
        let (listener, clock) = (Arc::clone(&self.listener), self.clock.clone());
        let (operation, deadline) = (Operation::single(action, charge), self.deadline(sent));
        let job = Job::in_background(operation, sent, deadline, move |outcome| {
            done(outcome.map(|answers| {
                listener.answered(action, &charge, &answers[0], sent, clock.now());
                answers[0]
            }));
        });
        self.transport.submit(job);
    }

    /// Settles refunds that the store has made itself.
    pub(super) fn give_back(&self, refunds: impl IntoIterator<Item = Operation>) {
        for refund in refunds {
            (refund.charges.iter()).for_each(|charge| self.settle(refund.action, charge, None));
        }
    }

    pub async fn flush(&self) {
        self.give_back(self.leases.sweep(Micros::MAX));
        self.transport.drain().await;
        // Only now have the leases and cancelled calls that were on their way been sent back.
        self.transport.drain().await;
    }
}
