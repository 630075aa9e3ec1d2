//! An operation or a command on its way to Redis. It is answered once, even if it is dropped.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use redis::Value;

use super::command::{Command, OnReply};
use super::group::{Group, Member, Outcome, shielded};
use super::period::Period;
use crate::model::failure::{Cause, Failure, Fault, Overload};
use crate::model::operation::{Action, Answers, Charge, Memory, Operation};
use crate::model::time::Micros;

pub(crate) struct Job {
    work: Work,
    pub line: LineId,
    /// The room that it takes in a queue: one place for each call that has joined it.
    pub size: usize,
    /// How many of those calls were still wanted when it was last taken from the queue.
    pub calls: u64,
    /// Its place in the order of arrival.
    pub number: u64,
    pub queued: Micros,
    pub deadline: Micros,
    pub route: Route,
    /// It is on a socket, and Redis has not said that it left it unrun.
    pub is_sent: bool,
    /// Redis has put it off, or this process was frozen over it. So no failure earns it the outage
    /// policy.
    pub is_no_outage: bool,
    pub(super) period: Option<Arc<Period>>,
}

/// The recipient is `None` once it has been answered. It runs on the driver's task, so it must be
/// quick.
enum Work {
    /// Shared, so that it is not copied from queue to queue, and is freed where it was made.
    Operation(Arc<Operation>, Option<Recipient>),
    Command(Box<Command>, Option<OnReply>),
}

enum Recipient {
    Callers(Group),
    Callback(Box<dyn FnOnce(Outcome) + Send>),
}

impl Recipient {
    /// Returns the answers of the callers that have gone.
    fn deliver(self, outcome: Outcome) -> Vec<Answers> {
        match self {
            Self::Callers(group) => return group.deliver(outcome),
            Self::Callback(callback) => shielded(|| callback(outcome)),
        }
        Vec::new()
    }
}

/// Stands for the name of a limit, or the names of a stack. Commands share that of no limit.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct LineId(u64);

impl LineId {
    pub fn of(charges: &[Charge]) -> Self {
        let add = |id, charge: &Charge| FixedState::with_seed(id).hash_one(charge.budget.name_id);
        Self(charges.iter().fold(0, add))
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Route {
    pub slot: u16,
    /// Its slot is migrating, so it must not share a script with other keys.
    pub alone: bool,
    /// It follows an `ASK`.
    pub asking: bool,
    /// Its server lacked the script.
    pub needs_text: bool,
    /// How often a server has turned it away without running it.
    pub resends: u8,
}

impl Job {
    #[inline]
    pub fn for_caller(operation: Operation, queued: Micros, deadline: Micros) -> (Self, Member) {
        let operation = Arc::new(operation);
        let (group, member) = Group::new(Arc::clone(&operation));
        let work = Work::Operation(operation, Some(Recipient::Callers(group)));
        (Self::new(work, queued, deadline), member)
    }

    /// For an operation that no caller waits for.
    pub fn in_background(
        operation: Operation,
        queued: Micros,
        deadline: Micros,
        done: impl FnOnce(Outcome) + Send + 'static,
    ) -> Self {
        let recipient = Recipient::Callback(Box::new(done));
        let work = Work::Operation(operation.into(), Some(recipient));
        Self::new(work, queued, deadline)
    }

    pub fn for_command(command: Command, queued: Micros, deadline: Micros, reply: OnReply) -> Self {
        Self::new(Work::Command(command.into(), Some(reply)), queued, deadline)
    }

    fn new(work: Work, queued: Micros, deadline: Micros) -> Self {
        Self {
            line: match &work {
                Work::Operation(operation, _) => LineId::of(&operation.charges),
                Work::Command(..) => LineId::default(),
            },
            work,
            size: 1,
            calls: 1,
            number: 0,
            queued,
            deadline,
            route: Route::default(),
            is_sent: false,
            is_no_outage: false,
            period: None,
        }
    }

    pub fn operation(&self) -> Option<&Operation> {
        match &self.work {
            Work::Operation(operation, _) => Some(operation),
            Work::Command(..) => None,
        }
    }

    pub fn command(&self) -> Option<&Command> {
        match &self.work {
            Work::Operation(..) => None,
            Work::Command(command, _) => Some(command),
        }
    }

    pub fn charges(&self) -> &[Charge] {
        self.operation().map_or(&[], |operation| &operation.charges)
    }

    /// A migration may last for any time, so a job that has met one keeps its deadline.
    pub fn is_patient(&self) -> bool {
        matches!(self.command(), Some(Command::Script { script, .. }) if script.is_patient)
            && !self.route.alone
    }

    pub fn is_answered(&self) -> bool {
        matches!(self.work, Work::Operation(_, None) | Work::Command(_, None))
    }

    /// Takes on the same call, with nearly the same deadline.
    pub fn join(&mut self, call: &Operation, deadline: Micros) -> Option<Member> {
        let is_near = deadline.0.abs_diff(self.deadline.0) <= self.lifetime().0 / 256;
        match &mut self.work {
            Work::Operation(own, Some(Recipient::Callers(group)))
                if is_near && own.is_same_call(call) =>
            {
                self.size += 1;
                Some(group.join())
            }
            _ => None,
        }
    }

    /// Leaves out the callers that have gone. False if there is no reason left to send it.
    pub fn prepare(&mut self) -> bool {
        if let Work::Operation(_, Some(Recipient::Callers(group))) = &self.work {
            self.calls = group.count_for_sending();
        }
        self.calls > 0 && !self.is_answered()
    }

    /// Whether it corrects an earlier grant. It has no deadline while Redis answers.
    pub fn is_settlement(&self) -> bool {
        let Work::Operation(operation, recipient) = &self.work else {
            return false;
        };
        match operation.action {
            // That of `reset_if`, which no caller waits for.
            Action::Reset => matches!(recipient, Some(Recipient::Callback(_))),
            action => action.is_settlement(),
        }
    }

    pub fn may_empty_its_key(&self) -> bool {
        self.operation().is_some_and(|one| match one.action {
            Action::Owe
            | Action::Follow(_)
            | Action::Restore(Memory::Usage { .. } | Memory::Pause { .. }) => false,
            Action::Reset | Action::Resume => true,
            action => action.is_settlement(),
        })
    }

    /// How long its caller was willing to wait.
    pub fn lifetime(&self) -> Micros {
        self.deadline - self.queued
    }

    pub fn fail_with(&mut self, fault: &Fault) {
        self.fail(Failure::Outage(fault.clone()));
    }

    pub fn fail(&mut self, failure: impl Into<Failure>) {
        let mut failure = failure.into();
        if let Failure::Outage(fault) = &mut failure {
            fault.may_have_run = self.is_sent;
            // No outage policy acts on a settlement, whose sender has to know if it may have run.
            if self.is_no_outage && !self.is_settlement() {
                failure = Overload::Deadline.into();
            }
        }
        if self.route.alone && matches!(failure, Failure::Overloaded(Overload::Deadline)) {
            failure = Overload::Migration.into();
        }
        match &mut self.work {
            Work::Operation(_, to) => drop(to.take().map(|to| to.deliver(Err(failure)))),
            Work::Command(..) => self.reply(Err(failure)),
        }
    }

    /// Answers a command.
    pub fn reply(&mut self, value: Result<Value, Failure>) {
        if let Work::Command(_, reply) = &mut self.work
            && let Some(reply) = reply.take()
        {
            shielded(|| reply(value));
        }
    }

    /// Answers an operation. `reclaim` takes the refunds that undo a grant which nobody is there to
    /// receive.
    pub fn succeed(&mut self, answers: Answers, reclaim: impl FnMut(Operation)) {
        let Work::Operation(operation, recipient) = &mut self.work else {
            return;
        };
        let unheard = match recipient.take() {
            Some(recipient) => recipient.deliver(Ok(answers)),
            None => Vec::from_iter((0..self.calls).map(|call| operation.share(&answers, call, 1))),
        };
        (unheard.iter().flat_map(|answers| operation.undo(answers))).for_each(reclaim);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.is_answered() {
            return;
        }
        // A fault of our own says nothing of Redis, and must earn nobody a local quota.
        self.is_no_outage |= std::thread::panicking();
        let detail = "the connection was closed with the call in hand";
        self.fail_with(&Cause::ConnectionLost.because(detail));
    }
}

/// A job on the limits of these names, whose outcome nobody reads.
#[cfg(test)]
pub(super) fn numbered(number: u64, action: Action, names: &[&'static str]) -> Job {
    let charge = |name: &&'static str| {
        let mut charge = super::driver::ping_charge(0, crate::Algorithm::Counter);
        (charge.budget.name, charge.budget.name_id) =
            (name, crate::model::key::id_of(name.as_bytes()));
        charge
    };
    let operation = Operation {
        action,
        charges: names.iter().map(charge).collect(),
        queued: None,
    };
    let mut job = Job::in_background(operation, Micros::ZERO, Micros::MAX, drop);
    job.number = number;
    job
}
