//! One call, as a straight line of stages:
//!
//! ```text
//! claim → resolve → screen → decide → (outage policy) → observe → permit
//! ```
//!
//! A call that this process can decide runs the whole line in [`Admission::begin`], without
//! allocating or waiting. Any other becomes a future, which runs the same stages. The commonest
//! calls are answered sooner still, by [`Admission::shortcut`].

mod close;
mod decide;
mod first_call;
mod lowered;
mod observe;
mod place;
mod plans;
mod queue;
mod resolve;
mod review;
mod screen;
mod settle;
mod shortcut;
mod stack;
mod unfinished;
mod wait;

use std::borrow::Cow;
use std::slice;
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
use crate::model::key::Budget;
use crate::model::status::DecidedBy;
use crate::model::time::{Clock, Micros};
use crate::outage::Outage;
use crate::slots::Holdings;
use crate::steering::plans::CurrentPlans;
use crate::steering::{Controller, HeldAlerts};
use crate::store::Store;

/// All that the stages work with.
pub(crate) struct Admission {
    pub clock: Clock,
    pub store: Store,
    pub plans: Arc<CurrentPlans>,
    pub held_alerts: HeldAlerts,
    /// `None` if `Config::control` is off.
    controller: Option<Arc<Controller>>,
    outage: Arc<Outage>,
    holdings: Arc<Holdings>,
    observer: Observer,
    queues: Queues,
}

pub(crate) enum Begun<'a, T> {
    Admitted(T),
    Refused(RateLimitError),
    /// If it is dropped before it ends, the call costs nothing.
    Unfinished(BoxFuture<'a, Result<Admitted<'a>, RateLimitError>>),
}

impl Admission {
    pub fn new(
        clock: Clock,
        store: Store,
        plans: Arc<CurrentPlans>,
        controller: Option<Arc<Controller>>,
        outage: Arc<Outage>,
        holdings: Arc<Holdings>,
        observer: Observer,
    ) -> Self {
        Self {
            clock,
            store,
            plans,
            held_alerts: HeldAlerts::default(),
            controller,
            outage,
            holdings,
            observer,
            queues: Queues {
                phase: Micros(fastrand::u64(..Micros::SECOND.0)),
                ..Queues::default()
            },
        }
    }

    /// Admits every request of the stack and makes a `permit` for each, or charges none of them.
    ///
    /// It is compiled for each size of stack with the stages inlined, so their loops fold away.
    #[inline(always)]
    pub fn begin<'a, S: Stack + ?Sized, P>(
        &'a self,
        stack: &'a S,
        permit: impl Fn(usize, &Resolved, &Grant) -> P,
    ) -> Begun<'a, S::Of<P>> {
        let now = self.clock.now();
        let has_overrides = self.has_overrides(now);
        if !has_overrides || stack.has_slots() || stack.waits_with_lockout() {
            return Begun::Unfinished(self.begin_later(stack.requests(), has_overrides, now));
        }
        let as_coded = match stack.items() {
            [one] if self.stands_as_coded(one.as_request()) => {
                Some(slice::from_ref(&one.as_request().limit))
            }
            _ => None,
        };
        let resolved;
        let limits = if let Some(limits) = as_coded {
            limits
        } else {
            resolved = self.resolve(stack, now);
            resolved.as_ref()
        };
        let mut grants = stack.map(|at, _| Grant::free(DecidedBy::Unlimited, &limits[at].charge));
        let grants = grants.as_mut();

        let max_wait = stack.max_wait();
        let progress = match screen::screen(limits, grants) {
            Ok(open) if max_wait.is_zero() => self.decide(limits, open, grants, now),
            Err(refusal) if max_wait.is_zero() => Err(refusal),
            screened => self.decide_or_queue(limits, screened, grants, now),
        };
        let next = match progress {
            Ok(Progress::Admitted) => {
                screen::share_grants(limits, grants);
                self.observer.admitted(limits, grants);
                return Begun::Admitted(stack.map(|at, _| permit(at, &limits[at], &grants[at])));
            }
            Err(refusal) => {
                let refusal = self.heed_override_end(limits, refusal);
                return Begun::Refused(self.observer.refused(limits, refusal));
            }
            Ok(Progress::Pending(pending)) if max_wait.is_zero() => Next::Submit(pending),
            Ok(Progress::Pending(pending)) => Next::Wait(stack.requests(), Some(pending)),
            Ok(Progress::Queued) => Next::Wait(stack.requests(), None),
        };
        let limits = as_coded.map_or_else(|| Cow::Owned(limits.to_vec()), Cow::Borrowed);
        Begun::Unfinished(self.finish(limits, grants, next))
    }

    /// All the background work that is due. Returns when there next is some.
    pub fn maintain(&self) -> Micros {
        let now = self.clock.now();
        // A sandbox's clock may have jumped past every holder's expiry.
        let is_sandbox = self.clock.is_manual() && !self.store.is_shared();
        let (renewals, renew_at) = self.holdings.renewals(now, is_sandbox);
        renewals.into_iter().for_each(|report| self.report(report));
        let sync_at = (self.controller.as_ref()).map_or(Micros::MAX, |controller| {
            controller.maintain(&self.store, |budget| self.note_change(budget))
        });
        sync_at
            .min(renew_at)
            .min(self.store.maintain(now))
            .min(self.outage.maintain(&self.store))
            .min(self.held_alerts.maintain(&self.store, now))
            .min(self.observer.maintain(now))
    }

    /// Reports and fetches the overrides without waiting for the next sync.
    pub fn sync_soon(&self) {
        if let Some(controller) = &self.controller {
            controller.hasten();
            controller.maintain(&self.store, |budget| self.note_change(budget));
        }
    }

    /// Another process has reset this budget, or else the overrides have changed.
    fn note_change(&self, budget: Option<&Budget>) {
        let Some(budget) = budget else {
            return self.queues.wake_all();
        };
        self.store.forget(budget);
        self.queues.wake(budget.id);
    }

    /// Has a sandbox's store lose its data, which this process then puts back.
    pub fn simulate_loss(&self) {
        self.sync_soon();
        self.store.simulate_loss();
        self.outage.restoring.note_wipe(self.clock.now());
        self.catch_up_now();
        self.outage.warn_of_loss(Micros::MAX);
    }

    /// False if the call has to wait for them, as the first after a start or an idle spell does.
    #[inline(always)]
    fn has_overrides(&self, now: Micros) -> bool {
        let is_current = |controller: &Arc<Controller>| controller.is_current(now);
        self.controller.as_ref().is_none_or(is_current) || self.sync_in_process()
    }

    #[cold]
    fn sync_in_process(&self) -> bool {
        if !self.store.is_shared() {
            self.sync_soon();
        }
        !self.store.is_shared()
    }

    /// How many calls are asleep, waiting for permits.
    pub fn sleepers(&self) -> usize {
        self.queues.sleepers()
    }
}
