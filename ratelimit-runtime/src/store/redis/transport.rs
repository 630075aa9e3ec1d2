//! What the Redis store needs of the way to Redis. The driver provides it, and so does the
//! simulated network of the tests.

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub(crate) use super::group::Outcome;
use super::group::{Group, Member, shielded};
use crate::model::failure::{Failure, Fault};
use crate::model::key::Budget;
use crate::model::operation::{Answers, Operation};
use crate::model::time::Micros;
use crate::store::redis::endpoint::Topology;

/// Takes the refund for a grant whose caller had gone when it arrived.
pub(crate) type Reclaim = Box<dyn Fn(Operation) + Send + Sync>;

pub(crate) trait Transport: Send + Sync {
    /// Queues an operation. Its recipient hears back by the deadline, whatever happens. A refund
    /// or a debt has no deadline while Redis answers, and runs ahead of later calls.
    fn submit(&self, submission: Submission);

    /// Queues an operation for a caller, who hears back by the deadline.
    fn ask(&self, operation: Operation, queued: Micros, deadline: Micros) -> Member {
        if let Some(member) = self.join(&operation, deadline) {
            return member;
        }
        let operation = Arc::new(operation);
        let (group, member) = Group::new(Arc::clone(&operation));
        self.submit(Submission {
            operation,
            queued,
            deadline,
            recipient: Recipient::Callers(group),
        });
        member
    }

    /// Adds a call to the group that was queued last, if that is the same call and has room.
    fn join(&self, _: &Operation, _deadline: Micros) -> Option<Member> {
        None
    }

    /// Queues a script or a command. `reply` runs by the deadline, on the driver's task,
    /// unless the script is patient.
    fn run(&self, command: Command, deadline: Micros, reply: OnReplies);

    /// Why every operation would fail at once, if it would.
    fn outage(&self) -> Option<Fault>;

    /// Whether one script can hold both budgets, as far as is known yet. An operation that proves
    /// too wide fails with [`Failure::Scattered`].
    fn shares_script(&self, first: &Budget, second: &Budget) -> bool;

    /// What is behind the URL, once that is stated or has been found out.
    fn topology(&self) -> Option<Topology> {
        None
    }

    /// For how long a connection that is being answered may put a deadline off.
    fn connect_timeout(&self) -> Micros {
        Micros::ZERO
    }

    /// When a server last showed that it is answering.
    fn heard_at(&self) -> Micros {
        Micros::ZERO
    }

    /// Writes to every primary.
    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>>;

    /// Ends when the fate of everything queued so far is known and its recipient has run, even if
    /// its caller has gone.
    fn drain(&self) -> BoxFuture<'_, ()>;
}

pub(crate) struct Submission {
    /// Shared, so that it is not copied from queue to queue, and is freed where it was made.
    pub operation: Arc<Operation>,
    pub queued: Micros,
    pub deadline: Micros,
    pub recipient: Recipient,
}

pub(crate) enum Recipient {
    Callers(Group),
    /// Runs on the driver's task, so it must be quick.
    Callback(Box<dyn FnOnce(Outcome) + Send>),
}

impl Recipient {
    /// Returns the answers of the callers that have gone.
    pub fn deliver(self, outcome: Outcome) -> Vec<Answers> {
        match self {
            Self::Callers(group) => return group.deliver(outcome),
            Self::Callback(callback) => shielded(|| callback(outcome)),
        }
        Vec::new()
    }
}

/// Work for Redis other than an operation on budgets.
pub(crate) enum Command {
    /// Runs where its first key lives. The keys are whole names, and share a hash tag.
    Script {
        script: &'static Script,
        keys: Vec<String>,
        arguments: Vec<Vec<u8>>,
    },
    /// Runs on every primary.
    Everywhere(redis::Cmd),
}

pub(crate) struct Script {
    pub text: &'static str,
    pub hash: String,
    /// It has no deadline while Redis answers.
    pub is_patient: bool,
}

impl Script {
    pub fn new(text: &'static str) -> Self {
        let hash = redis::Script::new(text).get_hash().to_owned();
        Self {
            text,
            hash,
            is_patient: false,
        }
    }
}

/// One server's reply to a [`Command`]. An error in it is no outage, and opens no breaker.
pub(crate) struct NodeReply {
    pub node: String,
    pub value: Result<redis::Value, Failure>,
}

/// Takes one reply to a script, or one from each primary. There is always at least one.
pub(crate) type OnReplies = Box<dyn FnOnce(Vec<NodeReply>) + Send>;
