//! Tests that run the real script on a real Redis, at times of their own choosing.

mod agreement;
mod alerts;
#[cfg(feature = "calendar")]
mod calendar;
mod fleet;
mod fleet_slots;
mod format;
mod heartbeat;
mod idle;
mod idler;
mod late_readers;
mod model;
mod network;
mod order;
#[cfg(feature = "plans")]
mod plans;
mod random;
mod redis;
mod reported;
mod resets;
mod rollback;
mod runs;
mod shares;
mod slots;
mod timelines;
mod unscheduled;

use crate::model::key::{Budget, Subject};
use crate::model::operation::Charge;
use crate::model::quota::Quota;
use crate::model::time::Micros;

/// 2100-01-01. Redis expires keys by its own clock, so none goes while a test still reads it.
const START: Micros = Micros::from_millis(4_102_444_800_000);

fn charge(subject: impl std::fmt::Display, quota: Quota, cost: u64, shadow: bool) -> Charge {
    let rule = quota.rule().unwrap().unwrap();
    let budget = Budget::new("test", &Subject::of(subject), &rule, shadow);
    Charge::new(budget, rule, cost)
}

/// The seeds to try: a quick few, or as many as `RATELIMIT_TEST_SEEDS` says.
fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("RATELIMIT_TEST_SEEDS").map_or(default, |count| count.trim().parse().unwrap())
}
