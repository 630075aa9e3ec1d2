//! Tells Redis, once it is back, what it has missed: shares that were admitted, refunds and debts.
//!
//! Each budget is read before it is charged. A charge whose reply is lost can never be sent again,
//! so none goes to a server that has not just answered.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use parking_lot::Mutex;

use super::account::Account;
use super::accounts::Accounts;
use crate::model::failure::Failure;
use crate::model::key::Budget;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::time::{Clock, Micros};
use crate::store::Store;
use crate::telemetry::{self, metrics};

/// So many operations at a time keep Redis for a few milliseconds, and no live call waits longer.
const IN_FLIGHT: usize = 512;
const IN_FLIGHT_WHILE_FAILING: usize = 16;
const RETRY_INTERVAL: Micros = Micros::from_millis(100);
const WARNING_INTERVAL: Micros = Micros::from_millis(10_000);

pub(super) struct Arrears {
    pub accounts: Accounts,
    state: Mutex<State>,
    scheduler: Waker,
}

#[derive(Default)]
struct State {
    to_read: VecDeque<Budget>,
    to_settle: Vec<Budget>,
    in_flight: usize,
    /// Why the latest operation failed, if it did.
    failure: Option<Failure>,
    retry_at: Micros,
    /// Why something was given up, since the last flush.
    loss: Option<Failure>,
    warn_at: Micros,
}

impl Arrears {
    pub fn new(max_keys: usize, scheduler: Waker) -> Self {
        Self {
            accounts: Accounts::new(max_keys),
            state: Mutex::default(),
            scheduler,
        }
    }

    /// Changes the budget's account, and queues it if Redis has to hear of that.
    pub fn change<T>(
        &self,
        charge: &Charge,
        now: Micros,
        change: impl FnOnce(&mut Account) -> T,
    ) -> Option<T> {
        let (result, is_new) = self.accounts.open(charge, now, |account| {
            let result = change(account);
            let is_new = account.has_arrears() && !account.is_queued;
            account.is_queued |= is_new;
            (result, is_new)
        })?;
        if is_new {
            let mut state = self.state.lock();
            state.to_read.push_back(charge.budget);
            if state.to_read.len() == 1 {
                self.scheduler.wake_by_ref();
            }
        }
        Some(result)
    }

    /// Keeps a refund or a debt that Redis has not run, and gives up one that it may have.
    pub fn unsettled(&self, action: Action, charge: &Charge, failure: Failure, now: Micros) {
        let keep = |account: &mut Account| match action {
            Action::Refund { amount, receipt } => {
                account.keep_refund(charge.cost, amount, receipt, now)
            }
            Action::Owe => {
                account.owe(charge.cost, now);
                true
            }
            _ => false,
        };
        if failure.may_have_run() || self.change(charge, now, keep) != Some(true) {
            self.lose(charge, failure, now);
        }
    }

    pub fn lose(&self, charge: &Charge, failure: Failure, now: Micros) {
        metrics::lost_settlement();
        let (name, mut state) = (charge.budget.name, self.state.lock());
        state.loss = Some(failure);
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

    /// Sends the next few, and returns when to come back. A reply wakes the scheduler sooner.
    pub fn send(self: &Arc<Self>, store: &Store, clock: &Clock) -> Micros {
        let now = clock.now();
        loop {
            let mut state = self.state.lock();
            let most = if state.failure.is_some() {
                IN_FLIGHT_WHILE_FAILING
            } else {
                IN_FLIGHT
            };
            let (budget, has_been_read) = match state.to_settle.pop() {
                Some(budget) => (budget, true),
                None if state.in_flight >= most => return Micros::MAX,
                None if now < state.retry_at && !state.to_read.is_empty() => return state.retry_at,
                None => match state.to_read.pop_front() {
                    Some(budget) => (budget, false),
                    None => return Micros::MAX,
                },
            };
            state.in_flight += 1;
            drop(state);

            // Whichever of its operations ends last puts the budget back in a queue, if need be.
            let turn = Arc::new(Turn {
                arrears: Arc::clone(self),
                clock: clock.clone(),
                budget,
                may_settle: false.into(),
            });
            let operations = self
                .accounts
                .visit(&budget, now, |account| match has_been_read {
                    true => account.take_arrears(now),
                    false => (account
                        .has_arrears()
                        .then(|| (Action::Peek, account.charge.costing(0)))
                        .into_iter())
                    .collect(),
                });
            for (action, charge) in operations.unwrap_or_default() {
                let turn = Arc::clone(&turn);
                store.settle_then(action, &charge, move |outcome| {
                    turn.conclude(action, &charge, outcome)
                });
            }
        }
    }

    pub fn retry_now(&self) {
        let mut state = self.state.lock();
        (state.retry_at, state.failure) = (Micros::ZERO, None);
    }

    /// Whether all has been sent; or why the rest cannot be.
    pub fn is_clear(&self) -> Result<bool, Failure> {
        let state = self.state.lock();
        let is_clear = state.in_flight + state.to_read.len() + state.to_settle.len() == 0;
        state
            .failure
            .clone()
            .filter(|_| !is_clear)
            .map_or(Ok(is_clear), Err)
    }

    pub fn take_loss(&self) -> Option<Failure> {
        self.state.lock().loss.take()
    }
}

impl Drop for Arrears {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        let budgets = state.to_read.len() + state.to_settle.len();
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

/// One budget's turn to be read, or to be settled.
struct Turn {
    arrears: Arc<Arrears>,
    clock: Clock,
    budget: Budget,
    may_settle: AtomicBool,
}

impl Turn {
    fn conclude(&self, action: Action, charge: &Charge, outcome: Result<Answer, Failure>) {
        let (arrears, now) = (&self.arrears, self.clock.now());
        match (action, &outcome) {
            (Action::Peek, _) => self.may_settle.store(outcome.is_ok(), Ordering::Relaxed),
            (Action::Owe, Err(failure)) if !failure.may_have_run() => {
                arrears.accounts.visit(&self.budget, now, Account::not_sent);
            }
            (Action::Owe, _) => {
                (arrears.accounts).visit(&self.budget, now, |account| {
                    account.settled(outcome.as_ref().ok(), now)
                });
                if let Err(failure) = &outcome {
                    arrears.lose(charge, failure.clone(), now);
                }
            }
            (_, Err(failure)) => arrears.unsettled(action, charge, failure.clone(), now),
            (_, Ok(_)) => {}
        }
        let mut state = arrears.state.lock();
        state.failure = outcome.err();
        if state.failure.is_some() {
            state.retry_at = now + RETRY_INTERVAL;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let has_arrears = self
            .arrears
            .accounts
            .visit(&self.budget, self.clock.now(), |account| {
                account.is_queued = account.has_arrears();
                account.is_queued
            });
        let mut state = self.arrears.state.lock();
        state.in_flight -= 1;
        match (has_arrears, *self.may_settle.get_mut()) {
            (Some(true), true) => state.to_settle.push(self.budget),
            (Some(true), false) => state.to_read.push_back(self.budget),
            _ => {}
        }
        drop(state);
        self.arrears.scheduler.wake_by_ref();
    }
}
