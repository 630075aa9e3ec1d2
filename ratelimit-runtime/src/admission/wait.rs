//! A call that waits for its permits: it runs the stages again each time that its turn comes.

use std::hash::BuildHasher;
use std::pin::pin;

use foldhash::quality::FixedState;
use futures_util::future::{Either, select};

use super::decide::Progress;
use super::queue::{Place, Turn};
use super::unfinished::Call;
use super::{Admission, Stack};
use crate::model::call::{Grant, Request, Resolved, Terms};
use crate::model::error::{ErrorKind, RateLimitError};
use crate::model::operation::Charge;
use crate::model::refusal::{Origin, Refusal};
use crate::model::status::Status;
use crate::model::subset::Subset;
use crate::model::time::{Clock, Micros};
use crate::store::Pending;

/// How often to ask whether another process has freed a slot.
const SLOT_POLL: Micros = Micros::from_millis(80);

const MAX_JITTER: Micros = Micros::from_millis(100);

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

fn charges(limits: &[Resolved]) -> impl Iterator<Item = &Charge> {
    (limits.iter().filter(|limit| can_refuse(limit))).map(|limit| &limit.charge)
}

/// Calls share a queue if they have the same budgets under the same quotas. So a call under a
/// larger limit never waits behind one under a smaller.
fn queue_of(limits: &[Resolved]) -> u64 {
    let hash =
        |limit: &Resolved| FixedState::default().hash_one((limit.charge.budget.id, limit.coded));
    limits
        .iter()
        .filter(|limit| can_refuse(limit))
        .map(hash)
        .fold(0, u64::wrapping_add)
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
            if limits.iter().any(can_refuse) && self.queues.exists(queue_of(limits)) {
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
    // Only the overrides can give it a queue.
    if !call.limits.iter().any(can_refuse) && !call.admission.has_overrides(began) {
        let verdict = call.run_first(requests, began).await;
        if verdict.is_ok() || !call.limits.iter().any(can_refuse) {
            return verdict;
        }
    }
    in_queue(call, requests, None).await
}

pub(super) async fn in_queue(
    call: &mut Call<'_>,
    requests: &[Request],
    mut begun: Option<Pending>,
) -> Result<(), Refusal> {
    let (clock, is_shared) = (&call.admission.clock, call.admission.store.is_shared());
    let arrived = clock.now();
    let max_wait = requests.iter().map(|request| request.max_wait).max();
    let deadline = arrived + max_wait.unwrap_or_default();
    let cost = charges(&call.limits).map(|charge| charge.cost).max();
    let place = call.admission.queues.join(
        queue_of(&call.limits),
        charges(&call.limits).map(|charge| charge.budget.id),
        cost.unwrap_or_default(),
        deadline,
        arrived,
    );
    if begun.is_some() {
        // This try is under way already, and uses up the one that an open queue allows.
        place.turn(arrived, false);
    }

    let (mut expected_at, mut backoff) = (Micros::MAX, FIRST_BACKOFF);
    loop {
        if begun.is_none() {
            await_turn(clock, &place, &call.limits, deadline).await?;
        }
        let asked = clock.now();
        let verdict = match begun.take() {
            Some(pending) => call.submit(pending).await,
            // Asking also keeps the process syncing while it has nothing but waiters.
            None if call.admission.has_overrides(asked) => call.run(requests, None).await,
            None => Box::pin(call.run_first(requests, asked)).await,
        };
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
        let budget = call.limits[refusal.limit].charge.budget.id;
        let (status, wait) = match (refusal.error.status(), refusal.error.retry_after()) {
            (Some(status), Some(wait)) => (status, wait),
            (Some(status), None)
                if refusal.error.kind() == ErrorKind::Busy && decided < deadline =>
            {
                let poll = match is_shared {
                    true => Micros(fastrand::u64(SLOT_POLL.0 / 2..=SLOT_POLL.0)),
                    false => Micros::MAX,
                };
                place.refused(budget, status, Micros::ZERO, poll, decided);
                continue;
            }
            _ => return Err(refusal),
        };
        let opens_at = decided + wait.into();
        if opens_at > deadline && (decided > deadline || !place.has_missed_permits(budget)) {
            return Err(refusal);
        }
        let lost_a_race = is_shared && asked >= expected_at;
        let delay = if lost_a_race {
            jitter(&status)
        } else {
            Micros::ZERO
        };
        place.refused(budget, status, wait.into(), delay, decided);
        expected_at = opens_at;
    }
}

/// Tells the queue what an admitted call learnt of its budgets.
fn pass_on(place: Place<'_>, call: &Call<'_>, decided: Micros) {
    let answers = || {
        let granted = call.limits.iter().zip(&call.grants);
        (granted.filter(|(limit, _)| can_refuse(limit))).map(|(_, grant)| grant.answer)
    };
    // Letting several go at once hides Redis's latency. Without any, strict order is free.
    let room = answers().map(|answer| answer.remaining).min();
    let room = room.filter(|_| call.admission.store.is_shared());
    let wait = answers().map(|answer| answer.retry_after).max();
    place.served(room.unwrap_or(0), wait.unwrap_or_default(), decided);
}

/// Processes that all wake for one permit each cost Redis a script. Waking a little late finds
/// several permits instead, and leaves at most a fiftieth of the limit unused.
fn jitter(status: &Status) -> Micros {
    let most = (Micros::from(status.reset_after()) / 50).min(MAX_JITTER);
    Micros(fastrand::u64(..=most.0))
}

async fn await_turn(
    clock: &Clock,
    place: &Place<'_>,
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
