//! One call, as a straight line of stages:
//!
//! ```text
//! claim → resolve → screen → decide → (outage policy) → observe → permit
//! ```
//!
//! A call that this process can decide runs the whole line in [`Admission::begin`], without
//! allocating or waiting. Any other becomes a future, which runs the same stages.

mod decide;
mod observe;
mod queue;
mod resolve;
mod screen;
mod settle;
mod stack;
mod unfinished;
mod wait;

use std::sync::Arc;

use futures_util::future::BoxFuture;

use self::decide::Progress;
pub(crate) use self::observe::Observer;
use self::queue::Queues;
pub(crate) use self::stack::{AsRequest, Stack};
pub(crate) use self::unfinished::Admitted;
use self::unfinished::Next;
use crate::model::call::{Grant, Resolved};
use crate::model::error::RateLimitError;
use crate::model::status::DecidedBy;
use crate::model::time::{Clock, Micros};
use crate::outage::Outage;
use crate::store::Store;

/// All that the stages work with.
pub(crate) struct Admission {
    pub clock: Clock,
    pub store: Store,
    outage: Arc<Outage>,
    observer: Observer,
    queues: Queues,
}

pub(crate) enum Begun<'a, T> {
    Admitted(T),
    Refused(RateLimitError),
    /// If it is dropped before it ends, the call costs nothing.
    Unfinished(BoxFuture<'a, Result<Admitted, RateLimitError>>),
}

impl Admission {
    pub fn new(clock: Clock, store: Store, outage: Arc<Outage>, observer: Observer) -> Self {
        Self {
            clock,
            store,
            outage,
            observer,
            queues: Queues::default(),
        }
    }

    /// Admits every request of the stack and makes a `permit` for each, or charges none of them.
    ///
    /// It is compiled for each size of stack with the stages inlined, so their loops fold away.
    #[inline(always)]
    pub fn begin<S: Stack + ?Sized, P>(
        &self,
        stack: &S,
        permit: impl Fn(usize, &Resolved, &Grant) -> P,
    ) -> Begun<'_, S::Of<P>> {
        let now = self.clock.now();
        let mut limits = stack.map(|_, request| self.resolve(request));
        let limits = limits.as_mut();
        let mut grants = stack.map(|at, _| Grant::free(DecidedBy::Unlimited, &limits[at].charge));
        let grants = grants.as_mut();

        let max_wait = stack.max_wait();
        let progress = screen::screen(limits, grants).and_then(|open| {
            if max_wait.is_zero() {
                self.decide(limits, open, grants, now)
            } else {
                self.decide_or_queue(limits, open, grants, now)
            }
        });
        let next = match progress {
            Ok(Progress::Admitted) => {
                screen::share_grants(limits, grants);
                self.observer.admitted(limits, grants);
                return Begun::Admitted(stack.map(|at, _| permit(at, &limits[at], &grants[at])));
            }
            Err(refusal) => return Begun::Refused(self.observer.refused(limits, refusal)),
            Ok(Progress::Pending(pending)) if max_wait.is_zero() => Next::Submit(pending),
            Ok(Progress::Pending(pending)) => Next::Wait(stack.requests(), Some(pending)),
            Ok(Progress::Queued) => Next::Wait(stack.requests(), None),
        };
        Begun::Unfinished(self.finish(limits, grants, next))
    }

    /// All the background work that is due. Returns when there next is some.
    pub fn maintain(&self) -> Micros {
        let now = self.clock.now();
        self.store.maintain(now).min(self.observer.maintain(now))
    }

    /// How many calls are asleep, waiting for permits.
    pub fn sleepers(&self) -> usize {
        self.queues.sleepers()
    }
}
