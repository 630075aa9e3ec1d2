//! Sees in a store's answers the levels that a budget has reached, and hands them to the board.
//!
//! It goes by the usage and not by the call that crossed a level. So whoever hears of the budget next
//! raises what a process that died could not, and the board removes the repeats.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Outage;
use super::record::Record;
use crate::model::alert::Crossing;
use crate::model::failure::Failure;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::quota::Algorithm;
use crate::model::time::Micros;
use crate::store::Store;
use crate::store::board::{AlertsRequest, BoardRequest};

/// Beyond this, a level is raised by a later answer.
const MAX_WAITING: usize = 100_000;
const AT_ONCE: usize = 200;
const RETRY: Micros = Micros::from_millis(500);

#[derive(Default)]
pub(crate) struct Alerts {
    state: Mutex<State>,
    /// Signalled when alerts have been raised, and when the board has taken some or failed to.
    pub changed: Notify,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Crossing>,
    is_sending: bool,
    /// Why the last were not taken, and when to try again.
    failure: Option<Failure>,
    retry_at: Micros,
}

/// What this process has raised for a budget.
pub(super) struct Raised {
    limit: u64,
    ends: Micros,
    percent: u8,
}

/// How much of the limit an answer shows in use. A refusal for usage counts as all of it.
fn percent_of(action: Action, charge: &Charge, answer: &Answer) -> u8 {
    let limit = charge.rule.limit;
    let is_refusal = matches!(action, Action::Take | Action::Check)
        && answer.granted == 0
        && answer.used.saturating_add(charge.cost) > limit;
    match (answer.used.saturating_mul(100)).checked_div(limit) {
        Some(percent @ ..100) if !is_refusal => percent as u8,
        _ => 100,
    }
}

/// A pause that outlasts the usage hides the end of its period from the answer.
fn end_of_period(record: &Record, answer: &Answer) -> Micros {
    let (idle_at, rule) = (answer.at + answer.reset_after, &record.charge.rule);
    match record.heard.ends {
        _ if idle_at != answer.pause_ends() => idle_at,
        heard if heard > answer.at => heard,
        _ if rule.algorithm == Algorithm::Counter => idle_at,
        _ => rule.window_at(answer.at).end,
    }
}

impl Outage {
    /// Raises the levels that the answer shows reached, unless this process has done so.
    pub(super) fn look_for_levels(
        &self,
        record: &mut Record,
        action: Action,
        charge: &Charge,
        answer: &Answer,
    ) {
        let (rule, percent) = (&charge.rule, percent_of(action, charge, answer));
        // A refund comes with the limit of its grant, which may have changed since.
        let is_refund = matches!(action, Action::Refund { .. });
        if is_refund || answer.used == 0 || !rule.can_alert() {
            return;
        }
        let ends = end_of_period(record, answer);
        let is_counter = rule.algorithm == Algorithm::Counter;
        let earlier = record.raised.as_deref().filter(|raised| {
            raised.limit == rule.limit
                && (raised.ends == ends || (is_counter && answer.at < raised.ends))
        });
        let (above, first_end) = earlier.map_or((0, ends), |one| (one.percent, one.ends));
        let mut levels = charge.alert_at.between(above, percent).peekable();
        if levels.peek().is_none() {
            return;
        }
        let mut state = self.alerts.state.lock();
        if state.waiting.len() < MAX_WAITING {
            let crossing = |level| Crossing::new(charge, level, answer.used, answer.at, ends);
            state.waiting.extend(levels.map(crossing));
            record.raised = Some(Box::new(Raised {
                limit: rule.limit,
                ends: first_end,
                percent,
            }));
            self.scheduler.wake_by_ref();
            self.alerts.changed.notify_waiters();
        }
    }

    /// Sends the next alerts if they are due, and returns when more may be.
    pub(super) fn send_alerts(self: &Arc<Self>, store: &Store, now: Micros) -> Micros {
        let retry_at = self.alerts.state.lock().retry_at;
        if now < retry_at {
            return retry_at;
        }
        self.send_alerts_now(store);
        Micros::MAX
    }

    fn send_alerts_now(self: &Arc<Self>, store: &Store) {
        let mut state = self.alerts.state.lock();
        if state.is_sending || state.waiting.is_empty() {
            return;
        }
        (state.is_sending, state.failure, state.retry_at) = (true, None, Micros::ZERO);
        let crossings = Vec::from_iter(state.waiting.iter().take(AT_ONCE).cloned());
        drop(state);
        let (count, outage) = (crossings.len(), Arc::clone(self));
        let done = move |reply: Result<String, Failure>| {
            let mut state = outage.alerts.state.lock();
            state.is_sending = false;
            match reply {
                Ok(_) => drop(state.waiting.drain(..count)),
                Err(failure) => {
                    (state.failure, state.retry_at) = (Some(failure), outage.clock.now() + RETRY)
                }
            }
            drop(state);
            outage.alerts.changed.notify_waiters();
            outage.scheduler.wake_by_ref();
        };
        let request = BoardRequest::Alerts(AlertsRequest::Raise(crossings));
        store.board(request, Box::new(done));
    }

    pub fn has_unsent_alerts(&self) -> bool {
        !self.alerts.state.lock().waiting.is_empty()
    }

    /// Waits until the board has the alerts that have been raised so far.
    pub async fn flush_alerts(self: &Arc<Self>, store: &Store) -> Result<(), Failure> {
        let scripts = self.alerts.state.lock().waiting.len().div_ceil(AT_ONCE);
        // One may be under way already, with room to spare.
        for _ in 0..=scripts {
            self.send_alerts_now(store);
            loop {
                let changed = self.alerts.changed.notified();
                if !self.alerts.state.lock().is_sending {
                    break;
                }
                changed.await;
            }
            if let Some(failure) = &self.alerts.state.lock().failure {
                return Err(failure.clone());
            }
        }
        Ok(())
    }
}
