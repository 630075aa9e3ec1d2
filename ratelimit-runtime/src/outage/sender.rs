//! Sends what the records have for the store, a few budgets at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_channel::oneshot;
use parking_lot::Mutex;

use super::Outage;
use super::record::Record;
use crate::model::failure::Failure;
use crate::model::operation::{Action, Charge};
use crate::model::time::Micros;
use crate::store::{Store, Waiter};
use crate::telemetry::{self, metrics};

/// So many budgets at a time keep Redis for a few milliseconds, and no live call waits longer. The
/// whole fleet shares them.
const IN_FLIGHT: usize = 128;
const LEAST_IN_FLIGHT: usize = 4;
const RETRY_INTERVAL: Micros = Micros::from_millis(100);
/// A grant that overtook a late charge may be read this long after the charge has landed.
const LINGER: Micros = Micros::SECOND;
const WARNING_INTERVAL: Micros = Micros::from_millis(10_000);

#[derive(Default)]
pub(super) struct Sender {
    state: Mutex<State>,
    is_busy: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The ids of the records that are behind. Some may have been forgotten since.
    queue: VecDeque<u64>,
    /// Its length when those were last taken out.
    tidy_len: usize,
    /// The turns under way: of records that are behind, and of checks.
    sending: usize,
    checking: usize,
    busy_until: Micros,
    /// Why the latest operation failed, if it did.
    failure: Option<Failure>,
    retry_at: Micros,
    /// Why something was given up, since the last flush.
    loss: Option<Failure>,
    given_up: u64,
    warn_at: Micros,
}

impl Sender {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::Acquire)
    }

    pub fn give_up(&self, charge: &Charge, failure: Failure, now: Micros) {
        metrics::lost_settlement();
        let (name, mut state) = (charge.budget.name, self.state.lock());
        (state.loss, state.given_up) = (Some(failure), state.given_up + 1);
        if state.warn_at <= now {
            state.warn_at = now + WARNING_INTERVAL;
            telemetry::defer(move || {
                tracing::warn!(
                    limit = name,
                    "a charge or a refund may not have reached Redis, and is given up"
                );
            });
        }
    }

    /// Whether all has been sent; or why the rest cannot be.
    pub fn is_clear(&self) -> Result<bool, Failure> {
        let state = self.state.lock();
        match (state.sending + state.queue.len(), &state.failure) {
            (1.., Some(failure)) => Err(failure.clone()),
            (waiting, _) => Ok(waiting == 0),
        }
    }

    pub fn take_loss(&self) -> Option<Failure> {
        self.state.lock().loss.take()
    }

    pub fn is_checking(&self) -> bool {
        self.state.lock().checking > 0
    }
}

impl Outage {
    #[cold]
    pub(super) fn enqueue(&self, id: u64) {
        let mut state = self.sender.state.lock();
        self.sender.is_busy.store(true, Ordering::Release);
        state.queue.push_back(id);
        if state.queue.len() == 1 {
            self.scheduler.wake_by_ref();
        }
    }

    /// Sends the next few, and returns when to come back. A reply wakes the scheduler sooner.
    pub(super) fn send(self: &Arc<Self>, store: &Store) -> Micros {
        self.tidy_queue();
        let part = (IN_FLIGHT / self.fleet.live_processes() as usize).max(LEAST_IN_FLIGHT);
        loop {
            let (now, mut state) = (self.clock.now(), self.sender.state.lock());
            let most = if state.failure.is_some() {
                LEAST_IN_FLIGHT
            } else {
                part
            };
            if state.sending + state.checking >= most {
                return Micros::MAX;
            } else if now < state.retry_at {
                return state.retry_at;
            } else if let Some(id) = state.queue.pop_front() {
                state.sending += 1;
                drop(state);
                self.take_turn(store, id, Purpose::Queued);
                continue;
            }
            let lingers = state.sending == 0 && now < state.busy_until;
            let idle_at = if lingers {
                state.busy_until
            } else {
                Micros::MAX
            };
            (self.sender.is_busy).store(lingers || state.sending > 0, Ordering::Release);
            drop(state);
            match self.next_to_check(now) {
                Ok(id) => {
                    self.sender.state.lock().checking += 1;
                    self.take_turn(store, id, Purpose::Check);
                }
                Err(due) => return due.min(idle_at),
            }
        }
    }

    /// Sends without waiting for the next retry.
    pub fn send_now(self: &Arc<Self>, store: &Store) {
        let mut state = self.sender.state.lock();
        (state.retry_at, state.failure) = (Micros::ZERO, None);
        drop(state);
        self.restoring.retry_checks();
        self.send(store);
    }

    /// Sends what one record has, unless that is on its way. The store runs it before any later call.
    pub fn send_ahead(self: &Arc<Self>, store: &Store, id: u64) {
        if self.visit(id, |record| record.is_behind() && record.turns == 0) == Some(true) {
            self.send_out_of_turn(store, id, None);
        }
    }

    /// Sends what one record has, and waits for the store's answers.
    pub(super) async fn catch_up(self: &Arc<Self>, store: &Store, id: u64) {
        let (done, answered) = oneshot::channel::<()>();
        self.send_out_of_turn(store, id, Some(Box::new(done)));
        let _ = answered.await;
    }

    /// The same for a settlement that somebody waits for, unless the outage is known to go on.
    pub fn send_if_back(self: &Arc<Self>, store: &Store, id: u64, waiter: Waiter) {
        if !self.fleet.is_cut_off() && self.visit(id, |record| record.has_unsent()) == Some(true) {
            self.send_out_of_turn(store, id, Some(waiter));
        }
    }

    fn send_out_of_turn(self: &Arc<Self>, store: &Store, id: u64, waiter: Option<Waiter>) {
        self.sender.state.lock().sending += 1;
        self.take_turn(store, id, Purpose::Call { _waiter: waiter });
    }

    pub fn has_unsent(&self) -> bool {
        self.has_unsent_alerts() || !self.unsent().is_empty()
    }

    /// The limits of which the store has missed something, each with its uncharged permits.
    fn unsent(&self) -> BTreeMap<&'static str, u64> {
        let (mut limits, now) = (BTreeMap::<_, u64>::new(), self.clock.now());
        self.for_each_record(|record| {
            if record.has_unsent() {
                let permits = limits.entry(record.charge.budget.name).or_default();
                *permits = permits.saturating_add(record.uncharged(now));
            }
        });
        limits
    }

    /// What the store will never have if this process ends now, in words.
    pub fn losses(&self) -> Vec<String> {
        let describe = |(name, permits)| match permits {
            0 => format!("refunds, resets or pauses of {name:?}"),
            _ => format!("{permits} permits of {name:?}"),
        };
        let mut losses = Vec::from_iter(self.unsent().into_iter().map(describe));
        if let given_up @ 1.. = self.sender.state.lock().given_up {
            losses.push(format!("debts or refunds that were given up: {given_up}"));
        }
        if self.restoring.is_sweeping() {
            losses.push("usage that Redis has lost, and that was still being put back".to_owned());
        }
        losses
    }

    /// The permits that were spent without the store, and that it has not been charged yet.
    pub fn uncharged(&self, now: Micros) -> u64 {
        let mut permits = 0_u64;
        if !self.fleet.failed_at().is_zero() {
            if !matches!(self.sender.is_clear(), Ok(true)) {
                self.for_each_record(|one| permits = permits.saturating_add(one.uncharged(now)));
            }
            metrics::uncharged(permits);
        }
        permits
    }

    fn for_each_record(&self, mut visit: impl FnMut(&Record)) {
        for shard in 0..self.records.shards() {
            (self.records.lock(shard).entries.iter()).for_each(|record| visit(record));
        }
    }

    /// A long outage would otherwise fill the queue with the ids of windows that have ended.
    fn tidy_queue(&self) {
        let mut state = self.sender.state.lock();
        if state.queue.len() > 2 * state.tidy_len + 4_096 {
            let mut queue = std::mem::take(&mut state.queue);
            state.sending += 1;
            drop(state);
            queue.retain(|&id| self.visit(id, |record| record.is_queued) == Some(true));
            let mut state = self.sender.state.lock();
            queue.append(&mut state.queue);
            (state.tidy_len, state.queue, state.sending) = (queue.len(), queue, state.sending - 1);
        }
    }

    /// The caller has counted the turn as under way.
    fn take_turn(self: &Arc<Self>, store: &Store, id: u64, purpose: Purpose) {
        let now = self.clock.now();
        let to_send = self.visit(id, |record| {
            let restores = self.restoring.trusts(record.heard.received, now);
            if matches!(purpose, Purpose::Check) {
                return record.check(restores, now);
            }
            record.turns += 1;
            if matches!(purpose, Purpose::Queued) {
                record.is_queued = false;
                if record.turns > 1 {
                    return Default::default();
                }
            }
            record.next_to_send(restores, now)
        });
        let turn = Arc::new(Turn {
            outage: Arc::clone(self),
            id,
            purpose,
            outcome: Mutex::new(None),
        });
        for (action, charge) in to_send.unwrap_or_default() {
            let turn = Arc::clone(&turn);
            store.settle_then(action, &charge, move |outcome| {
                turn.conclude(action, &charge, outcome.err())
            });
        }
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        let mut budgets = 0_usize;
        if self.sender.is_busy() {
            self.for_each_record(|record| budgets += usize::from(record.has_unsent()));
        }
        if budgets > 0 {
            (0..budgets).for_each(|_| metrics::lost_settlement());
            telemetry::defer(move || {
                tracing::warn!(
                    budgets,
                    "a runtime has ended with charges or refunds that never reached Redis"
                );
            });
        }
    }
}

enum Purpose {
    Queued,
    /// Out of turn, for a call that is about to be sent, or that waits until this is dropped.
    Call {
        _waiter: Option<Waiter>,
    },
    /// To see whether the store has lost anything.
    Check,
}

/// One record's operations. Whichever ends last queues the record again, if need be.
struct Turn {
    outage: Arc<Outage>,
    id: u64,
    purpose: Purpose,
    /// The first failure, once any operation has ended.
    outcome: Mutex<Option<Result<(), Failure>>>,
}

impl Turn {
    fn conclude(&self, action: Action, charge: &Charge, failure: Option<Failure>) {
        let (outage, now) = (&self.outage, self.outage.clock.now());
        if let Some(failure) = &failure {
            let keep = |record: &mut Record| record.keep_again(action, charge, failure, now);
            if outage.visit(self.id, keep) == Some(false) {
                outage.sender.give_up(charge, failure.clone(), now);
            }
        }
        let mut outcome = self.outcome.lock();
        if !matches!(*outcome, Some(Err(_))) {
            *outcome = Some(failure.map_or(Ok(()), Err));
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (outage, outcome) = (&self.outage, self.outcome.get_mut().take());
        let has_failed = matches!(outcome, Some(Err(_)));
        // A success ends the pause, so that one dead node does not hold up the budgets of the others.
        if let Some(outcome) = outcome {
            let mut state = outage.sender.state.lock();
            state.retry_at = if has_failed {
                outage.clock.now() + RETRY_INTERVAL
            } else {
                Micros::ZERO
            };
            state.failure = outcome.err();
        }
        if matches!(self.purpose, Purpose::Check) {
            if has_failed {
                outage.restoring.check_again(self.id);
            }
            outage.sender.state.lock().checking -= 1;
        } else {
            let must_queue = outage.visit(self.id, |record| {
                record.turns = record.turns.saturating_sub(1);
                record.claim_place_in_queue()
            });
            let mut state = outage.sender.state.lock();
            state
                .queue
                .extend((must_queue == Some(true)).then_some(self.id));
            (state.sending, state.busy_until) = (state.sending - 1, outage.clock.now() + LINGER);
            outage.sender.is_busy.store(true, Ordering::Release);
        }
        outage.scheduler.wake_by_ref();
    }
}
