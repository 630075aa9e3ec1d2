//! Speed when Redis is a network away.

use std::time::Duration;

use super::round_trips::BARE_COUNTER;
use super::{MANY_KEYS, TASKS, timed};
use crate::figure::Figure::*;
use crate::job::{Command::*, Contestant::*, Function::*, Load, Pacing};
use crate::scenario::Scenario;
use crate::target::Bound::*;

pub fn crowd(name: &'static str, round_trip_ms: u64) -> Scenario {
    let load = Load {
        callers: 4_000,
        keys: MANY_KEYS,
        round_trip: Duration::from_millis(round_trip_ms),
        length: timed(300, 400),
        ..TASKS
    };
    let title = format!("4,000 tasks, 10,000 keys, a round trip of {round_trip_ms} ms");
    let scenario = Scenario::new(name, title, load)
        .charted()
        .rounds(3)
        .entry(BARE_COUNTER, Bare(CounterScript))
        .entry("ours", Ours(Counter))
        .versus(BARE_COUNTER, Rate, AtLeast(1.25));
    match round_trip_ms {
        10 => scenario.headline(
            "10,000 keys, counter, a round trip of 10 ms",
            Some(BARE_COUNTER),
        ),
        _ => scenario,
    }
}

pub fn fixed_rate() -> Scenario {
    let load = Load {
        callers: 1,
        pacing: Pacing::OpenLoop(2_000),
        keys: MANY_KEYS,
        round_trip: Duration::from_millis(10),
        length: timed(150, 500),
        ..TASKS
    };
    let title = "2,000 calls a second, 10,000 keys, a round trip of 10 ms";
    Scenario::new("fixed-rate", title, load)
        .method("Calls arrive at random times, whether or not earlier ones have been answered. Each is timed from when it was due.")
        .figures(&[P50, P99, Rate, CpuPerDecision, Passed])
        .entry(BARE_COUNTER, Bare(CounterScript))
        .entry("ours", Ours(Counter))
        .versus(BARE_COUNTER, P50, AtMost(1.1))
        .versus(BARE_COUNTER, P99, AtMost(1.1))
        .headline("2,000 calls a second, a round trip of 10 ms", Some(BARE_COUNTER))
}
