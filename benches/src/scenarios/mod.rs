//! Every scenario, with its contestants and targets.

mod exactness;
mod footprint;
mod local;
mod round_trips;

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use crate::job::{Length, Limit, Load};
use crate::scenario::Scenario;

const MANY_KEYS: u64 = 10_000;

/// 256 tasks in one process call on one key, and never reach its limit.
const TASKS: Load = Load {
    processes: 1,
    callers: 256,
    keys: 1,
    limit: Limit::AMPLE_MINUTE,
    length: timed(200, 600),
    timed_every: 7,
    rest: None,
};

/// The same on a window of one second. The warm-up outlasts it, so that logs are being trimmed.
const SLIDING: Load = Load {
    limit: Limit::AMPLE_SECOND,
    length: timed(1100, 600),
    ..TASKS
};

/// How rarely to time a call that may take only nanoseconds.
const SELDOM: u64 = 251;

/// `quick` shrinks the scenarios that would take more than a few seconds.
pub fn all(quick: bool) -> Vec<Scenario> {
    let million = if quick { 100_000 } else { 1_000_000 };
    vec![
        round_trips::hot_key(),
        round_trips::counter(),
        round_trips::sliding_log(),
        round_trips::threads("threads-hot", 1, 3.0),
        round_trips::threads("threads", MANY_KEYS, 2.0),
        round_trips::lone(),
        round_trips::cluster(),
        local::flood(),
        local::lease("lease-hot", 1),
        local::lease("lease", MANY_KEYS),
        local::in_process("in-process-hot", 1),
        local::in_process("in-process", MANY_KEYS),
        local::outage(),
        local::web(),
        local::metrics(),
        exactness::fleet(),
        exactness::fleet_steady(if quick { 2 } else { 10 }),
        exactness::waiters(if quick { 400 } else { 1_000 }),
        footprint::log_size(),
        footprint::refused_keys(million),
        footprint::redis_memory(million),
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
