//! The one path of every refund and debt to Redis, and the `flush` that waits for them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::transport::{Outcome, Recipient, Submission};
use super::{RedisStore, driver};
use crate::model::failure::Failure;
use crate::model::operation::{Action, Charge, ConnectionId, Operation};
use crate::model::time::Micros;
use crate::telemetry::metrics;

/// Why a settlement was lost, since the last flush.
#[derive(Default)]
pub(super) struct Losses(Mutex<Option<Failure>>);

/// A settlement under way. It is lost unless Redis answers before this is dropped.
struct Unconfirmed {
    failure: Option<Failure>,
    is_answered: bool,
    losses: Arc<Losses>,
}

impl Unconfirmed {
    fn conclude(mut self, outcome: Outcome) {
        (self.is_answered, self.failure) = (self.is_answered || outcome.is_ok(), outcome.err());
    }
}

impl Drop for Unconfirmed {
    fn drop(&mut self) {
        if !self.is_answered {
            metrics::lost_settlement();
            *self.losses.0.lock() = Some(self.failure.take().unwrap_or_else(driver::stopped));
        }
    }
}

impl RedisStore {
    /// Queues a refund or a debt, ahead of this process's next call. It is never sent twice.
    pub fn settle(&self, action: Action, &charge: &Charge, follows: Option<ConnectionId>) {
        let (sent, clock) = (self.clock.now(), self.clock.clone());
        let listener = Arc::clone(&self.listener);
        let unconfirmed = Unconfirmed {
            failure: None,
            // A holder of slots repeats its totals until they arrive.
            is_answered: charge.rule.is_slots(),
            losses: Arc::clone(&self.losses),
        };
        let conclude = move |outcome: Outcome| {
            if let Ok([answer]) = outcome.as_deref() {
                listener.answered(action, &charge, answer, sent, clock.now());
            }
            unconfirmed.conclude(outcome);
        };
        self.transport.submit(Submission {
            operation: Operation::single(action, charge),
            queued: sent,
            deadline: sent + self.timeout,
            recipient: Recipient::Callback(Box::new(conclude)),
            follows,
        });
        // In this order, a denial that counts as remembered afterwards was decided after the refund.
        if !charge.rule.is_slots() {
            self.forget_denials(&charge);
        }
        if action == Action::Reset
            || (action == Action::Owe && self.leases.is_overdrawn_by(&charge))
        {
            self.give_back(self.leases.revoke(&charge.budget));
        }
    }

    /// Settles refunds that the store has made itself, on the connection of the current thread.
    pub(super) fn give_back(&self, refunds: impl IntoIterator<Item = Operation>) {
        for Operation { action, charges } in refunds {
            (charges.iter()).for_each(|charge| self.settle(action, charge, None));
        }
    }

    pub async fn flush(&self) -> Result<(), Failure> {
        self.give_back(self.leases.sweep(Micros::MAX));
        self.transport.drain().await?;
        // Only now have the leases and cancelled calls that were on their way been sent back.
        self.transport.drain().await?;
        self.losses.0.lock().take().map_or(Ok(()), Err)
    }
}
