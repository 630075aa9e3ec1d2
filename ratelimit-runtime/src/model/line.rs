//! What Redis is told of the calls that wait in this process. `lua/queue.lua` keeps the order.

use smallvec::SmallVec;

use super::time::Micros;

/// A call that has been refused, and asks again.
pub(crate) struct Queued {
    /// How long it has waited.
    pub age: Micros,
    pub lines: SmallVec<[Line; 1]>,
}

/// This process's queue on one budget, in which the call stands.
pub(crate) struct Line {
    pub budget: u64,
    /// Names the queue among those of the fleet. It is above zero and below 2^50.
    pub ticket: u64,
    /// All that waits there, starting with this call. `None` leaves the ticket as it is.
    pub marks: Option<Vec<Mark>>,
}

/// One or more calls of one priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub priority: i32,
    /// What this process's clock read when the last of them arrived.
    pub arrived: Micros,
    pub cost: u64,
}
