//! The sync: once a second while there are calls, this process reports to the board and learns of
//! changes to the overrides.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::overrides::{Override, Overrides};
use super::record::{Effect, Record, escape};
use super::report::{Reporter, Unconfirmed};
use crate::model::failure::{Cause, Failure};
use crate::model::time::{Clock, Micros};
use crate::store::Store;
use crate::store::board::BoardRequest;
use crate::telemetry::{self, tally::Tallies};

const INTERVAL: Micros = Micros::SECOND;
/// A process that has made no call for this long stops syncing.
const IDLE: Micros = Micros::from_millis(60_000);
/// The whole fleet sends about this many reports of statistics a second. Each is exact, so a large
/// fleet only reports less often.
const REPORTS_A_SECOND: u32 = 30;
const MAX_REPORT_INTERVAL: Micros = Micros::from_millis(45_000);

pub(crate) struct Controller {
    pub overrides: Overrides,
    /// Until this time, a call has nothing to tell or to ask.
    fresh_until: AtomicU64,
    live_processes: AtomicU32,
    /// Signalled when a sync has ended, either way.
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
    /// No sync has ended since the start, or since an idle spell.
    is_stale: bool,
    reply: Option<(Result<String, Failure>, Micros)>,
}

#[derive(Default)]
struct Work {
    /// The sync under way, with the statistics that it carries.
    sent: Option<Option<Unconfirmed>>,
    sync_at: Micros,
    report_at: Micros,
    revision: Option<u64>,
    by_identity: BTreeMap<String, Arc<Override>>,
    reporter: Reporter,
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
        now.0 < self.fresh_until.load(Ordering::Acquire) || self.note_call(now)
    }

    #[cold]
    fn note_call(&self, now: Micros) -> bool {
        let mut state = self.state.lock();
        let was_idle = state.last_call.is_none_or(|last| now > last + IDLE);
        state.last_call = state.last_call.max(Some(now));
        state.is_stale |= was_idle;
        if !state.is_stale {
            self.fresh_until
                .store((now + INTERVAL).0, Ordering::Release);
        } else if was_idle {
            self.scheduler.wake_by_ref();
        }
        !state.is_stale
    }

    /// Ends once a sync has, whether or not it worked, and at the latest at `deadline`.
    pub async fn synced(&self, deadline: Micros) {
        let synced = std::pin::pin!(self.synced.notified());
        if self.state.lock().is_stale {
            let too_late = std::pin::pin!(self.clock.sleep_until(deadline));
            futures_util::future::select(synced, too_late).await;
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
                if self.receive(&mut work, reply, received) {
                    changed();
                }
                self.state.lock().is_stale = false;
                self.synced.notify_waiters();
            }
            let (now, state) = (self.clock.now(), self.state.lock());
            let Some(last_call) = state.last_call.filter(|_| work.sent.is_none()) else {
                return Micros::MAX;
            };
            let is_urgent = state.is_stale || work.is_hastened;
            drop(state);
            match work.sync_at {
                _ if is_urgent => {}
                _ if now > last_call + IDLE => return Micros::MAX,
                later if now < later => return later,
                _ => {}
            }
            self.send(&mut work, store, now);
        }
    }

    fn send(self: &Arc<Self>, work: &mut Work, store: &Store, now: Micros) {
        (self.tallies.iter()).for_each(|tally| tally.sampler.sample_more());
        let report = (now >= work.report_at).then(|| {
            let seconds = u64::from(self.live_processes() / REPORTS_A_SECOND);
            let interval = Micros(seconds * INTERVAL.0).min(MAX_REPORT_INTERVAL);
            work.report_at = now + Micros(fastrand::u64(interval.0 / 2..=interval.0));
            work.reporter.report(&self.id, &self.tallies, now)
        });
        let (statistics, unconfirmed) = report.unzip();
        (work.sent, work.sync_at, work.is_hastened) = (Some(unconfirmed), now + INTERVAL, false);
        let request = BoardRequest::Sync {
            process: format!("{} {}", self.id, self.label),
            revision: work.revision,
            statistics,
        };
        let awaited = Awaited {
            controller: Arc::downgrade(self),
            reply: None,
            wakes: store.is_shared(),
        };
        store.board(request, Box::new(move |reply| awaited.end(reply)));
    }

    /// Returns whether the overrides have changed.
    fn receive(&self, work: &mut Work, reply: Result<String, Failure>, received: Micros) -> bool {
        let unconfirmed = work.sent.take().flatten();
        // Counts that may have been added are not sent again.
        let is_unsent = match &reply {
            Ok(_) => false,
            Err(Failure::Outage(fault)) => !fault.may_have_run,
            Err(_) => true,
        };
        if let Some(unconfirmed) = unconfirmed.filter(|_| !is_unsent) {
            work.reporter.confirm(unconfirmed);
        }
        match reply {
            Ok(text) => {
                work.has_warned = false;
                self.apply(work, &text, received).unwrap_or_default()
            }
            // The driver logs whatever ails Redis as a whole.
            Err(Failure::Outage(fault))
                if matches!(
                    fault.cause,
                    Cause::Permission | Cause::Forbidden | Cause::Unexpected
                ) && !mem::replace(&mut work.has_warned, true) =>
            {
                telemetry::defer(move || {
                    tracing::warn!(cause = %fault, "cannot sync overrides and statistics; limits go on as they were");
                });
                false
            }
            Err(_) => false,
        }
    }

    fn apply(&self, work: &mut Work, reply: &str, received: Micros) -> Option<bool> {
        let mut lines = reply.lines();
        let head = lines
            .next()?
            .split(' ')
            .map(|number| number.parse::<u64>().ok());
        let [now, live, revision, is_whole] = *head.collect::<Option<Vec<_>>>()?.first_chunk()?;
        (self.live_processes).store(u32::try_from(live.max(1)).ok()?, Ordering::Relaxed);

        let count = work.by_identity.len();
        work.by_identity
            .retain(|_, one| is_whole == 0 && received < one.ends);
        let is_new = work.revision.replace(revision) != Some(revision);
        if !is_new && work.by_identity.len() == count {
            return Some(false);
        }
        for record in lines.filter_map(Record::parse) {
            match record.ends - Micros(now) {
                _ if record.effect == Effect::Reset => None,
                Micros::ZERO => work.by_identity.remove(&record.identity()),
                left => {
                    let one = Override::new(&record, received + left);
                    work.by_identity.insert(record.identity(), Arc::new(one))
                }
            };
        }
        self.overrides
            .replace(work.by_identity.values().cloned().collect());
        // Whoever made the change is waiting to hear that it is obeyed.
        work.is_hastened |= is_new && revision > 0;
        Some(true)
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
            let reply = self.reply.take().unwrap_or(Err(Failure::Overloaded));
            controller.state.lock().reply = Some((reply, controller.clock.now()));
            if self.wakes {
                controller.scheduler.wake_by_ref();
            }
        }
    }
}
