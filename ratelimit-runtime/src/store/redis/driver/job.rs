//! An operation or a command in the driver's hands.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::command::Part;
use super::period::Period;
use crate::model::failure::{Failure, Fault, Overload};
use crate::model::operation::{Action, Answers, Charge, Memory, Operation};
use crate::model::time::Micros;
use crate::store::redis::group::{Member, stopped};
use crate::store::redis::transport::Recipient;

pub(super) struct Job {
    pub work: Work,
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
    pub period: Option<Arc<Period>>,
}

pub(super) enum Work {
    /// The recipient is `None` once it has been answered.
    Operation(Arc<Operation>, Option<Recipient>),
    Command(Part),
}

/// Stands for the name of a limit, or the names of a stack. Commands share that of no limit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LineId(u64);

impl LineId {
    pub fn of(charges: &[Charge]) -> Self {
        let add = |id, charge: &Charge| FixedState::with_seed(id).hash_one(charge.budget.name_id);
        Self(charges.iter().fold(0, add))
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Route {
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
    pub fn new(
        operation: Arc<Operation>,
        queued: Micros,
        deadline: Micros,
        recipient: Recipient,
    ) -> Self {
        let line = LineId::of(&operation.charges);
        let work = Work::Operation(operation, Some(recipient));
        Self::of(work, line, queued, deadline)
    }

    pub fn command(part: Part, queued: Micros, deadline: Micros) -> Self {
        Self::of(Work::Command(part), LineId::of(&[]), queued, deadline)
    }

    fn of(work: Work, line: LineId, queued: Micros, deadline: Micros) -> Self {
        Self {
            work,
            line,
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

    pub fn charges(&self) -> &[Charge] {
        match &self.work {
            Work::Operation(operation, _) => &operation.charges,
            Work::Command(_) => &[],
        }
    }

    fn action(&self) -> Option<Action> {
        match &self.work {
            Work::Operation(operation, _) => Some(operation.action),
            Work::Command(_) => None,
        }
    }

    pub fn is_for_every_primary(&self) -> bool {
        matches!(&self.work, Work::Command(part) if part.is_for_every_primary())
    }

    /// A migration may last for any time, so a job that has met one keeps its deadline.
    pub fn is_patient(&self) -> bool {
        matches!(&self.work, Work::Command(part) if part.is_patient()) && !self.route.alone
    }

    pub fn is_answered(&self) -> bool {
        match &self.work {
            Work::Operation(_, recipient) => recipient.is_none(),
            Work::Command(part) => part.is_answered(),
        }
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
        match &self.work {
            Work::Operation(operation, recipient) => match operation.action {
                // That of `reset_if`, which no caller waits for.
                Action::Reset => matches!(recipient, Some(Recipient::Callback(_))),
                action => action.is_settlement(),
            },
            Work::Command(_) => false,
        }
    }

    pub fn may_empty_its_key(&self) -> bool {
        self.action().is_some_and(|action| match action {
            Action::Owe | Action::Restore(Memory::Usage { .. } | Memory::Pause { .. }) => false,
            Action::Follow(_) => false,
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

    pub fn fail(&mut self, mut failure: Failure) {
        if let Failure::Outage(fault) = &mut failure {
            fault.may_have_run = self.is_sent;
            // No outage policy acts on a settlement, whose sender has to know if it may have run.
            if self.is_no_outage && !self.is_settlement() {
                failure = Overload::Deadline.into();
            }
        }
        match &mut self.work {
            Work::Operation(_, recipient) => {
                drop(recipient.take().map(|to| to.deliver(Err(failure))))
            }
            Work::Command(part) => part.answer(Err(failure)),
        }
    }

    /// `reclaim` takes the refunds that undo a grant which nobody is there to receive.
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
        self.fail(if std::thread::panicking() {
            Overload::Deadline.into()
        } else {
            stopped()
        });
    }
}

/// A job on the limits of these names, whose outcome nobody reads.
#[cfg(test)]
pub(super) fn numbered(number: u64, action: Action, names: &[&'static str]) -> Job {
    let charge = |name: &&'static str| {
        let mut charge = super::ping_charge(0, crate::model::quota::Algorithm::Counter);
        (charge.budget.name, charge.budget.name_id) =
            (name, crate::model::key::id_of(name.as_bytes()));
        charge
    };
    let charges = names.iter().map(charge).collect();
    let nobody = Recipient::Callback(Box::new(drop));
    let operation = Arc::new(Operation {
        action,
        charges,
        queued: None,
    });
    let mut job = Job::new(operation, Micros::ZERO, Micros::MAX, nobody);
    job.number = number;
    job
}
