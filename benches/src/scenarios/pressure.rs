//! Whether one heavy load hurts Redis, the process or another limit.

use std::time::Duration;

use super::{MANY_KEYS, TASKS, timed};
use crate::figure::Figure::*;
use crate::job::{Contestant::*, Function::*, Length, Load, Pacing};
use crate::scenario::Scenario;
use crate::store::Topology;
use crate::target::Bound::*;

/// The figures are the quiet limit's, but for Redis's load.
pub fn noisy_neighbour() -> Scenario {
    let near = Load {
        callers: 1,
        pacing: Pacing::OpenLoop(200),
        keys: MANY_KEYS,
        length: timed(500, 2500),
        ..TASKS
    };
    let far = Load {
        round_trip: Duration::from_millis(10),
        ..near
    };
    let title = "200 calls a second, beside a flood of new keys on another limit";
    let mut scenario = Scenario::new("noisy-neighbour", title, near)
        .method("The figures are the quiet limit's, whose calls arrive at random times. In the same process, 80,000 tasks call a sliding log on keys never used before, and rest for 200 ms when refused. The settings are the defaults, and an error counts as a refusal.")
        .rounds(1)
        .figures(&[Refused, ByOutagePolicy, Admitted, P50, P99, RedisLoad]);
    for (load, label) in [(near, "ours, loopback"), (far, "ours, 10 ms")] {
        scenario = scenario
            .entry_under(load, label, Ours(BesideAFlood))
            .wants(Refused, AtMost(0.0))
            .wants(ByOutagePolicy, AtMost(0.0));
    }
    scenario
}

/// The targets after the first two show that the load was what the title says, and reached Redis.
pub fn full_log() -> Scenario {
    let load = Load {
        processes: 8,
        callers: 1,
        pacing: Pacing::OpenLoop(5_000 / 8),
        keys: 50_000,
        length: timed(200, 2000),
        ..TASKS
    };
    let title = "8 processes, 5,000 denials a second of varying large cost, on a full log";
    Scenario::new("full-log", title, load)
        .method("The log allows 100,000 in 4,096 ms, and one process keeps all its 1,024 slices filled. All eight ask for costs from 50,000 to 99,999 at random times, under the default settings. The longest script is from `SLOWLOG`, so it includes any wait for a core.")
        .on(Topology::SlowLogged)
        .rounds(1)
        .figures(&[
            RedisLoad,
            LongestScript,
            KeyEntries,
            Rate,
            P50,
            P99,
            ByOutagePolicy,
        ])
        .entry("ours", Ours(OnAFullLog))
        .wants(RedisLoad, AtMost(0.5))
        .wants(LongestScript, AtMost(0.005))
        .wants(KeyEntries, AtLeast(1_000.0))
        .wants(Rate, AtLeast(4_750.0))
        .wants(Admitted, AtMost(0.0))
        .wants(ByOutagePolicy, AtMost(0.0))
}

pub fn many_waiters() -> Scenario {
    let waiters = |callers| Load {
        callers,
        length: Length::Calls(callers),
        ..TASKS
    };
    let mut scenario = Scenario::new("many-waiters", "Waiters on one key", waiters(10_000))
        .method("The waiters start together, and each makes one call. Either the limit serves 1,000 every 20 ms, or it is used up when they arrive and its next window has room for all. The CPU time is that of all the process's threads.")
        .rounds(3)
        .figures(&[OwnCpu, Rate, ScriptsPerAdmitted, Passed]);
    for (function, served) in [
        (WaitingBriefly, "by thousands"),
        (WaitingTogether, "at once"),
    ] {
        let (few, many) = (
            format!("10,000, served {served}"),
            format!("100,000, served {served}"),
        );
        scenario = scenario
            .entry(&few, Ours(function))
            .entry_under(waiters(100_000), &many, Ours(function))
            .versus(&few, OwnCpu, AtMost(1.5))
            .wants(Passed, AtLeast(1.0));
    }
    scenario
}
