//! A call that waits for its permits: it runs the stages again each time that its turn comes.

use std::hash::BuildHasher;
use std::mem;
use std::pin::pin;
use std::sync::Arc;

use foldhash::quality::FixedState;
use futures_util::future::{Either, select};

use super::decide::Progress;
use super::place::{Need, Place, Turn};
use super::queue::QueueId;
use super::unfinished::Call;
use super::{Admission, Stack};
use crate::model::call::{Grant, Request, Resolved, Terms};
use crate::model::error::{ErrorKind, RateLimitError};
use crate::model::refusal::{Origin, Refusal};
use crate::model::subset::Subset;
use crate::model::time::{Clock, Micros};
use crate::store::Pending;

/// How often the first in a queue asks Redis, to see what other processes have freed and to keep its
/// ticket. All queues ask at the same moments, and so share scripts.
const POLL: Micros = Micros::from_millis(60);
/// With thousands of queues they ask less often, but within a ticket's life.
const POLL_PER_QUEUE: Micros = Micros(250);
const MAX_POLL: Micros = Micros::SECOND;

/// The longest that a queue lets permits gather, so as to take several in one script.
const MAX_GATHERING: Micros = Micros::from_millis(90);

/// The longest pause after each try that found the process overloaded doubles within this range.
const FIRST_BACKOFF: Micros = Micros::from_millis(20);
const MAX_BACKOFF: Micros = Micros::SECOND;

/// Whether the limit could make the call wait.
fn can_refuse(limit: &Resolved) -> bool {
    match limit.terms {
        Terms::Limited => limit.charge.enforced && limit.charge.cost > 0,
        terms => matches!(terms, Terms::Blocked(_)),
    }
}

fn queue_of(limit: &Resolved) -> QueueId {
    let quota = FixedState::default().hash_one(limit.coded);
    (limit.charge.budget.id, quota)
}

fn need_of(limit: &Resolved) -> Need {
    Need {
        queue: queue_of(limit),
        cost: u64::from(can_refuse(limit)) * limit.charge.cost.max(1),
    }
}

fn priority_of(limits: &[Resolved]) -> i32 {
    limits.first().map_or(0, |limit| limit.charge.priority)
}

impl Admission {
    /// `decide`, for a call that may wait. It does not overtake those that are waiting already.
    pub(super) fn decide_or_queue(
        &self,
        limits: &[Resolved],
        screened: Result<Subset, Refusal>,
        grants: &mut [Grant],
        now: Micros,
    ) -> Result<Progress, Refusal> {
        let progress = screened.and_then(|open| {
            let queues = limits.iter().filter(|one| can_refuse(one)).map(queue_of);
            if self.queues.hold_back(queues, priority_of(limits)) {
                return Ok(Progress::Queued);
            }
            self.decide(limits, open, grants, now)
        });
        let progress = progress.map_err(|refusal| self.heed_override_end(limits, refusal));
        progress.or_else(|refusal| match refusal.error.kind() {
            kind if kind == ErrorKind::Exceeded || self.may_soon_pass(limits, &refusal) => {
                Ok(Progress::Queued)
            }
            _ => Err(refusal),
        })
    }

    /// When a waiter that wants to ask at `wanted` does so.
    fn next_try(&self, wanted: Micros, now: Micros) -> Micros {
        if !self.store.is_shared() {
            return wanted.min(now + MAX_POLL);
        }
        let spread = POLL_PER_QUEUE.0.saturating_mul(self.queues.count() as u64);
        let poll = spread.next_multiple_of(POLL.0).clamp(POLL.0, MAX_POLL.0);
        // Within half a poll of its permits, it does not ask twice.
        match now + Micros(poll - (now + self.queues.phase).0 % poll) {
            next if wanted < next + POLL / 2 => wanted,
            next => next,
        }
    }

    /// Whether it is worth trying again, though nobody knows when: the process was overloaded, or
    /// has used up its part of the budget until the store is back.
    fn may_soon_pass(&self, limits: &[Resolved], refusal: &Refusal) -> bool {
        match refusal.error.kind() {
            ErrorKind::Unavailable => self.outage.is_shared(&limits[refusal.limit].charge),
            kind => kind == ErrorKind::Overloaded,
        }
    }
}

/// For a call that has been resolved and no more, perhaps without the overrides.
///
/// Only giving up is a strike. So the call waits without its lockouts, and then tries once with them.
pub(super) async fn from_the_start(
    call: &mut Call<'_>,
    requests: &[Request],
    began: Micros,
) -> Result<(), Refusal> {
    if !requests.waits_with_lockout() {
        return wait(call, requests, began).await;
    }
    let mut lenient = requests.to_vec();
    (lenient.iter_mut()).for_each(|request| request.limit.charge.lockout = &[]);
    match wait(call, &lenient, began).await {
        Ok(()) => {
            // Its permits may yet clear the strikes.
            for (limit, request) in call.limits.to_mut().iter_mut().zip(requests) {
                limit.charge.lockout = request.limit.charge.lockout;
            }
            Ok(())
        }
        Err(refusal) if refusal.error.kind() == ErrorKind::Exceeded => {
            call.run(requests, None).await
        }
        refused => refused,
    }
}

async fn wait(call: &mut Call<'_>, requests: &[Request], began: Micros) -> Result<(), Refusal> {
    let spent = call.admission.clock.now() - began;
    // Only the overrides can give it a queue.
    if !call.limits.iter().any(can_refuse) && !call.admission.has_overrides(began) {
        let verdict = call.run_first(requests, began).await;
        if verdict.is_ok() || !call.limits.iter().any(can_refuse) {
            return verdict;
        }
    }
    in_queue(call, requests, None, spent).await
}

/// The time already `spent`, on waiting in vain for the plans, comes off its wait and its first try.
pub(super) async fn in_queue(
    call: &mut Call<'_>,
    requests: &[Request],
    mut begun: Option<Pending>,
    mut spent: Micros,
) -> Result<(), Refusal> {
    let admission = call.admission;
    let (clock, is_shared) = (&admission.clock, admission.store.is_shared());
    let arrived = clock.now();
    let max_wait = requests.iter().map(|request| request.max_wait).max();
    let deadline = arrived + (max_wait.unwrap_or_default() - spent);
    let withdraw = |budget, ticket| {
        let mut charges = requests.iter().map(|request| &request.limit.charge);
        if let Some(charge) = charges.find(|charge| charge.budget.id == budget) {
            admission.store.withdraw(charge, ticket);
        }
    };
    let mut place = Place::new(
        &admission.queues,
        call.limits.iter().map(need_of),
        priority_of(&call.limits),
        (arrived, deadline),
        withdraw,
    );

    let (mut expected_at, mut backoff) = (Micros::MAX, FIRST_BACKOFF);
    let (mut patience, mut counted) = (Micros::ZERO, None);
    loop {
        if begun.is_none() {
            counted.get_or_insert_with(|| admission.observer.waiting(&call.limits));
            await_turn(clock, &mut place, &call.limits, deadline).await?;
        }
        let asked = clock.now();
        call.queued = is_shared
            .then(|| place.queued(asked))
            .flatten()
            .map(Arc::new);
        let began = asked - mem::take(&mut spent);
        let verdict = match begun.take() {
            Some(pending) => call.submit(pending).await,
            // Asking also keeps the process syncing while it has nothing but waiters.
            None if call.admission.has_overrides(asked) => call.run(requests, Some(began)).await,
            None => Box::pin(call.run_first(requests, began)).await,
        };
        call.queued = None;
        // Redis decided before its reply came. A store in this process decided after `asked`.
        let decided = if is_shared { clock.now() } else { asked };

        let Err(refusal) = verdict else {
            pass_on(place, call, decided);
            return Ok(());
        };
        let refusal = call.admission.heed_override_end(&call.limits, refusal);
        if call.admission.may_soon_pass(&call.limits, &refusal) {
            let retry_at = decided + Micros(fastrand::u64(backoff.0 / 2..=backoff.0));
            if retry_at > deadline {
                return Err(refusal);
            }
            backoff = (backoff + backoff).min(MAX_BACKOFF);
            clock.sleep_until(retry_at).await;
            continue;
        }
        let queue = queue_of(&call.limits[refusal.limit]);
        let is_busy = refusal.error.kind() == ErrorKind::Busy && decided < deadline;
        let (status, opens_at) = match (refusal.error.status(), refusal.error.retry_after()) {
            (Some(status), Some(wait)) => (status, decided + wait.into()),
            (Some(status), None) if is_busy => (status, decided),
            _ => return Err(refusal),
        };
        if opens_at > deadline && (decided > deadline || !place.has_missed_permits(queue)) {
            return Err(refusal);
        }
        // Its permits did not come as expected: a call ahead is late, or one that does not wait took
        // them. Each time, it leaves longer before it asks again.
        if asked >= expected_at {
            patience = (patience + patience).clamp(Micros::MILLISECOND, POLL);
        }
        let due = match is_shared && place.home() != Some(queue) {
            // The fleet has yet to hear that it waits.
            true => decided,
            false if is_busy => admission.next_try(Micros::MAX, decided),
            false => admission.next_try(opens_at.max(decided + patience), decided),
        };
        place.refused(queue, status, (opens_at, due));
        expected_at = opens_at;
    }
}

/// Tells the queue what an admitted call learnt of its budgets.
fn pass_on(place: Place<'_, impl Fn(u64, u64)>, call: &Call<'_>, decided: Micros) {
    if place.home().is_none() {
        return;
    }
    let granted = || (call.limits.iter().zip(&call.grants)).filter(|(limit, _)| can_refuse(limit));
    let answers = || granted().map(|(_, grant)| grant.answer);
    let wait = answers().map(|answer| answer.retry_after).max();
    let ready_at = decided + wait.unwrap_or_default();
    let (mut room, mut wanted) = (0, ready_at);
    // Letting several go at once hides Redis's latency. Without any, strict order is free.
    if call.admission.store.is_shared() && ready_at == decided {
        room = answers().map(|answer| answer.remaining).min().unwrap_or(0);
    } else if call.admission.store.is_shared() {
        // Asking late costs a bucket nothing until it is full, and a window this share of its limit.
        let slack = granted().map(|(limit, grant)| match limit.charge.rule.is_bucket() {
            true => grant.answer.reset_after / 4,
            false => grant.answer.reset_after / 50,
        });
        wanted = wanted.max(decided + slack.fold(MAX_GATHERING, Micros::min));
    }
    place.served(room, (ready_at, call.admission.next_try(wanted, decided)));
}

async fn await_turn(
    clock: &Clock,
    place: &mut Place<'_, impl Fn(u64, u64)>,
    limits: &[Resolved],
    deadline: Micros,
) -> Result<(), Refusal> {
    let mut out_of_time = false;
    loop {
        let alarm = match place.turn(clock.now(), out_of_time) {
            Turn::Try => return Ok(()),
            Turn::GiveUp(budget, status) => {
                let limit = limits.iter().position(|l| l.charge.budget.id == budget);
                return Err(Refusal {
                    limit: limit.unwrap_or_default(),
                    error: RateLimitError::exceeded(status),
                    origin: Origin::Remembered,
                });
            }
            Turn::Sleep(until) => until,
            // One step of a test's clock may pass many deadlines, and must still serve in order.
            Turn::Behind if clock.is_manual() => {
                place.signal.notified().await;
                continue;
            }
            // In case the first in the queue is stalled.
            Turn::Behind => deadline,
        };
        let (signal, sleep) = (
            pin!(place.signal.notified()),
            pin!(clock.sleep_until(alarm)),
        );
        out_of_time = matches!(select(signal, sleep).await, Either::Right(_)) && alarm == deadline;
    }
}
