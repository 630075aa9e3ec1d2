//! The sync: once a second while there are calls, this process reports to the board and learns of
//! changes to the overrides.

use std::mem;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::overrides::Overrides;
use super::record::escape;
use super::replica::Replica;
use super::report::Reporter;
use crate::model::failure::{Cause, Failure, Overload};
use crate::model::time::{Clock, Micros};
use crate::store::Store;
use crate::store::board::{BoardRequest, Statistics};
use crate::telemetry::{self, tally::Tallies};

const INTERVAL: Micros = Micros::SECOND;
/// A process that has made no call for this long stops syncing.
const IDLE: Micros = Micros::from_millis(60_000);
/// The whole fleet sends about this many reports of statistics a second. Each is exact, so a large
/// fleet only reports less often.
const REPORTS_A_SECOND: u32 = 30;
const MAX_REPORT_INTERVAL: Micros = Micros::from_millis(45_000);
/// While calls wait for the overrides, a sync that found the process overloaded is repeated this
/// soon, for as long as so many deadlines.
const RETRY: Micros = Micros::from_millis(20);
const RETRY_DEADLINES: u64 = 10;
/// After an outage, the first process that is back finds no other. So long has the rest of the fleet.
const TIME_TO_RETURN: Micros = Micros::from_millis(10_000);

pub(crate) struct Controller {
    pub overrides: Overrides,
    /// Until this time, a call has nothing to tell or to ask.
    fresh_until: AtomicU64,
    live_processes: AtomicU32,
    /// Signalled when the overrides have come, or will not.
    synced: Notify,
    state: Mutex<State>,
    /// Only the thread that runs `maintain` holds it for long.
    work: Mutex<Work>,
    tallies: Arc<Tallies>,
    clock: Clock,
    scheduler: Waker,
    id: String,
    label: String,
}

#[derive(Default)]
struct State {
    last_call: Option<Micros>,
    /// Somebody is waiting for the overrides, after a start, an idle spell or a freeze.
    is_stale: bool,
    /// If no sync has ended by then, this process has been idle or frozen.
    current_until: Micros,
    /// When the overrides last came, or why the last sync did not bring them.
    outcome: Option<Result<Micros, Failure>>,
    reply: Option<(Result<String, Failure>, Micros)>,
}

#[derive(Default)]
struct Work {
    /// When the sync under way was sent.
    sent: Option<Micros>,
    sync_at: Micros,
    report_at: Micros,
    /// Since when syncs have found the process overloaded, and when to try again.
    overloaded: Option<(Micros, Micros)>,
    /// Until then, a smaller number of live processes is not believed.
    fleet_is_back_at: Micros,
    /// The last sync said that this process is live.
    is_listed: bool,
    replica: Replica,
    reporter: Reporter,
    /// The last sync carried old statistics, so newer ones are waiting.
    is_repeat: bool,
    is_hastened: bool,
    has_warned: bool,
}

impl Controller {
    pub fn new(tallies: Arc<Tallies>, clock: Clock, scheduler: Waker) -> Self {
        // A forked child inherits the generator's state.
        let random = fastrand::u64(..) ^ u64::from(std::process::id());
        let host = gethostname::gethostname();
        Self {
            overrides: Overrides::default(),
            fresh_until: AtomicU64::new(0),
            live_processes: AtomicU32::new(1),
            synced: Notify::new(),
            state: Mutex::default(),
            work: Mutex::default(),
            id: format!("{random:016x}"),
            label: escape(&format!(
                "{}/{}",
                host.to_string_lossy(),
                std::process::id()
            )),
            tallies,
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
        let was_idle =
            state.last_call.is_none_or(|last| now > last + IDLE) || now > state.current_until;
        let was_stale = state.is_stale;
        state.last_call = state.last_call.max(Some(now));
        state.is_stale |= was_idle;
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

    /// Sends the last statistics, and takes this process off the list of the live ones.
    pub fn leave(&self, store: &Store) {
        let (mut work, now) = (self.work.lock(), self.clock.now());
        if store.is_shared() && work.is_listed && now < work.sync_at + INTERVAL {
            let statistics = work.reporter.report(&self.id, &self.tallies, now);
            work.is_listed = false;
            store.board(self.request(&work, Some(statistics)), Box::new(drop));
        }
    }

    /// How many processes there were when the store was last heard.
    pub fn live_processes(&self) -> u32 {
        self.live_processes.load(Ordering::Relaxed)
    }

    /// Has the next `maintain` sync and report, unless this process has never made a call.
    pub fn hasten(&self) {
        let mut work = self.work.lock();
        (work.is_hastened, work.report_at) = (true, Micros::ZERO);
    }

    /// Takes in the last reply and starts the next sync, as they fall due. It calls `changed` if the
    /// overrides have, and returns when to come back.
    pub fn maintain(self: &Arc<Self>, store: &Store, changed: impl Fn()) -> Micros {
        let mut work = self.work.lock();
        loop {
            let reply = self.state.lock().reply.take();
            if let Some((reply, received)) = reply {
                let outcome = reply.as_ref().map(|_| received).map_err(Failure::clone);
                let will_go_on = match reply {
                    Ok(text) => self.receive(&mut work, &text, received, &changed),
                    Err(failure) => work.fail(failure, received, store.timeout()),
                };
                let (sent, mut state) = (work.sent.take().unwrap_or(received), self.state.lock());
                state.current_until = sent + INTERVAL + INTERVAL + store.timeout();
                state.outcome = Some(outcome);
                // A sync that was sent before a freeze says nothing of what changed during it.
                if !will_go_on && self.clock.now() <= state.current_until {
                    state.is_stale = false;
                    drop(state);
                    self.synced.notify_waiters();
                }
            }
            let (now, state) = (self.clock.now(), self.state.lock());
            let (last_call, is_stale) = (state.last_call, state.is_stale);
            drop(state);
            if work.sent.is_some() || (last_call.is_none() && !is_stale) {
                return Micros::MAX;
            }
            let due = match work.overloaded {
                Some((_, retry_at)) if is_stale => retry_at,
                _ if is_stale || work.is_hastened || !work.is_listed => now,
                _ if last_call.is_none_or(|last| now > last + IDLE) => Micros::MAX,
                _ => work.sync_at,
            };
            if now < due {
                return due;
            }
            work.is_listed = last_call.is_some();
            self.send(&mut work, store, now);
        }
    }

    fn send(self: &Arc<Self>, work: &mut Work, store: &Store, now: Micros) {
        (self.tallies.iter()).for_each(|tally| tally.sampler.sample_more());
        let is_repeat = work.reporter.is_unconfirmed();
        let statistics = (is_repeat || (work.is_listed && now >= work.report_at)).then(|| {
            let seconds = u64::from(self.live_processes() / REPORTS_A_SECOND);
            let interval = Micros(seconds * INTERVAL.0).min(MAX_REPORT_INTERVAL);
            work.report_at = now + Micros(fastrand::u64(interval.0 / 2..=interval.0));
            work.reporter.report(&self.id, &self.tallies, now)
        });
        (work.sent, work.sync_at, work.is_hastened) = (Some(now), now + INTERVAL, false);
        work.is_repeat = is_repeat;
        let awaited = Awaited {
            controller: Arc::downgrade(self),
            reply: None,
            wakes: store.is_shared(),
        };
        let request = self.request(work, statistics);
        store.board(request, Box::new(move |reply| awaited.end(reply)));
    }

    fn request(&self, work: &Work, statistics: Option<Statistics>) -> BoardRequest {
        BoardRequest::Sync {
            process: format!("{} {}", self.id, self.label),
            is_live: work.is_listed,
            revision: work.replica.revision,
            cursor: work.replica.cursor(),
            statistics,
        }
    }

    /// Returns whether more overrides are to come.
    fn receive(&self, work: &mut Work, reply: &str, received: Micros, changed: impl Fn()) -> bool {
        (work.has_warned, work.overloaded) = (false, None);
        work.reporter.confirm();
        if work.is_repeat {
            (work.is_hastened, work.report_at) = (true, Micros::ZERO);
        }
        let Some(progress) = work.replica.apply(reply, received) else {
            return false;
        };
        let live = u32::try_from(progress.live_processes.max(1)).unwrap_or(u32::MAX);
        let least = if received < work.fleet_is_back_at {
            self.live_processes()
        } else {
            1
        };
        (self.live_processes).store(live.max(least), Ordering::Relaxed);
        if progress.has_changed {
            self.overrides.replace(work.replica.table());
            changed();
        }
        // Whoever made a change is waiting to hear that it is obeyed.
        work.is_hastened |= progress.has_new_revision || progress.is_behind;
        progress.is_behind
    }
}

impl Work {
    /// Returns whether the overrides are still worth waiting for.
    fn fail(&mut self, failure: Failure, now: Micros, timeout: Micros) -> bool {
        let Failure::Outage(fault) = failure else {
            let since = self.overloaded.map_or(now, |(since, _)| since);
            let has_time = (now - since) / RETRY_DEADLINES < timeout;
            self.overloaded = has_time.then_some((since, now + RETRY));
            return has_time;
        };
        (self.overloaded, self.fleet_is_back_at) = (None, now + TIME_TO_RETURN);
        match fault.cause {
            // The driver logs whatever ails Redis as a whole.
            Cause::Permission | Cause::Forbidden | Cause::Unexpected
                if !mem::replace(&mut self.has_warned, true) =>
            {
                telemetry::defer(move || {
                    tracing::warn!(cause = %fault, "cannot sync overrides and statistics; limits go on as they were");
                });
            }
            _ => {}
        }
        false
    }
}

/// A sync under way. It ends when this is dropped, with or without a reply.
struct Awaited {
    controller: Weak<Controller>,
    reply: Option<Result<String, Failure>>,
    /// The reply comes later, so the scheduler has to be told.
    wakes: bool,
}

impl Awaited {
    fn end(mut self, reply: Result<String, Failure>) {
        self.reply = Some(reply);
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        if let Some(controller) = self.controller.upgrade() {
            let reply = self.reply.take().unwrap_or(Err(Overload::Deadline.into()));
            controller.state.lock().reply = Some((reply, controller.clock.now()));
            if self.wakes {
                controller.scheduler.wake_by_ref();
            }
        }
    }
}
