//! Every scenario, with its contestants and targets.

mod control;
mod distance;
mod exactness;
mod footprint;
mod local;
mod pressure;
mod round_trips;
mod slots;

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use crate::job::{Length, Limit, Load, Pacing};
use crate::scenario::Scenario;

const MANY_KEYS: u64 = 10_000;

/// 256 tasks in one process call on one key, and never reach its limit.
const TASKS: Load = Load {
    processes: 1,
    callers: 256,
    keys: 1,
    limit: Limit::AMPLE_MINUTE,
    length: timed(150, 200),
    timed_every: 7,
    pacing: Pacing::BackToBack,
    round_trip: Duration::ZERO,
};

/// The same on a window of one second. The warm-up outlasts it, so that logs are being trimmed.
const SLIDING: Load = Load {
    limit: Limit::AMPLE_SECOND,
    length: timed(1050, 250),
    ..TASKS
};

/// How rarely to time a call that may take only nanoseconds.
const SELDOM: u64 = 251;

/// `quick` shrinks the scenarios that would take more than a few seconds.
pub fn all(quick: bool) -> Vec<Scenario> {
    vec![
        round_trips::hot_key(),
        round_trips::counter(),
        round_trips::sliding_log(),
        round_trips::threads("threads-hot", 1, 3.0),
        round_trips::threads("threads", MANY_KEYS, 2.0),
        round_trips::lone(),
        round_trips::one_call(),
        round_trips::cluster(),
        distance::crowd("distance-1ms", 1),
        distance::crowd("distance-10ms", 10),
        distance::fixed_rate(),
        pressure::noisy_neighbour(),
        pressure::full_log(),
        pressure::many_waiters(),
        local::flood(),
        local::lease("lease-hot", 1, 1.0),
        local::lease("lease", MANY_KEYS, 0.5),
        local::in_process("in-process-hot", 1),
        local::in_process("in-process", MANY_KEYS),
        local::instructions(),
        local::outage(),
        local::web(),
        slots::take_and_free("slots-hot", 1, 3.0),
        slots::take_and_free("slots", MANY_KEYS, 1.0),
        slots::renewal(),
        slots::contest(),
        control::obey(),
        control::overrides(),
        control::plans(),
        control::sync(),
        control::many_limits(),
        control::subjects(),
        exactness::fleet(),
        exactness::fleet_steady(if quick { 3 } else { 4 }),
        exactness::waiters(if quick { 400 } else { 500 }),
        footprint::log_size(),
        footprint::refused_keys(if quick { 30_000 } else { 60_000 }),
        footprint::redis_memory(62_500),
    ]
}

const fn timed(warm_up_ms: u64, measure_ms: u64) -> Length {
    Length::Timed {
        warm_up: Duration::from_millis(warm_up_ms),
        measure: Duration::from_millis(measure_ms),
    }
}

fn in_words(keys: u64) -> String {
    match keys {
        1 => "one key".to_owned(),
        _ => format!("{} keys", crate::figure::grouped(keys)),
    }
}

pub(crate) fn cores() -> u64 {
    thread::available_parallelism().map_or(1, NonZero::get) as u64
}
