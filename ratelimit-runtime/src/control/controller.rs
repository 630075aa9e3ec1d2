//! What a call needs of the sync: the overrides, and to know whether they are current.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::overrides::Overrides;
use super::plans::CurrentPlans;
use super::record::escape;
use super::sync::{INTERVAL, Work};
use crate::model::failure::Failure;
use crate::model::random_id;
use crate::model::time::{Clock, Micros};
use crate::outage::Outage;
use crate::telemetry::tally::Tallies;

/// A process that has made no call for this long stops syncing, unless it has something to restore
/// or to charge.
const IDLE: Micros = Micros::from_millis(60_000);

pub(crate) struct Controller {
    pub overrides: Overrides,
    /// Until this time, a call has nothing to tell or to ask.
    fresh_until: AtomicU64,
    /// Signalled when the overrides have come, or will not.
    synced: Notify,
    pub(super) state: Mutex<State>,
    /// Only the thread that runs `maintain` holds it for long.
    pub(super) work: Mutex<Work>,
    pub(super) plans: Arc<CurrentPlans>,
    pub(super) tallies: Arc<Tallies>,
    pub(super) outage: Arc<Outage>,
    pub(super) clock: Clock,
    pub(super) scheduler: Waker,
    pub(super) id: String,
    pub(super) label: String,
}

#[derive(Default)]
pub(super) struct State {
    pub last_call: Option<Micros>,
    /// Somebody is waiting for the overrides, after a start, an idle spell or a freeze.
    pub is_stale: bool,
    /// If no sync has ended by then, this process has been idle or frozen.
    current_until: Micros,
    /// When the overrides last came, or why the last sync did not bring them.
    outcome: Option<Result<Micros, Failure>>,
}

impl State {
    pub fn is_idle(&self, now: Micros) -> bool {
        self.last_call.is_none_or(|last| now > last + IDLE)
    }
}

impl Controller {
    pub fn new(
        plans: Arc<CurrentPlans>,
        tallies: Arc<Tallies>,
        outage: Arc<Outage>,
        clock: Clock,
        scheduler: Waker,
    ) -> Self {
        let host = gethostname::gethostname();
        let label = format!("{}/{}", host.to_string_lossy(), std::process::id());
        Self {
            overrides: Overrides::default(),
            fresh_until: AtomicU64::new(0),
            synced: Notify::new(),
            state: Mutex::default(),
            work: Mutex::default(),
            id: format!("{:016x}", random_id()),
            label: escape(&label),
            plans,
            tallies,
            outage,
            clock,
            scheduler,
        }
    }

    /// Notes a call. False if it has to wait for the overrides first, in [`Self::synced`].
    #[inline(always)]
    pub fn is_current(&self, now: Micros) -> bool {
        now < self.fresh_until() || self.note_call(now)
    }

    /// Until then a call has nothing to note. This vouches only for overrides that are read after it.
    #[inline(always)]
    pub fn fresh_until(&self) -> Micros {
        Micros(self.fresh_until.load(Ordering::Acquire))
    }

    #[cold]
    fn note_call(&self, now: Micros) -> bool {
        let mut state = self.state.lock();
        let was_stale = state.is_stale;
        state.is_stale |= state.is_idle(now) || now > state.current_until;
        state.last_call = state.last_call.max(Some(now));
        if !state.is_stale {
            self.fresh_until
                .store((now + INTERVAL).0, Ordering::Release);
        } else if !was_stale {
            self.scheduler.wake_by_ref();
        }
        !state.is_stale
    }

    /// Fetches the overrides unless they are current. That does not make this process live.
    pub fn prefetch(&self, now: Micros) {
        let mut state = self.state.lock();
        if now > state.current_until || matches!(state.outcome, Some(Err(_))) {
            state.is_stale = true;
            self.scheduler.wake_by_ref();
        }
    }

    /// Ends once the overrides have come, and says when they did; or once the sync has failed.
    /// `None` if `deadline` came first.
    pub async fn synced(&self, deadline: Micros) -> Option<Result<Micros, Failure>> {
        let synced = std::pin::pin!(self.synced.notified());
        let too_late = std::pin::pin!(self.clock.sleep_until(deadline));
        let is_stale = self.state.lock().is_stale;
        if is_stale && matches!(select(synced, too_late).await, Either::Right(_)) {
            return None;
        }
        self.state.lock().outcome.clone()
    }

    /// A request has ended. Unless more `will_follow`, the calls that wait for the overrides go on.
    pub(super) fn note_outcome(
        &self,
        outcome: Result<Micros, Failure>,
        current_until: Micros,
        will_follow: bool,
    ) {
        let mut state = self.state.lock();
        (state.outcome, state.current_until) = (Some(outcome), current_until);
        // A sync that was sent before a freeze says nothing of what changed during it.
        if !will_follow && self.clock.now() <= current_until {
            state.is_stale = false;
            drop(state);
            self.synced.notify_waiters();
        }
    }

    /// Returns whether there have been any. Other threads may go on calling while the process exits,
    /// and must not list it again.
    pub(super) fn stop_noting_calls(&self) -> bool {
        self.fresh_until.store(u64::MAX, Ordering::Release);
        self.state.lock().last_call.take().is_some()
    }
}
