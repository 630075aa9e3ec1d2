//! An operation in the driver's hands.

use futures_channel::oneshot;

use crate::model::failure::Failure;
use crate::model::operation::{Action, Answers, Operation};
use crate::model::time::Micros;

pub(crate) type Outcome = Result<Answers, Failure>;

pub(crate) enum Recipient {
    /// Tokio's channel would spin when a blocking call inside a task has used up the task's budget.
    Caller(oneshot::Sender<Outcome>),
    /// Runs on the driver's task, so it must be quick.
    Callback(Box<dyn FnOnce(Outcome) + Send>),
    Nobody,
}

pub(super) struct Job {
    pub operation: Operation,
    pub queued: Micros,
    pub deadline: Micros,
    /// `None` once it has been answered.
    recipient: Option<Recipient>,
    pub route: Route,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Route {
    pub slot: u16,
    /// Its slot is migrating, so it must not share a script with other keys.
    pub alone: bool,
    /// It follows an `ASK`.
    pub asking: bool,
    /// How often a server has turned it away without running it.
    pub resends: u8,
}

impl Job {
    pub fn new(
        operation: Operation,
        queued: Micros,
        deadline: Micros,
        recipient: Recipient,
    ) -> Self {
        Self {
            operation,
            queued,
            deadline,
            recipient: Some(recipient),
            route: Route::default(),
        }
    }

    pub fn is_answered(&self) -> bool {
        self.recipient.is_none()
    }

    /// Whether there is no reason left to send it.
    pub fn is_abandoned(&self) -> bool {
        match &self.recipient {
            Some(Recipient::Caller(caller)) => caller.is_canceled(),
            Some(_) => false,
            None => true,
        }
    }

    /// Whether it corrects an earlier grant. A flood of new calls must not crowd those out.
    pub fn is_settlement(&self) -> bool {
        matches!(self.operation.action, Action::Refund { .. } | Action::Owe)
    }

    pub fn may_empty_its_key(&self) -> bool {
        matches!(
            self.operation.action,
            Action::Refund { .. } | Action::Reset | Action::Resume
        )
    }

    /// How long its caller was willing to wait.
    pub fn lifetime(&self) -> Micros {
        self.deadline - self.queued
    }

    pub fn fail(&mut self, failure: Failure) {
        self.deliver(Err(failure));
    }

    /// Returns the refunds that undo a grant which nobody is there to receive.
    pub fn succeed(&mut self, answers: Answers) -> Vec<Operation> {
        let (Some(Ok(answers)), Action::Take | Action::Lease { .. }) =
            (self.deliver(Ok(answers)), self.operation.action)
        else {
            return Vec::new();
        };
        (self.operation.charges.iter().zip(answers))
            .filter_map(|(charge, answer)| {
                let charged = match self.operation.action {
                    Action::Take => answer.granted.min(1) * charge.cost,
                    _ => answer.granted,
                };
                (charged > 0).then(|| Operation::refund(charge.costing(charged), answer.receipt))
            })
            .collect()
    }

    /// Hands the outcome back if it could not be delivered.
    fn deliver(&mut self, outcome: Outcome) -> Option<Outcome> {
        match self.recipient.take() {
            Some(Recipient::Caller(caller)) => caller.send(outcome).err(),
            Some(Recipient::Callback(callback)) => {
                callback(outcome);
                None
            }
            Some(Recipient::Nobody) | None => Some(outcome),
        }
    }
}
