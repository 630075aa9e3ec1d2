//! The sync: once a second while there are calls, this process reports to the board and learns of
//! changes. It has one request under way at a time, which may instead be a page of overrides or plans.

use std::mem;
use std::task::{Context, Poll};

use futures_channel::oneshot;
use futures_util::FutureExt;

use super::Controller;
use super::callers::Registration;
use super::plans::Follower;
use super::replica::Replica;
use super::report::Reporter;
use crate::model::failure::{Failure, Overload};
use crate::model::key::Budget;
use crate::model::time::Micros;
use crate::store::Store;
use crate::store::board::{BoardRequest, Standing, Statistics};
use crate::telemetry;

pub(super) const INTERVAL: Micros = Micros::SECOND;
/// The whole fleet sends about this many reports of statistics a second. Each is exact, so a large
/// fleet only reports less often.
pub(super) const REPORTS_A_SECOND: u32 = 30;
/// While calls wait for the overrides, a sync that found the process overloaded is repeated this
/// soon, for as long as so many deadlines.
const RETRY: Micros = Micros::from_millis(20);
const RETRY_DEADLINES: u64 = 10;

#[derive(Default)]
pub(super) struct Work {
    /// The reply to the request under way, with when it came; and when that request was sent.
    awaited: Option<oneshot::Receiver<(Result<String, Failure>, Micros)>>,
    pub sent: Micros,
    pub sync_at: Micros,
    pub report_at: Micros,
    /// Since when syncs have found the process overloaded, and when to try again.
    pub overloaded: Option<(Micros, Micros)>,
    /// The identity after which the overrides are still to be put back, if Redis has lost them.
    pub to_restore: Option<String>,
    /// The store's time at the last sync.
    pub synced_at: Micros,
    /// It has overrides or plans that only the fleet could put back.
    pub has_changes: bool,
    /// What the last sync said, and what its reply added to that.
    pub standing: Standing,
    pub registration: Registration,
    pub replica: Replica,
    pub plans: Follower,
    pub reporter: Reporter,
    /// The last sync carried old statistics, so newer ones are waiting.
    pub is_repeat: bool,
    pub is_hastened: bool,
    pub has_warned: bool,
    pub has_failed: bool,
}

impl Work {
    pub fn hasten(&mut self) {
        (self.is_hastened, self.report_at) = (true, Micros::ZERO);
    }
}

impl Controller {
    /// Sends the last statistics, and takes this process off the list of the live ones.
    pub fn leave(&self, store: &Store) {
        let (mut work, now) = (self.work.lock(), self.clock.now());
        if self.stop_noting_calls() {
            // The reply to a sync that is under way is still to be read against what that said.
            let standing = mem::take(&mut work.standing);
            for statistics in work.reporter.last_reports(&self.id, &self.tallies, now) {
                store.board(self.sync_request(&work, Some(statistics)), Box::new(drop));
            }
            work.standing = standing;
        }
    }

    /// Has the next `maintain` sync and report, unless this process has never made a call.
    pub fn hasten(&self) {
        self.work.lock().hasten();
    }

    /// Takes in the last reply and starts the next sync, as they fall due. It calls `changed` if the
    /// overrides have, or with a budget that has been reset, and returns when to come back.
    pub fn maintain(&self, store: &Store, changed: impl Fn(Option<&Budget>)) -> Micros {
        let work = &mut *self.work.lock();
        loop {
            if let Some(awaited) = &mut work.awaited {
                let Poll::Ready(reply) =
                    awaited.poll_unpin(&mut Context::from_waker(&self.scheduler))
                else {
                    return Micros::MAX;
                };
                work.awaited = None;
                let (reply, received) =
                    reply.unwrap_or((Err(Overload::Deadline.into()), self.clock.now()));
                let outcome = reply.as_ref().map(|_| received).map_err(Failure::clone);
                let is_late = !self.outage.restoring.note_awake(INTERVAL, self.clock.now());
                let will_follow = match (reply, work.to_restore.take()) {
                    (Err(failure), _) => self.fail(work, store, failure, received),
                    (Ok(text), Some(last)) => {
                        if let Ok(restored) = text.parse() {
                            (self.outage.restoring).note_restored_overrides(
                                restored,
                                work.synced_at,
                                received,
                            );
                            work.to_restore = (!last.is_empty()).then_some(last);
                        }
                        // Calls need not wait for the rest.
                        false
                    }
                    (Ok(text), None) if work.plans.is_busy() => {
                        work.is_hastened |= work.plans.receive(&self.plans, text);
                        work.plans.is_fetching()
                    }
                    (Ok(text), None) => self.hear(work, store, &text, is_late, &changed, received),
                };
                self.note_outcome(
                    outcome,
                    work.sent + INTERVAL + INTERVAL + store.timeout(),
                    will_follow,
                );
                // If this is not the scheduler's thread, that has yet to learn when the next is due.
                if store.is_shared() {
                    self.scheduler.wake_by_ref();
                }
            }
            let now = self.clock.now();
            match self.due(work, store, now) {
                due if now < due => return due,
                _ => self.send(work, store, now),
            }
        }
    }

    fn due(&self, work: &Work, store: &Store, now: Micros) -> Micros {
        let (fleet, restoring) = (&self.outage.fleet, &self.outage.restoring);
        let is_watching = store.is_shared()
            && (work.standing.uncharged.is_some() || restoring.is_watching(work.has_changes));
        let is_urgent = work.is_hastened
            || !work.standing.is_live
            || work.to_restore.is_some()
            || restoring.unreported_loss() > work.standing.lost_at;
        // After an outage, calls are held back until the others have synced. A small fleet hurries.
        let hurries =
            fleet.recovering_since().is_some() && fleet.live_processes() <= REPORTS_A_SECOND;
        let state = self.state.lock();
        match work.overloaded {
            Some((_, retry_at)) if state.is_stale => retry_at,
            _ if state.is_stale || work.plans.is_busy() || work.plans.starts_over => now,
            _ if state.last_call.is_none() => Micros::MAX,
            _ if is_urgent => now,
            _ if state.is_idle(now) && !is_watching => Micros::MAX,
            _ if hurries => work.sync_at - INTERVAL + INTERVAL / 4,
            _ => work.sync_at,
        }
    }

    fn send(&self, work: &mut Work, store: &Store, now: Micros) {
        self.outage.restoring.note_awake(store.timeout(), now);
        work.standing.is_live = self.state.lock().last_call.is_some();
        let request = match &mut work.to_restore {
            Some(after) => work.replica.restore(&self.id, after),
            None if work.plans.is_busy() => work.plans.request(),
            None => self.tell(work, now),
        };
        let ((sender, awaited), clock) = (oneshot::channel(), self.clock.clone());
        (work.awaited, work.sent) = (Some(awaited), now);
        store.board(
            request,
            Box::new(move |reply| drop(sender.send((reply, clock.now())))),
        );
    }

    pub(super) fn sync_request(&self, work: &Work, statistics: Option<Statistics>) -> BoardRequest {
        BoardRequest::Sync {
            // Its third word tells it from a process of version 0.1.
            process: format!("{} {} 2", self.id, self.label),
            revision: work.replica.revision,
            cursor: work.replica.cursor(),
            standing: work.standing.clone(),
            statistics,
        }
    }

    /// Returns whether the overrides are still worth waiting for.
    fn fail(&self, work: &mut Work, store: &Store, failure: Failure, now: Micros) -> bool {
        work.plans.give_up();
        let since = work.overloaded.take().map_or(now, |(since, _)| since);
        let is_refusal = failure.is_refusal();
        let Failure::Outage(fault) = failure else {
            let has_time = (now - since) / RETRY_DEADLINES < store.timeout();
            work.overloaded = has_time.then_some((since, now + RETRY));
            return has_time;
        };
        if !is_refusal {
            // The driver logs whatever ails Redis as a whole.
            self.outage.fleet.note_outage(store.is_one_server(), now);
            // The connection to a proxy may outlast the server behind it.
            self.outage.note_break(now);
            work.has_failed = true;
        } else if !mem::replace(&mut work.has_warned, true) {
            telemetry::defer(move || {
                tracing::warn!(cause = %fault, "cannot sync overrides and statistics; limits go on as they were");
            });
        }
        false
    }
}
