//! The one path of every refund and debt to Redis, and the `flush` that waits for them.

use std::sync::Arc;

use super::transport::{Outcome, Recipient, Submission};
use super::{RedisStore, group};
use crate::model::failure::Failure;
use crate::model::operation::{Action, Answer, Charge, Operation};
use crate::model::time::Micros;
use crate::store::Waiter;

/// A settlement under way. If it is dropped unanswered, nobody knows whether Redis ran it.
struct Unconfirmed<F: FnOnce(Result<Answer, Failure>)>(Option<F>);

impl<F: FnOnce(Result<Answer, Failure>)> Unconfirmed<F> {
    fn conclude(&mut self, outcome: Outcome) {
        if let Some(done) = self.0.take() {
            done(outcome.map(|answers| answers.first().copied().unwrap_or_default()));
        }
    }
}

impl<F: FnOnce(Result<Answer, Failure>)> Drop for Unconfirmed<F> {
    fn drop(&mut self) {
        if self.0.is_some() {
            let mut failure = group::stopped();
            if let Failure::Outage(fault) = &mut failure {
                fault.may_have_run = true;
            }
            self.conclude(Err(failure));
        }
    }
}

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

    pub fn unconfirmed(&self) -> usize {
        Arc::strong_count(&self.settlements) - 1
    }

    /// As `settle`, but a failure is for `done` to deal with. It is never sent twice.
    pub fn settle_then(
        &self,
        action: Action,
        &charge: &Charge,
        done: impl FnOnce(Result<Answer, Failure>) + Send + 'static,
    ) {
        let (sent, clock) = (self.clock.now(), self.clock.clone());
        let listener = Arc::clone(&self.listener);
        let mut unconfirmed = Unconfirmed(Some(move |outcome: Result<Answer, Failure>| {
            if let Ok(answer) = &outcome {
                listener.answered(action, &charge, answer, sent, clock.now());
            }
            done(outcome);
        }));
        self.transport.submit(Submission {
            operation: Arc::new(Operation::single(action, charge)),
            queued: sent,
            deadline: sent + self.timeout,
            recipient: Recipient::Callback(Box::new(move |outcome| unconfirmed.conclude(outcome))),
        });
        // In this order, a denial that counts as remembered afterwards was decided after the refund.
        if !charge.rule.is_slots() {
            self.forget_denials(&charge);
        }
        match action {
            Action::Reset | Action::LateReset(_) => {
                self.give_back(self.leases.revoke(&charge.budget))
            }
            Action::Owe => self.charged_beside_lease(&charge),
            _ => {}
        }
    }

    /// Settles refunds that the store has made itself.
    pub(super) fn give_back(&self, refunds: impl IntoIterator<Item = Operation>) {
        for Operation {
            action, charges, ..
        } in refunds
        {
            (charges.iter()).for_each(|charge| self.settle(action, charge, None));
        }
    }

    pub async fn flush(&self) {
        self.give_back(self.leases.sweep(Micros::MAX));
        self.transport.drain().await;
        // Only now have the leases and cancelled calls that were on their way been sent back.
        self.transport.drain().await;
    }
}
