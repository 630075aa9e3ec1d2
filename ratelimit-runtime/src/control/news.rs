//! What a sync says and hears: the overrides and the plans, who calls each limit, who has charged an
//! outage, which budgets have been reset, and whether Redis has lost data.

use std::mem;

use super::Controller;
use super::record::unescape;
use super::reply::{marked, numbers};
use super::sync::{INTERVAL, REPORTS_A_SECOND, Work};
use crate::model::key::Budget;
use crate::model::time::Micros;
use crate::store::Store;
use crate::store::board::BoardRequest;
use crate::telemetry::metrics;

const MAX_REPORT_INTERVAL: Micros = Micros::from_millis(45_000);
/// About so many syncs a second, in the whole fleet, check that the board has lost nothing.
const CHECKS: u32 = 8;
/// A process of version 0.1 leaves no trace of its refunds and resets. It counts as live this long.
const OLDER_LINGERS: Micros = Micros::from_millis(5_000);

/// The time of the copy that Redis has gone back to, if the board has no trace of the last sync.
fn rollback(reply: &str, synced_at: Micros) -> Option<Micros> {
    let [from, to] = marked(reply, "~ ").find_map(numbers)?.map(Micros);
    (from + Micros::SECOND..to)
        .contains(&synced_at)
        .then_some(from)
}

impl Controller {
    pub(super) fn tell(&self, work: &mut Work, now: Micros) -> BoardRequest {
        let (outage, standing) = (&self.outage, &mut work.standing);
        let live = outage.fleet.live_processes();
        (self.tallies.iter()).for_each(|tally| tally.sampler.sample_more());
        (work.sync_at, work.is_hastened) = (now + INTERVAL, false);
        work.is_repeat = work.reporter.is_unconfirmed();
        let statistics =
            (work.is_repeat || (standing.is_live && now >= work.report_at)).then(|| {
                let seconds = u64::from(live / REPORTS_A_SECOND);
                let interval = (seconds * INTERVAL.0).min(MAX_REPORT_INTERVAL.0);
                work.report_at = now + Micros(fastrand::u64(interval / 2..=interval));
                work.reporter.report(&self.id, &self.tallies, now)
            });

        if let Some(limits) = work.registration.offer(&self.tallies, now) {
            standing.limits = Some(limits);
        }
        standing.limits.take_if(|_| !standing.is_live);
        let uncharged = outage.uncharged();
        if uncharged > 0 || standing.uncharged.is_some() {
            standing.uncharged = Some(uncharged);
        }
        standing.returned_at = outage.fleet.recovering_since().unwrap_or_default();
        standing.lost_at = outage.restoring.unreported_loss();
        standing.restores = outage.restoring.is_awake(now);
        standing.checks = fastrand::u32(..live) < CHECKS;
        standing.witness = standing.checks.then(|| work.replica.witness(now)).flatten();
        (standing.lacks_plans, work.plans.starts_over) = (work.plans.lags, false);
        self.sync_request(work, statistics)
    }

    /// Takes in a sync's reply, and returns whether more overrides or plans are to come. With
    /// `is_late` it lay unread while this process was stopped.
    pub(super) fn hear(
        &self,
        work: &mut Work,
        store: &Store,
        reply: &str,
        is_late: bool,
        changed: impl Fn(Option<&Budget>),
        now: Micros,
    ) -> bool {
        (work.has_warned, work.overloaded) = (false, None);
        work.reporter.confirm();
        if work.is_repeat {
            work.hasten();
        }
        let Some(progress) = work.replica.apply(reply, now) else {
            return false;
        };
        let (outage, standing, at) = (&self.outage, &mut work.standing, progress.at);
        let (fleet, restoring) = (&outage.fleet, &outage.restoring);
        let news = marked(reply, "! ").find_map(numbers).unwrap_or_default();
        let [
            seen,
            registered_at,
            older,
            charged,
            lost_at,
            wiped,
            gap,
            lacks_overrides,
        ] = news;
        let (is_wiped, count) = (wiped > 0, |number| {
            u32::try_from(number).unwrap_or_default()
        });

        (standing.seen, standing.registered_at) = (seen, registered_at);
        standing.uncharged.take_if(|permits| *permits == 0);
        if let Some(limits) = standing.limits.take() {
            work.registration.confirm(limits, now);
        } else if is_wiped {
            work.registration.renew_at = Micros::ZERO;
        }
        marked(reply, "# ").for_each(|totals| work.registration.hear_totals(totals));
        if !standing.returned_at.is_zero() {
            fleet.note_charged(standing.returned_at, count(charged));
        }
        fleet.note_answer(at, now);
        let callers = work
            .registration
            .callers(count(progress.live), count(older));
        fleet.count(callers, is_wiped, now);
        if mem::take(&mut work.has_failed) {
            fleet.note_return(at, now);
        }

        for budget in marked(reply, "> ").filter_map(|line| outage.hear_announcement(line, now)) {
            changed(Some(&budget));
        }
        restoring.note_reported(standing.lost_at);
        if older > 0 {
            restoring.distrust_until(now + OLDER_LINGERS);
        }
        let has_slept = is_late || !standing.restores;
        let may_have_missed_resets = gap > 0 || (is_wiped && has_slept);
        if may_have_missed_resets {
            restoring.note_gap(at, now);
        }
        if !is_late {
            restoring.note_caught_up();
        }
        let went_back_to = rollback(reply, work.synced_at);
        // One shard's rollback proves nothing of the others.
        if let Some(moment) = went_back_to.filter(|_| store.is_one_server()) {
            outage.note_rollback(moment, now);
        }
        if (is_wiped || went_back_to.is_some()) && !may_have_missed_resets {
            restoring.note_wipe(at);
        }
        outage.note_synced(work.sent);
        if lost_at > 0 {
            restoring.note_loss(Micros(lost_at));
            metrics::last_loss(Micros(lost_at));
        }
        outage.watch(now);

        work.synced_at = at;
        work.has_changes = work.replica.witness(now).is_some() || self.plans.are_fetched();
        work.to_restore = (lacks_overrides > 0 && !is_late).then(String::new);
        if progress.has_changed {
            self.overrides.replace(work.replica.table());
            changed(None);
        }
        if cfg!(feature = "plans") {
            (work.plans).hear(&self.plans, reply, &unescape(&self.label), is_wiped, now);
        }
        // Whoever made a change is waiting to hear that it is obeyed.
        work.is_hastened |= is_wiped || progress.has_new_revision || progress.is_behind;
        progress.is_behind || work.plans.is_fetching()
    }
}
