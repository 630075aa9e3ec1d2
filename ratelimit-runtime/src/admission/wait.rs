//! A call that waits for its permits.

use std::pin::pin;

use futures_util::future::{Either, select};

use super::attempt::{Attempt, Progress};
use super::stack::Picks;
use super::{Origin, Refusal, Verdict};
use crate::admission::queue::{Place, Turn};
use crate::api::claim::Claim;
use crate::model::error::RateLimitError;
use crate::model::status::Status;
use crate::model::time::{Clock, Micros};
use crate::runtime::{Shared, Store};

const MAX_JITTER: Micros = Micros::from_millis(100);

/// The claims that could make the call wait.
#[inline]
fn binding(claims: &[Claim], open: Picks) -> impl Iterator<Item = &Claim> {
    open.of(claims)
        .map(|(_, claim)| claim)
        .filter(|claim| !claim.is_shadow() && claim.charge.cost > 0)
}

#[inline(always)]
pub(super) fn is_patient(claims: &[Claim], open: Picks) -> bool {
    claims.iter().any(|claim| !claim.patience.is_zero()) && binding(claims, open).next().is_some()
}

/// Calls on the same budgets share a line. A single budget's line has that budget's id.
pub(super) fn line_of(claims: &[Claim], open: Picks) -> u64 {
    binding(claims, open).fold(0, |line, claim| line ^ claim.charge.budget.id)
}

pub(super) async fn in_line(
    runtime: &Shared,
    claims: &mut [Claim],
    open: Picks,
    mut begun: Option<Progress>,
) -> Verdict {
    let clock = &runtime.clock;
    let is_shared = matches!(runtime.store, Store::Redis(_));
    let arrived = clock.now();
    let deadline = arrived
        + claims
            .iter()
            .map(|claim| claim.patience)
            .max()
            .unwrap_or_default();
    let cost = binding(claims, open)
        .map(|claim| claim.charge.cost)
        .max()
        .unwrap_or_default();
    let place = runtime
        .lines
        .join(line_of(claims, open), cost, deadline, arrived);
    let mut expected_at = Micros::MAX;
    if begun.is_some() {
        // This try is under way already, and uses up the one that an open line allows.
        place.turn(arrived, false);
    }

    loop {
        if begun.is_none() {
            await_turn(clock, &place, deadline).await?;
        }
        let asked = clock.now();
        let verdict = match begun
            .take()
            .map_or_else(|| Attempt::locally(runtime, claims, open), |p| Ok(Some(p)))
        {
            Ok(Some(progress)) => Attempt::remotely(runtime, claims, progress).await,
            decided => decided.map(drop),
        };
        // Redis decided before its reply came. A store in this process decided after `asked`.
        let decided = if is_shared { clock.now() } else { asked };

        let Err(refusal) = verdict else {
            let answers = || binding(claims, open).map(|claim| claim.grant.answer);
            // Letting several go at once hides Redis's latency. Without any, strict order is free.
            let room = answers()
                .map(|answer| answer.remaining)
                .min()
                .filter(|_| is_shared);
            let wait = answers()
                .map(|answer| answer.retry_after)
                .max()
                .unwrap_or_default();
            place.served(room.unwrap_or(0), wait, decided);
            return Ok(());
        };
        let (Some(status), Some(wait)) = (refusal.error.status(), refusal.error.retry_after())
        else {
            return Err(refusal);
        };
        let opens_at = decided + wait.into();
        if opens_at > deadline {
            return Err(refusal);
        }
        let lost_a_race = is_shared && asked >= expected_at;
        let delay = if lost_a_race {
            jitter(&status)
        } else {
            Micros::ZERO
        };
        place.refused(status, wait.into(), delay, decided);
        expected_at = opens_at;
    }
}

/// Processes that all wake for one permit each cost Redis a script. Waking a little late finds
/// several permits instead, and leaves at most a fiftieth of the limit unused.
fn jitter(status: &Status) -> Micros {
    Micros(fastrand::u64(
        ..=(Micros::from(status.reset_after()) / 50).min(MAX_JITTER).0,
    ))
}

async fn await_turn(clock: &Clock, place: &Place<'_>, deadline: Micros) -> Verdict {
    let mut out_of_time = false;
    loop {
        let alarm = match (place.turn(clock.now(), out_of_time), clock) {
            (Turn::Try, _) => return Ok(()),
            (Turn::GiveUp(status), _) => {
                return Err(Refusal {
                    error: RateLimitError::exceeded(status),
                    origin: Origin::Remembered,
                });
            }
            (Turn::Sleep(until), _) => until,
            // In case the first in line is stalled.
            (Turn::Behind, Clock::Steady(_)) => deadline,
            // One step of a test's clock may pass many deadlines, and must still serve in order.
            (Turn::Behind, Clock::Manual(_)) => Micros::MAX,
        };
        let (bell, sleep) = (pin!(place.bell.notified()), pin!(clock.sleep_until(alarm)));
        out_of_time = matches!(select(bell, sleep).await, Either::Right(_)) && alarm == deadline;
    }
}
