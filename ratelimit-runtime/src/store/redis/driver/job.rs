//! An operation in the driver's hands.

use std::sync::Arc;

use super::period::Period;
use crate::model::failure::Failure;
use crate::model::operation::{Action, Answers, Operation};
use crate::model::time::Micros;
use crate::store::redis::transport::{Outcome, Recipient};

pub(super) struct Job {
    pub operation: Operation,
    pub queued: Micros,
    pub deadline: Micros,
    /// `None` once it has been answered.
    recipient: Option<Recipient>,
    pub route: Route,
    /// It is on a socket, and Redis has not said that it left it unrun.
    pub is_sent: bool,
    pub period: Option<Arc<Period>>,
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
            is_sent: false,
            period: None,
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

    pub fn fail(&mut self, mut failure: Failure) {
        if let Failure::Outage(fault) = &mut failure {
            fault.may_have_run = self.is_sent;
        }
        self.deliver(Err(failure));
    }

    /// Returns the refunds that undo a grant which nobody is there to receive.
    pub fn succeed(&mut self, answers: Answers) -> Vec<Operation> {
        match self.deliver(Ok(answers)) {
            Some(Ok(answers)) => self.operation.undo(&answers).collect(),
            _ => Vec::new(),
        }
    }

    /// Hands the outcome back if it could not be delivered.
    fn deliver(&mut self, outcome: Outcome) -> Option<Outcome> {
        match self.recipient.take() {
            Some(recipient) => recipient.deliver(outcome),
            None => Some(outcome),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.is_abandoned() {
            self.fail(super::stopped());
        }
    }
}
