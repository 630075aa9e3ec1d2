//! Sends what the records have for the store, a few budgets at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_channel::oneshot;
use parking_lot::Mutex;

use super::Outage;
use super::record::Record;
use crate::model::failure::Failure;
use crate::model::operation::{Action, Charge};
use crate::model::time::Micros;
use crate::store::{Store, Waiter};

/// So many budgets at a time keep Redis for a few milliseconds, and no live call waits longer. The
/// whole fleet shares them.
const IN_FLIGHT: usize = 128;
const LEAST_IN_FLIGHT: usize = 4;
const RETRY_INTERVAL: Micros = Micros::from_millis(100);
/// A grant that overtook a late charge may be read this long after the charge has landed.
const LINGER: Micros = Micros::SECOND;

#[derive(Default)]
pub(super) struct Sender {
    /// The ids of the records that are behind. Some may have been forgotten since.
    queue: VecDeque<u64>,
    /// Its length when those were last taken out.
    tidy_len: usize,
    /// The turns under way, apart from checks.
    sending: usize,
    busy_until: Micros,
    /// Why the latest operation failed, if it did.
    failure: Option<Failure>,
    retry_at: Micros,
}

impl Sender {
    /// Whether all has been sent; or why the rest cannot be.
    pub fn is_clear(&self) -> Result<bool, Failure> {
        match (self.sending + self.queue.len(), &self.failure) {
            (1.., Some(failure)) => Err(failure.clone()),
            (waiting, _) => Ok(waiting == 0),
        }
    }
}

impl Outage {
    #[cold]
    pub(super) fn enqueue(&self, id: u64) {
        let mut state = self.sender.lock();
        self.is_sending.store(true, Ordering::Release);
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
            let (now, checking) = (self.clock.now(), self.restoring.checking());
            let mut state = self.sender.lock();
            let most = state.failure.as_ref().map_or(part, |_| LEAST_IN_FLIGHT);
            if state.sending + checking >= most {
                return Micros::MAX;
            } else if now < state.retry_at {
                return state.retry_at;
            } else if let Some(id) = state.queue.pop_front() {
                state.sending += 1;
                drop(state);
                self.take_turn(store, id, Purpose::Queued);
                continue;
            }
            let busy_until = state.busy_until;
            self.is_sending
                .store(state.sending > 0 || now < busy_until, Ordering::Release);
            drop(state);
            match self.next_to_check(now) {
                Ok(id) => self.take_turn(store, id, Purpose::Check),
                Err(due) if now < busy_until => return due.min(busy_until),
                Err(due) => return due,
            }
        }
    }

    /// Sends without waiting for the next retry.
    pub fn send_now(self: &Arc<Self>, store: &Store) {
        let mut state = self.sender.lock();
        (state.retry_at, state.failure) = (Micros::ZERO, None);
        drop(state);
        self.restoring.retry_checks();
        self.send(store);
    }

    /// Sends what one record has, unless that is on its way. The store runs it before any later call.
    pub fn send_ahead(self: &Arc<Self>, store: &Store, id: u64) {
        if self.visit(id, |record| record.is_behind() && record.turns == 0) {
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
        if self.fleet.is_in_touch() && self.visit(id, |record| record.has_unsent()) {
            self.send_out_of_turn(store, id, Some(waiter));
        }
    }

    fn send_out_of_turn(self: &Arc<Self>, store: &Store, id: u64, waiter: Option<Waiter>) {
        self.sender.lock().sending += 1;
        self.take_turn(store, id, Purpose::Call { _waiter: waiter });
    }

    /// A long outage would otherwise fill the queue with the ids of windows that have ended.
    fn tidy_queue(&self) {
        let mut state = self.sender.lock();
        if state.queue.len() > 2 * state.tidy_len + 4_096 {
            let mut queue = std::mem::take(&mut state.queue);
            state.sending += 1;
            drop(state);
            queue.retain(|&id| self.visit(id, |record| record.is_queued));
            let mut state = self.sender.lock();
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
        for (action, charge) in to_send {
            let turn = Arc::clone(&turn);
            store.settle_then(action, &charge, move |outcome| {
                turn.conclude(action, &charge, outcome.err())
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
            let is_lost = |record: &mut Record| record.take_back(action, charge, failure, now);
            if outage.visit(self.id, is_lost) {
                outage.give_up(charge, failure.clone(), now);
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
            let mut state = outage.sender.lock();
            state.retry_at = match has_failed {
                true => outage.clock.now() + RETRY_INTERVAL,
                false => Micros::ZERO,
            };
            state.failure = outcome.err();
        }
        if matches!(self.purpose, Purpose::Check) {
            outage.restoring.note_checked(self.id, has_failed);
        } else {
            let must_queue = outage.visit(self.id, |record| {
                record.turns = record.turns.saturating_sub(1);
                record.claim_place_in_queue()
            });
            let mut state = outage.sender.lock();
            state.queue.extend(must_queue.then_some(self.id));
            (state.sending, state.busy_until) = (state.sending - 1, outage.clock.now() + LINGER);
            outage.is_sending.store(true, Ordering::Release);
        }
        outage.scheduler.wake_by_ref();
    }
}
