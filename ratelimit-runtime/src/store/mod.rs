//! Where budgets are counted. This file is the only one that knows that there are two kinds of store.

mod decision;
mod listener;
pub(crate) mod memory;
pub(crate) mod redis;

use std::sync::Arc;

pub(crate) use self::decision::{Decision, Undecided};
pub(crate) use self::listener::Listener;
use self::memory::MemoryStore;
pub(crate) use self::redis::driver::blocking;
use self::redis::{RedisStore, Ticket};
use crate::model::call::{Grant, Resolved};
use crate::model::failure::Failure;
use crate::model::operation::{Action, Answer, Charge, ConnectionId, Receipt};
use crate::model::subset::Subset;
use crate::model::time::Micros;

/// An enum and not a trait object, so that a call which is answered at once is inlined whole.
pub(crate) enum Store {
    Memory(MemoryStore),
    Redis(Arc<RedisStore>),
}

/// A call that the store has begun, and that only [`Store::submit`] can finish.
pub(crate) struct Pending(Ticket);

impl Pending {
    /// The same call, for other limits of its stack, within the same deadline.
    pub fn for_limits(&self, limits: Subset) -> Self {
        Self(self.0.for_limits(limits))
    }
}

impl Store {
    /// Decides the limits `open` without waiting or allocating, if it can.
    #[inline(always)]
    pub fn answer_now(
        &self,
        limits: &[Resolved],
        open: Subset,
        grants: &mut [Grant],
        now: Micros,
    ) -> Result<Decision, Pending> {
        match self {
            Self::Memory(store) => Ok(store.take(limits, open, grants, now)),
            Self::Redis(store) => store.answer_now(limits, open, grants, now).map_err(Pending),
        }
    }

    /// Finishes a call by its deadline. If the future is dropped, it gives back every grant that it
    /// has not put in `grants`.
    pub async fn submit(
        &self,
        limits: &[Resolved],
        Pending(ticket): &Pending,
        grants: &mut [Grant],
    ) -> Decision {
        match self {
            Self::Memory(store) => store.take(limits, ticket.limits, grants, ticket.started),
            Self::Redis(store) => store.submit(limits, ticket, grants).await,
        }
    }

    /// Applies a refund or a debt, ahead of this process's next call. It never waits.
    pub fn settle(&self, action: Action, charge: &Charge, follows: Option<ConnectionId>) {
        match self {
            Self::Memory(store) => store.settle(action, charge),
            Self::Redis(store) => store.settle(action, charge, follows),
        }
    }

    /// Returns permits to the lease that they came from. False if that has ended.
    pub fn return_to_lease(&self, charge: &Charge, receipt: Receipt) -> bool {
        match self {
            Self::Memory(_) => false,
            Self::Redis(store) => store.return_to_lease(charge, receipt),
        }
    }

    /// Reads, resets, pauses or resumes one budget.
    pub async fn administer(&self, action: Action, charge: &Charge) -> Result<Answer, Failure> {
        match self {
            Self::Memory(store) => store.run(action, charge),
            Self::Redis(store) => store.administer(action, charge).await,
        }
    }

    /// Checks that it can decide limits now.
    pub async fn ping(&self) -> Result<(), Failure> {
        match self {
            Self::Memory(store) => store.ping(),
            Self::Redis(store) => store.ping().await,
        }
    }

    /// Gives back every lease, and waits for the fate of every settlement.
    pub async fn flush(&self) -> Result<(), Failure> {
        match self {
            Self::Memory(_) => Ok(()),
            Self::Redis(store) => store.flush().await,
        }
    }

    /// Does its background work, and returns when it next has some.
    pub fn maintain(&self, now: Micros) -> Micros {
        match self {
            Self::Memory(_) => Micros::MAX,
            Self::Redis(store) => store.maintain(now),
        }
    }

    /// Whether other processes draw on its budgets, and its answers take time.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Redis(_))
    }

    /// Starts or ends a sandbox's outage.
    pub fn simulate_outage(&self, down: bool) {
        if let Self::Memory(store) = self {
            store.set_down(down);
        }
    }
}
