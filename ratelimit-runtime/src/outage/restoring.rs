//! Finds out that the store has lost data, and has every record put its own back.
//!
//! Each key's history says whether usage that is missing was refunded, reset or lost. Once a second
//! a process checks a few of its records, and after a loss it checks all.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Outage;
use crate::model::operation::{Answer, Memory};
use crate::model::time::Micros;
use crate::store::bounded::Entry;
use crate::telemetry::{self, metrics};

/// The whole fleet checks about so many records a second: half of them the latest to be heard of,
/// which a lagging replica lacks, and half in turn. They lie on random shards of Redis.
const CHECKS: usize = 32;
const LEAST_CHECKS: usize = 2;
const CHECK_INTERVAL: Micros = Micros::from_millis(900);
/// The most records that one round of checks looks through for those that are worth restoring.
const MAX_VISITS: usize = 4_096;
/// The rest of one lap through the records, and a whole one.
const LAPS: u8 = 2;
/// A record that was heard of so lately is likely to be again, which is check enough.
const IN_USE: Micros = Micros::from_millis(500);
/// A process that has not synced for this long may have missed a reset.
const ASLEEP: Micros = Micros::from_millis(5_000);
/// While Redis keeps evicting, a process checks everything for one part in this many of its time.
const REST: u64 = 10;
/// So much rest is saved up, for nodes that lose their data one after another. No more is ever owed,
/// though a sweep may last as long as an outage.
const MAX_REST: Micros = Micros::from_millis(120_000);
/// The warning waits until nothing has been restored for `QUIET`.
const QUIET: Micros = Micros::from_millis(500);
const WARNING_INTERVAL: Micros = Micros::from_millis(5_000);

#[derive(Default)]
pub(crate) struct Restoring {
    is_on: bool,
    /// What was heard until then may have been reset, with nothing left to show it.
    trusted_after: AtomicU64,
    /// Until then this process counts as following the resets of the fleet.
    awake_until: AtomicU64,
    has_slept: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    to_check: VecDeque<u64>,
    failed: foldhash::HashSet<u64>,
    /// The checks under way.
    checking: usize,
    check_at: Micros,
    /// The shard and the place in it where the checks in turn go on.
    shard: usize,
    place: usize,
    /// How often they will come round to the start before nothing counts as worth restoring.
    laps_left: u8,
    sweep: Option<Sweep>,
    /// The store's time of the last loss that a sweep was planned for.
    swept_for: Micros,
    /// No sweep begins until then.
    rested_at: Micros,
    /// The store's time of a loss that the board has not been told of, or zero.
    unreported: Micros,
    totals: Totals,
    warn_at: Option<Micros>,
    silent_until: Micros,
}

impl State {
    fn retry_checks(&mut self) {
        self.to_check.extend(self.failed.drain());
    }

    /// Plans a check of every record that was heard of until the store's time `lost_at`.
    fn sweep(&mut self, lost_at: Micros) {
        self.swept_for = self.swept_for.max(lost_at);
        // One that is under way will do for the others' news of the same loss.
        if !self.is_sweeping() {
            // It covers those that are waiting too.
            self.to_check.clear();
            self.sweep = Some(Sweep {
                lost_at,
                next_shard: 0,
                began: None,
            });
        }
    }

    fn is_sweeping(&self) -> bool {
        self.sweep.as_ref().is_some_and(|one| one.began.is_some())
    }
}

/// A check of every record that was heard of before the store's time `lost_at`.
struct Sweep {
    lost_at: Micros,
    next_shard: usize,
    began: Option<Micros>,
}

#[derive(Default)]
struct Totals {
    budgets: u64,
    permits: u64,
    pauses: u64,
    resets: u64,
    overrides: u64,
}

/// When the next sweep may begin, after one that has lasted from `began` until `now`.
fn rest_after(rested_at: Micros, began: Micros, now: Micros) -> Micros {
    let rest = Micros((now - began).0.saturating_mul(REST));
    (rested_at.max(now - MAX_REST) + rest).min(now + MAX_REST)
}

impl Restoring {
    /// Nobody else resets a store that is not shared.
    pub(super) fn new(is_on: bool, is_shared: bool) -> Self {
        Self {
            is_on,
            awake_until: AtomicU64::new(if is_shared { 0 } else { u64::MAX }),
            ..Self::default()
        }
    }

    /// Whether this process would know if what it `heard` then had been reset since.
    #[inline]
    pub(super) fn trusts(&self, heard: Micros, now: Micros) -> bool {
        self.is_awake(now) && heard.0 >= self.trusted_after.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn is_awake(&self, now: Micros) -> bool {
        self.is_on
            && now.0 < self.awake_until.load(Ordering::Relaxed)
            && !self.has_slept.load(Ordering::Relaxed)
    }

    /// A sync is sent, or has ended. The next sign of life comes within `span`, or soon after.
    /// Returns whether this one has come in time.
    pub fn note_awake(&self, span: Micros, now: Micros) -> bool {
        let until = self.awake_until.load(Ordering::Relaxed);
        self.has_slept.fetch_or(now.0 >= until, Ordering::Relaxed);
        if until < u64::MAX {
            (self.awake_until).store((now + span + ASLEEP).0, Ordering::Relaxed);
        }
        now.0 < until
    }

    /// This process has heard of every reset that the board still has.
    pub fn note_caught_up(&self) {
        self.has_slept.store(false, Ordering::Relaxed);
    }

    /// Nothing that is heard before then is restored. It is only read again.
    pub fn distrust_until(&self, moment: Micros) {
        self.trusted_after.fetch_max(moment.0, Ordering::Relaxed);
    }

    /// Whether the process should go on syncing, though it has no calls.
    pub fn is_watching(&self, has_overrides: bool) -> bool {
        self.is_on && (has_overrides || self.state.lock().laps_left > 0)
    }

    pub fn unreported_loss(&self) -> Micros {
        self.state.lock().unreported
    }

    pub fn note_reported(&self, lost_at: Micros) {
        let mut state = self.state.lock();
        if state.unreported == lost_at {
            state.unreported = Micros::ZERO;
        }
    }

    /// The store has lost all or much of its data, by its time `at`.
    pub fn note_wipe(&self, at: Micros) {
        let mut state = self.state.lock();
        (state.unreported, state.sweep, state.rested_at) = (at, None, Micros::ZERO);
        state.sweep(at);
    }

    /// Some process has found data lost, at the store's time `at`.
    pub fn note_loss(&self, at: Micros) {
        let mut state = self.state.lock();
        if at > state.swept_for {
            state.sweep(at);
        }
    }

    /// This process may have missed a reset, so it reads again what it heard until the store's time `at`.
    pub fn note_gap(&self, at: Micros, now: Micros) {
        self.distrust_until(now);
        self.state.lock().sweep(at);
    }

    /// Whether records are still being checked after a loss.
    pub fn is_sweeping(&self) -> bool {
        self.state.lock().is_sweeping()
    }

    pub fn note_restored_overrides(&self, overrides: u64, at: Micros, now: Micros) {
        if overrides > 0 {
            let mut state = self.state.lock();
            state.totals.overrides += overrides;
            (state.warn_at, state.unreported) = (Some(now + QUIET), at);
        }
    }

    pub(super) fn checking(&self) -> usize {
        self.state.lock().checking
    }

    pub(super) fn note_checked(&self, id: u64, has_failed: bool) {
        let mut state = self.state.lock();
        state.checking -= 1;
        state.failed.extend(has_failed.then_some(id));
    }

    pub(super) fn retry_checks(&self) {
        self.state.lock().retry_checks();
    }
}

impl Outage {
    /// Picks the next few records to check, if that is due.
    pub fn watch(&self, now: Micros) {
        let mut state = self.restoring.state.lock();
        if !self.restoring.is_on || now < state.check_at {
            return;
        }
        state.check_at = now + CHECK_INTERVAL;
        let most = (CHECKS / self.fleet.live_processes() as usize).max(LEAST_CHECKS);
        let mut latest = Vec::new();
        for mut shard in self.records.each_shard() {
            let mark = shard.mark;
            let record = shard.by_id(mark).filter(|one| one.is_worth_restoring(now));
            latest.extend(record.map(|record| (now - record.heard.received, mark)));
        }
        if !latest.is_empty() {
            state.laps_left = LAPS;
        }
        latest.retain(|&(age, _)| age >= IN_USE);
        latest.sort_unstable();
        let mut picked: Vec<u64> = latest.iter().take(most / 2).map(|&(_, id)| id).collect();

        let (mut visits, mut shards) = (0, 0);
        while picked.len() < most && visits < MAX_VISITS && shards <= self.records.shards() {
            let shard = self.records.lock(state.shard);
            let mut rest = shard.entries.iter().skip(state.place);
            while picked.len() < most
                && let Some(record) = rest.next()
            {
                visits += 1;
                state.place += 1;
                if record.is_worth_restoring(now) {
                    state.laps_left = LAPS;
                    let id = record.budget().id;
                    let is_due = now >= record.heard.received + IN_USE && !picked.contains(&id);
                    picked.extend(is_due.then_some(id));
                }
            }
            if rest.next().is_none() {
                shards += 1;
                (state.shard, state.place) = ((state.shard + 1) % self.records.shards(), 0);
                if state.shard == 0 {
                    state.laps_left = state.laps_left.saturating_sub(1);
                }
            }
        }
        if state.to_check.is_empty() {
            state.retry_checks();
        }
        // Checks wait behind late charges, which a dead node of a Cluster can hold up for good.
        if state.to_check.len() < CHECKS {
            picked
                .into_iter()
                .for_each(|id| state.to_check.push_front(id));
        }
    }

    /// The id of a record whose check is now under way, or when there may next be one.
    pub(super) fn next_to_check(&self, now: Micros) -> Result<u64, Micros> {
        let state = &mut *self.restoring.state.lock();
        while self.restoring.is_on
            && state.to_check.is_empty()
            && let Some(sweep) = &mut state.sweep
        {
            if now < state.rested_at {
                return Err(state.rested_at);
            }
            let began = *sweep.began.get_or_insert(now);
            if sweep.next_shard == self.records.shards() {
                if state.checking == 0 {
                    state.rested_at = rest_after(state.rested_at, began, now);
                    state.sweep = None;
                }
                break;
            }
            let shard = self.records.lock(sweep.next_shard);
            let unheard = (shard.entries.iter())
                .filter(|one| one.heard.at <= sweep.lost_at || one.pauses.is_some())
                .filter(|one| one.is_worth_restoring(now));
            state
                .to_check
                .extend(unheard.map(|record| record.budget().id));
            sweep.next_shard += 1;
        }
        let id = state.to_check.pop_front().ok_or(Micros::MAX)?;
        state.checking += 1;
        Ok(id)
    }

    /// The store has been given something that it had lost.
    #[cold]
    pub(super) fn note_restored(&self, memory: Memory, answer: &Answer, now: Micros) {
        let mut state = self.restoring.state.lock();
        let totals = &mut state.totals;
        match memory {
            Memory::Usage { .. } => {
                totals.budgets += 1;
                totals.permits = totals.permits.saturating_add(answer.granted);
            }
            Memory::Pause { .. } => totals.pauses += 1,
            Memory::Reset { .. } | Memory::Resume { .. } => totals.resets += 1,
        }
        state.warn_at = Some(now + QUIET);
        if state.sweep.is_none() {
            state.unreported = answer.at;
            state.sweep(answer.at);
            self.scheduler.wake_by_ref();
        }
    }

    /// Logs what has been restored, once that is all. Returns when it may be.
    pub fn warn_of_loss(&self, now: Micros) -> Micros {
        let mut state = self.restoring.state.lock();
        let Some(due) = state.warn_at.filter(|_| !state.is_sweeping()) else {
            return Micros::MAX;
        };
        let due = due.max(state.silent_until);
        if now < due {
            return due;
        }
        (state.warn_at, state.silent_until) = (None, self.clock.now() + WARNING_INTERVAL);
        let totals = std::mem::take(&mut state.totals);
        metrics::restored(totals.permits);
        telemetry::defer(move || {
            tracing::warn!(
                budgets = totals.budgets,
                permits = totals.permits,
                pauses = totals.pauses,
                resets = totals.resets,
                overrides = totals.overrides,
                "Redis has lost data, and this process has put back what it knew"
            );
        });
        Micros::MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds that each of some sweeps has to wait, if each is wanted as soon as the last ends.
    fn waits<const N: usize>(seconds: [u64; N]) -> [u64; N] {
        let (mut now, mut rested_at) = (Micros(1 << 50), Micros::ZERO);
        seconds.map(|length| {
            let (wait, began) = (rested_at - now, rested_at.max(now));
            now = began + Micros::from_millis(length * 1_000);
            rested_at = rest_after(rested_at, began, now);
            wait.millis() / 1_000
        })
    }

    #[test]
    fn a_few_losses_in_a_row_are_swept_at_once_and_endless_ones_a_tenth_of_the_time() {
        assert_eq!(waits([3; 8]), [0, 0, 0, 0, 0, 18, 27, 27]);
    }

    #[test]
    fn a_sweep_that_spans_an_outage_does_not_put_off_the_next_for_hours() {
        assert_eq!(waits([3_600, 3]), [0, 120]);
    }
}
