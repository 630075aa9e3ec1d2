//! Where budgets are counted. This file is the only one that knows that there are two kinds of store.

pub(crate) mod board;
pub(crate) mod bounded;
mod decision;
mod hot_lock;
mod listener;
pub(crate) mod memory;
pub(crate) mod redis;

use std::sync::Arc;

use self::board::{BoardRequest, OnReply};
pub(crate) use self::decision::{AtHand, Decision, Undecided};
pub(crate) use self::listener::Listener;
use self::memory::MemoryStore;
pub(crate) use self::redis::Pending;
use self::redis::RedisStore;
use self::redis::endpoint::Topology;
use self::redis::transport::NodeReply;
use crate::model::call::{Grant, Resolved};
use crate::model::failure::{Failure, Overload};
use crate::model::key::Budget;
use crate::model::line::Queued;
use crate::model::operation::{Action, Answer, Charge, Receipt};
use crate::model::subset::Subset;
use crate::model::time::Micros;

/// An enum and not a trait object, so that a call which is answered at once is inlined whole.
pub(crate) enum Store {
    Memory(MemoryStore),
    Redis(Arc<RedisStore>),
}

/// Whoever waits for a settlement is woken when this is dropped.
pub(crate) type Waiter = Box<dyn Send + Sync>;

impl Store {
    fn redis(&self) -> Option<&RedisStore> {
        match self {
            Self::Memory(_) => None,
            Self::Redis(store) => Some(store),
        }
    }

    /// The answer that [`Self::answer_now`] would give to a lone limit, if nothing else comes of
    /// it. It gives up if `now` is `None`.
    #[inline(always)]
    pub fn answer_at_hand(
        &self,
        limit: &Resolved,
        now: impl FnOnce() -> Option<Micros>,
    ) -> Option<AtHand> {
        match self {
            Self::Memory(store) => store.admit(&limit.charge, now()?).map(AtHand::Granted),
            Self::Redis(store) => store.answer_at_hand(limit, now),
        }
    }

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
            Self::Redis(store) => store.answer_now(limits, open, grants, now),
        }
    }

    /// As [`Self::answer_now`], but with no remembered denial and no lease: only Redis knows whose
    /// turn it is.
    pub fn begin_afresh(
        &self,
        limits: &[Resolved],
        open: Subset,
        grants: &mut [Grant],
        now: Micros,
    ) -> Result<Decision, Pending> {
        match self {
            Self::Memory(store) => Ok(store.take(limits, open, grants, now)),
            Self::Redis(store) => store.unless_down(Pending::new(open, now)),
        }
    }

    /// Tells the fleet that nobody waits under this ticket any more. It never waits.
    pub fn withdraw(&self, charge: &Charge, ticket: u64) {
        if let Self::Redis(store) = self {
            store.withdraw(charge, ticket);
        }
    }

    /// Finishes a call by its deadline. If the future is dropped, it gives back every grant that it
    /// has not put in `grants`.
    pub async fn submit(
        &self,
        limits: &[Resolved],
        pending: &Pending,
        queued: Option<&Arc<Queued>>,
        grants: &mut [Grant],
    ) -> Decision {
        match self {
            Self::Memory(store) => store.take(limits, pending.limits(), grants, pending.started),
            Self::Redis(store) => store.submit(limits, pending, queued, grants).await,
        }
    }

    /// Applies a refund or a debt, ahead of this process's next call. It never waits.
    pub fn settle(&self, action: Action, charge: &Charge, waiter: Option<Waiter>) {
        match self {
            Self::Memory(store) => store.settle(action, charge),
            Self::Redis(store) => store.settle(action, charge, waiter),
        }
    }

    /// Settles what had to wait for the store. `done` runs once, perhaps at once.
    pub fn settle_then(
        &self,
        action: Action,
        charge: &Charge,
        done: impl FnOnce(Result<Answer, Failure>) + Send + 'static,
    ) {
        match self {
            Self::Memory(store) => done(store.run(action, charge)),
            Self::Redis(store) => store.settle_then(action, charge, done),
        }
    }

    /// Returns permits to the lease that they came from. False if that has ended.
    pub fn return_to_lease(&self, charge: &Charge, receipt: Receipt) -> bool {
        self.redis()
            .is_some_and(|store| store.return_to_lease(charge, receipt))
    }

    /// Reads, resets, pauses or resumes one budget, by a deadline that runs from `began`.
    pub async fn administer(
        &self,
        action: Action,
        charge: &Charge,
        began: Micros,
    ) -> Result<Answer, Failure> {
        match self {
            Self::Memory(store) => store.run(action, charge),
            Self::Redis(store) => store.administer(action, charge, began).await,
        }
    }

    /// Syncs with the board, changes it or reads it. `reply` runs by the deadline, or at once.
    pub fn board(&self, request: BoardRequest, reply: OnReply) {
        match self {
            Self::Memory(store) => reply(store.board(request)),
            Self::Redis(store) => board::run_on_redis(store, request, reply),
        }
    }

    pub async fn ask_board(&self, request: BoardRequest) -> Result<String, Failure> {
        let (sender, reply) = futures_channel::oneshot::channel();
        self.board(request, Box::new(|reply| drop(sender.send(reply))));
        reply.await.unwrap_or(Err(Overload::Deadline.into()))
    }

    /// What is behind the URL, once that is known. `None` for the in-process store too.
    pub fn topology(&self) -> Option<Topology> {
        self.redis()?.topology()
    }

    /// Runs a command on every primary that a ping has found. The in-process store has none.
    pub async fn inspect(&self, command: ::redis::Cmd) -> Vec<NodeReply> {
        match self {
            Self::Memory(_) => Vec::new(),
            Self::Redis(store) => store.transport.inspect(command).await,
        }
    }

    /// The longest that a call waits for it.
    pub fn timeout(&self) -> Micros {
        self.redis()
            .map_or(Micros::ZERO, |store| store.options.timeout)
    }

    /// The same, for a call that has to wait for a connection first.
    pub fn longest_wait(&self) -> Micros {
        let options = self.redis().map(|store| &store.options);
        options.map_or(Micros::ZERO, |one| one.timeout + one.connect_timeout)
    }

    /// When it last showed that it is answering.
    pub fn heard_at(&self) -> Micros {
        self.redis().map_or(Micros::ZERO, |store| {
            store.transport.known().heard_at.load()
        })
    }

    /// How many refunds, debts and resets are on their way.
    pub fn unconfirmed(&self) -> usize {
        self.redis()
            .map_or(0, |store| Arc::strong_count(&store.settlements) - 1)
    }

    /// Checks that it can decide limits now.
    pub async fn ping(&self) -> Result<(), Failure> {
        match self {
            Self::Memory(store) => store.ping(),
            Self::Redis(store) => store.transport.ping().await,
        }
    }

    /// Gives back every lease, and waits for the fate of every settlement.
    pub async fn flush(&self) {
        if let Self::Redis(store) = self {
            store.flush().await;
        }
    }

    /// Does its background work, and returns when it next has some.
    pub fn maintain(&self, now: Micros) -> Micros {
        self.redis()
            .map_or(Micros::MAX, |store| store.maintain(now))
    }

    /// Whether other processes draw on its budgets, and its answers take time.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Redis(_))
    }

    /// Whether it fails as a whole, as far as is known.
    pub fn is_one_server(&self) -> bool {
        matches!(self.topology(), None | Some(Topology::Single))
    }

    /// Drops the denials and the lease of a budget that has been reset elsewhere.
    pub fn forget(&self, budget: &Budget) {
        if let Self::Redis(store) = self {
            store.forget(budget);
        }
    }

    /// Empties a sandbox's store.
    pub fn simulate_loss(&self) {
        if let Self::Memory(store) = self {
            store.forget();
        }
    }

    /// Starts or ends a sandbox's outage.
    pub fn simulate_outage(&self, down: bool) {
        if let Self::Memory(store) = self {
            store.set_down(down);
        }
    }
}
