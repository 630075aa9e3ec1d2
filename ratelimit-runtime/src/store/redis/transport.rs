//! What the Redis store needs of the way to Redis. The driver provides it, and so does the
//! simulated network of the tests.

use crossbeam_utils::atomic::AtomicCell;
use futures_util::future::BoxFuture;

use super::endpoint::Topology;
use super::group::Member;
use super::job::Job;
use crate::model::failure::{Cause, Failure};
use crate::model::operation::Operation;
use crate::model::time::Micros;

#[derive(Clone)]
pub(crate) struct Options {
    pub prefix: String,
    pub timeout: Micros,
    /// For how long a connection that is being answered may put a deadline off.
    pub connect_timeout: Micros,
    pub queue_capacity: usize,
    /// A server that refuses writes is still worth a connection.
    pub reads_when_full: bool,
}

/// What a transport tells the store unasked.
pub(crate) struct Hooks {
    /// Takes the refund for a grant whose caller had gone when it arrived.
    pub reclaim: Box<dyn Fn(Operation) + Send + Sync>,
    /// Runs before any job is sent on a new connection.
    pub connected: Box<dyn Fn(Micros) + Send + Sync>,
}

/// What is known of Redis without asking it.
#[derive(Default)]
pub(crate) struct Known {
    /// Why every job would fail at once, if it would. It spares callers the hop to the driver.
    pub outage: AtomicCell<Option<Cause>>,
    /// When a server that was well last replied, or answered a step of connecting.
    pub heard_at: AtomicCell<Micros>,
    /// What the latest connection found behind the URL, or else what the URL states.
    pub topology: AtomicCell<Option<Topology>>,
}

pub(crate) trait Transport: Send + Sync {
    /// Queues a job. Its recipient hears back by the deadline, whatever happens. A refund or a debt
    /// has no deadline while Redis answers, and runs ahead of later calls.
    fn submit(&self, job: Job);

    /// Queues an operation for a caller, perhaps in a group with the same call of others.
    fn ask(&self, operation: Operation, queued: Micros, deadline: Micros) -> Member;

    fn known(&self) -> &Known;

    /// Writes to every primary.
    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>>;

    /// Runs a command on every primary that is known. A ping finds them.
    fn inspect(&self, command: redis::Cmd) -> BoxFuture<'_, Vec<NodeReply>>;

    /// Ends when the fate of everything queued so far is known and its recipient has run, even if
    /// its caller has gone.
    fn drain(&self) -> BoxFuture<'_, ()>;
}

/// One server's reply to a command.
pub(crate) struct NodeReply {
    pub node: String,
    pub value: Result<redis::Value, Failure>,
}
