//! The sync: once a second while there are calls, this process reports to the board and learns of
//! changes to the overrides.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::news::News;
use super::overrides::Overrides;
use super::plans::{CurrentPlans, Follower};
use super::record::{escape, unescape};
use super::replica::Replica;
use super::report::Reporter;
use crate::model::failure::{Failure, Overload};
use crate::model::key::Budget;
use crate::model::time::{Clock, Micros};
use crate::outage::Outage;
use crate::store::Store;
use crate::store::board::{BoardRequest, Standing, Statistics};
use crate::telemetry::{self, tally::Tallies};

const INTERVAL: Micros = Micros::SECOND;
/// A process that has made no call for this long stops syncing, unless it has something to restore
/// or to charge.
const IDLE: Micros = Micros::from_millis(60_000);
/// The whole fleet sends about this many reports of statistics a second. Each is exact, so a large
/// fleet only reports less often.
const REPORTS_A_SECOND: u32 = 30;
const MAX_REPORT_INTERVAL: Micros = Micros::from_millis(45_000);
/// While calls wait for the overrides, a sync that found the process overloaded is repeated this
/// soon, for as long as so many deadlines.
const RETRY: Micros = Micros::from_millis(20);
const RETRY_DEADLINES: u64 = 10;

pub(crate) struct Controller {
    pub overrides: Overrides,
    /// Until this time, a call has nothing to tell or to ask.
    fresh_until: AtomicU64,
    /// Signalled when the overrides have come, or will not.
    synced: Notify,
    state: Mutex<State>,
    /// Only the thread that runs `maintain` holds it for long.
    work: Mutex<Work>,
    plans: Arc<CurrentPlans>,
    tallies: Arc<Tallies>,
    outage: Arc<Outage>,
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
    /// The identity after which the overrides are still to be put back, if Redis has lost them.
    to_restore: Option<String>,
    /// The store's time at the last sync, and the loss that it was told of.
    synced_at: Micros,
    told_loss: Option<Micros>,
    /// It has overrides or plans that only the fleet could put back.
    has_changes: bool,
    news: News,
    /// The last sync said that this process is live.
    is_listed: bool,
    replica: Replica,
    plans: Follower,
    reporter: Reporter,
    /// The last sync carried old statistics, so newer ones are waiting.
    is_repeat: bool,
    is_hastened: bool,
    has_warned: bool,
    has_failed: bool,
}

impl Controller {
    pub fn new(
        plans: Arc<CurrentPlans>,
        tallies: Arc<Tallies>,
        outage: Arc<Outage>,
        clock: Clock,
        scheduler: Waker,
    ) -> Self {
        // A forked child inherits the generator's state.
        let random = fastrand::u64(..) ^ u64::from(std::process::id());
        let host = gethostname::gethostname();
        Self {
            overrides: Overrides::default(),
            fresh_until: AtomicU64::new(0),
            synced: Notify::new(),
            state: Mutex::default(),
            work: Mutex::default(),
            id: format!("{random:016x}"),
            label: escape(&format!(
                "{}/{}",
                host.to_string_lossy(),
                std::process::id()
            )),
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
        // Other threads may go on calling while the process exits, and must not list it again.
        self.fresh_until.store(u64::MAX, Ordering::Release);
        if self.state.lock().last_call.take().is_none() {
            return;
        }
        work.is_listed = false;
        for statistics in work.reporter.last_reports(&self.id, &self.tallies, now) {
            let request = self.request(&work, Standing::default(), Some(statistics));
            store.board(request, Box::new(drop));
        }
    }

    /// Has the next `maintain` sync and report, unless this process has never made a call.
    pub fn hasten(&self) {
        let mut work = self.work.lock();
        (work.is_hastened, work.report_at) = (true, Micros::ZERO);
    }

    /// Takes in the last reply and starts the next sync, as they fall due. It calls `changed` if the
    /// overrides have, or with a budget that has been reset, and returns when to come back.
    pub fn maintain(self: &Arc<Self>, store: &Store, changed: impl Fn(Option<&Budget>)) -> Micros {
        let mut work = self.work.lock();
        loop {
            let reply = self.state.lock().reply.take();
            if let Some((reply, received)) = reply {
                let outcome = reply.as_ref().map(|_| received).map_err(Failure::clone);
                let is_late = !self.outage.restoring.note_awake(INTERVAL, self.clock.now());
                let will_go_on = match (reply, work.to_restore.take()) {
                    (Ok(text), Some(after)) => self.restored(&mut work, &text, &after, received),
                    (Ok(text), None) if work.plans.is_busy() => {
                        work.is_hastened |= work.plans.receive(&self.plans, text);
                        work.plans.is_fetching()
                    }
                    (Ok(text), None) => self.receive(&mut work, &text, received, is_late, &changed),
                    (Err(failure), _) => {
                        work.plans.give_up();
                        if matches!(failure, Failure::Outage(_)) && !failure.is_refusal() {
                            self.outage
                                .fleet
                                .note_outage(store.is_one_server(), received);
                            work.has_failed = true;
                        }
                        work.fail(failure, received, store.timeout())
                    }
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
            if work.sent.is_some() || (last_call.is_none() && !is_stale && !work.plans.is_busy()) {
                return Micros::MAX;
            }
            let restoring = &self.outage.restoring;
            let is_watching = store.is_shared()
                && (work.news.is_owing || restoring.is_watching(work.has_changes));
            let due = match work.overloaded {
                Some((_, retry_at)) if is_stale => retry_at,
                _ if is_stale || work.is_hastened || !work.is_listed || work.plans.is_busy() => now,
                _ if work.to_restore.is_some() || restoring.unreported_loss() > work.told_loss => {
                    now
                }
                _ if last_call.is_none_or(|last| now > last + IDLE) && !is_watching => Micros::MAX,
                _ if self.is_waiting_for_fleet() => work.sync_at - INTERVAL + INTERVAL / 4,
                _ => work.sync_at,
            };
            if now < due {
                return due;
            }
            work.is_listed = last_call.is_some();
            self.send(&mut work, store, now);
        }
    }

    /// After an outage, calls are held back until the others have synced. A small fleet hurries.
    fn is_waiting_for_fleet(&self) -> bool {
        let fleet = &self.outage.fleet;
        fleet.recovering_since().is_some() && fleet.live_processes() <= REPORTS_A_SECOND
    }

    fn send(self: &Arc<Self>, work: &mut Work, store: &Store, now: Micros) {
        self.outage.restoring.note_awake(store.timeout(), now);
        work.sent = Some(now);
        let request = match (work.to_restore.clone(), work.replica.revision) {
            (Some(after), Some(revision)) => {
                let (records, last) = work.replica.page_to_restore(&after);
                let process = self.id.clone();
                BoardRequest::Restore {
                    process,
                    revision,
                    after,
                    last,
                    records,
                }
            }
            _ if work.plans.is_busy() => work.plans.request(),
            _ => self.next_sync(work, now),
        };
        let awaited = Awaited {
            controller: Arc::downgrade(self),
            reply: None,
            wakes: store.is_shared(),
        };
        store.board(request, Box::new(move |reply| awaited.end(reply)));
    }

    fn next_sync(&self, work: &mut Work, now: Micros) -> BoardRequest {
        (self.tallies.iter()).for_each(|tally| tally.sampler.sample_more());
        let is_repeat = work.reporter.is_unconfirmed();
        let statistics = (is_repeat || (work.is_listed && now >= work.report_at)).then(|| {
            let seconds = u64::from(self.outage.fleet.live_processes() / REPORTS_A_SECOND);
            let interval = Micros(seconds * INTERVAL.0).min(MAX_REPORT_INTERVAL);
            work.report_at = now + Micros(fastrand::u64(interval.0 / 2..=interval.0));
            work.reporter.report(&self.id, &self.tallies, now)
        });
        (work.sync_at, work.is_hastened, work.is_repeat) = (now + INTERVAL, false, is_repeat);
        work.told_loss = self.outage.restoring.unreported_loss();
        let witness = || work.replica.witness(now);
        let standing = work
            .news
            .tell(&self.outage, &self.tallies, work.is_listed, witness, now);
        self.request(work, standing, statistics)
    }

    fn request(
        &self,
        work: &Work,
        standing: Standing,
        statistics: Option<Statistics>,
    ) -> BoardRequest {
        BoardRequest::Sync {
            // Its third word tells it from a process of version 0.1.
            process: format!("{} {} 2", self.id, self.label),
            standing: Standing {
                lacks_plans: work.plans.lags,
                ..standing
            },
            is_live: work.is_listed,
            revision: work.replica.revision,
            cursor: work.replica.cursor(),
            statistics,
        }
    }

    /// Takes the reply to a page of overrides that were put back. Calls need not wait for the rest.
    fn restored(&self, work: &mut Work, reply: &str, after: &str, now: Micros) -> bool {
        if let Ok(restored) = reply.parse() {
            (self.outage.restoring).note_restored_overrides(restored, work.synced_at, now);
            let (_, last) = work.replica.page_to_restore(after);
            work.to_restore = Some(last).filter(|last| !last.is_empty());
        }
        false
    }

    /// Returns whether more overrides or plans are to come.
    fn receive(
        &self,
        work: &mut Work,
        reply: &str,
        received: Micros,
        is_late: bool,
        changed: impl Fn(Option<&Budget>),
    ) -> bool {
        (work.has_warned, work.overloaded) = (false, None);
        work.reporter.confirm();
        if work.is_repeat {
            (work.is_hastened, work.report_at) = (true, Micros::ZERO);
        }
        let Some(progress) = work.replica.apply(reply, received) else {
            return false;
        };
        let live = u32::try_from(progress.live_processes.max(1)).unwrap_or(u32::MAX);
        let tasks = work
            .news
            .hear(&self.outage, reply, (progress.at, live), is_late, received);
        if mem::take(&mut work.has_failed) {
            self.outage.fleet.note_return(progress.at, received);
        }
        (work.synced_at, work.is_hastened) = (progress.at, work.is_hastened || tasks.is_wiped);
        work.has_changes = !work.replica.witness(received).is_empty() || self.plans.are_fetched();
        work.to_restore = (tasks.lacks_overrides && !is_late).then(String::new);
        tasks.freed.iter().for_each(|budget| changed(Some(budget)));
        if progress.has_changed {
            self.overrides.replace(work.replica.table());
            changed(None);
        }
        if cfg!(feature = "plans") {
            if tasks.is_wiped {
                work.plans.note_wipe();
            }
            (work.plans).hear(&self.plans, reply, &unescape(&self.label), received);
        }
        // Whoever made a change is waiting to hear that it is obeyed.
        work.is_hastened |= progress.has_new_revision || progress.is_behind;
        progress.is_behind || work.plans.is_fetching()
    }
}

impl Work {
    /// Returns whether the overrides are still worth waiting for.
    fn fail(&mut self, failure: Failure, now: Micros, timeout: Micros) -> bool {
        let is_refusal = failure.is_refusal();
        let Failure::Outage(fault) = failure else {
            let since = self.overloaded.map_or(now, |(since, _)| since);
            let has_time = (now - since) / RETRY_DEADLINES < timeout;
            self.overloaded = has_time.then_some((since, now + RETRY));
            return has_time;
        };
        self.overloaded = None;
        // The driver logs whatever ails Redis as a whole.
        if is_refusal && !mem::replace(&mut self.has_warned, true) {
            telemetry::defer(move || {
                tracing::warn!(cause = %fault, "cannot sync overrides and statistics; limits go on as they were");
            });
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
