//! Speed when the process decides most calls by itself.

use super::{MANY_KEYS, SELDOM, SLIDING, TASKS, cores, in_words, timed};
use crate::figure::Figure::*;
use crate::job::{
    Command::*, Contestant::*, Function::*, Guard, Length, Limit, Load, Steering, Workload,
};
use crate::scenario::Scenario;
use crate::store::Topology;
use crate::target::Bound::*;

const GOVERNOR: &str = "governor";

/// A call allocates nothing, but the sync and the renewal of a lease do, and are counted too.
const BACKGROUND_ALLOCATIONS: f64 = 0.01;

pub fn flood() -> Scenario {
    let load = Load {
        callers: 200,
        limit: Limit::FIVE_A_SECOND,
        length: timed(300, 1000),
        timed_every: SELDOM,
        ..TASKS
    };
    // Only ours is held to a number of scripts, which takes a whole window to count.
    let brief = Load {
        length: timed(200, 300),
        ..load
    };
    Scenario::new("flood", "200 tasks flooding a limit of 5 a second", load)
        .charted()
        .rounds(5)
        .figures(&[
            Rate,
            P50,
            P99,
            CpuPerDecision,
            ScriptsPerSecond,
            Admitted,
            Allowed,
        ])
        .entry_under(brief, "bare sorted-set script", Bare(LogScript))
        .entry_under(brief, "trypema hybrid", TrypemaHybrid)
        .entry(GOVERNOR, Governor)
        .entry("ours", Ours(FiveASecond))
        .versus(GOVERNOR, Rate, AtLeast(1.0))
        .wants(ScriptsPerSecond, AtMost(50.0))
        .wants(OfLimit, AtMost(1.0))
        .headline("A flood on a limit of 5 a second", Some(GOVERNOR))
}

/// The window bounds a lease's life, and so decides how often Redis is asked.
pub fn lease(name: &'static str, keys: u64, ratio_on_a_second: f64) -> Scenario {
    const HYBRID_MINUTE: &str = "trypema hybrid, 1 min";
    const HYBRID_SECOND: &str = "trypema hybrid, 1 s";
    let second = Load {
        keys,
        // Many keys take longer to be seen as busy, and to get their leases.
        length: if keys == 1 {
            SLIDING.length
        } else {
            timed(1750, 500)
        },
        timed_every: SELDOM,
        ..SLIDING
    };
    let minute = Load {
        limit: Limit::AMPLE_MINUTE,
        length: if keys == 1 {
            TASKS.length
        } else {
            second.length
        },
        ..second
    };
    let title = format!("256 tasks, {}, leases", in_words(keys));
    let mut scenario = Scenario::new(name, title, minute)
        .charted()
        .entry(HYBRID_MINUTE, TrypemaHybrid)
        .entry("ours, counter, 1 min", Ours(LeasedCounter))
        .versus(HYBRID_MINUTE, Rate, AtLeast(1.0));
    if keys == MANY_KEYS {
        scenario = scenario.headline("10,000 keys, `lease = true`", Some(HYBRID_MINUTE));
    }
    scenario
        .entry("ours, sliding log, 1 min", Ours(LeasedMinuteLog))
        .versus(HYBRID_MINUTE, Rate, AtLeast(1.0))
        .entry_under(second, HYBRID_SECOND, TrypemaHybrid)
        .entry_under(second, "ours, sliding log, 1 s", Ours(LeasedLog))
        .versus(HYBRID_SECOND, Rate, AtLeast(ratio_on_a_second))
}

pub fn in_process(name: &'static str, keys: u64) -> Scenario {
    let load = Load {
        callers: cores(),
        keys,
        length: timed(30, 120),
        timed_every: SELDOM,
        ..TASKS
    };
    let title = format!("A thread a core, {}, no Redis", in_words(keys));
    let trimming = Load {
        length: timed(1050, 120),
        ..load
    };
    let mut scenario = Scenario::new(name, title, load)
        .on(Topology::InProcess)
        .rounds(9)
        .figures(&[Rate, P50, P99, Passed])
        .entry(GOVERNOR, GovernorBlocking)
        .entry("ours, counter", Ours(BlockingCounter))
        .versus(GOVERNOR, Rate, AtLeast(0.7));
    if keys == MANY_KEYS {
        scenario = scenario.headline("10,000 keys, counter, in process", Some(GOVERNOR));
    }
    scenario
        .entry("ours, token bucket", Ours(BlockingBucket))
        .versus(GOVERNOR, Rate, AtLeast(0.7))
        .entry_under(trimming, "ours, sliding log", Ours(BlockingLog))
}

pub fn instructions() -> Scenario {
    let load = Load {
        callers: 1,
        length: Length::Calls(250_000),
        timed_every: u64::MAX,
        ..TASKS
    };
    let title = "Instructions on the paths that stay in the process, one key";
    Scenario::new("instructions", title, load)
        .rounds(1)
        .method("Counted by `callgrind` in all threads: a run of 250,000 calls less one of 50,000. It includes the benchmark's own loop and the background work, and says nothing of contention or cache misses.")
        .figures(&[Instructions, Allocations, Passed])
        .entry(GOVERNOR, GovernorBlocking)
        .entry("ours, in-process counter", Ours(InProcessCounter))
        .entry("ours, in-process token bucket", Ours(InProcessBucket))
        .entry("ours, leased call", Ours(LeasedCounter))
        .entry("ours, remembered denial", Ours(FiveASecond))
        .entry("ours, leased call, 10,000 overrides", OursOn(Workload::Leased(Steering::Overridden)))
        .wants(Allocations, AtMost(BACKGROUND_ALLOCATIONS))
        .entry("ours, remembered denial, 10,000 overrides", OursOn(Workload::Denied(Steering::Overridden)))
        .wants(Allocations, AtMost(BACKGROUND_ALLOCATIONS))
}

pub fn outage() -> Scenario {
    let load = Load {
        callers: cores(),
        keys: MANY_KEYS,
        length: timed(500, 150),
        timed_every: SELDOM,
        ..TASKS
    };
    let title = "A thread a core, 10,000 keys, Redis hung and the breaker open";
    Scenario::new("outage", title, load)
        .on(Topology::Frozen)
        .rounds(3)
        .figures(&[P50, P99, Rate, Passed])
        .entry("ours, share", Ours(OutageShare))
        .entry("ours, local", Ours(OutageLocal))
        .entry("ours, allow", Ours(OutageAllow))
        .entry("ours, deny", Ours(OutageDeny))
}

pub fn web() -> Scenario {
    let load = Load {
        callers: 64,
        length: timed(0, 1000),
        ..TASKS
    };
    Scenario::new("web", "An axum handler under wrk, 64 connections", load)
        .method("Our handlers use `http`, and send the rate-limit headers. `tower_governor` is keyed by the peer's address.")
        .charted()
        .rounds(5)
        .entry("no limiter", Web(Guard::Nothing))
        .entry("tower_governor", Web(Guard::TowerGovernor))
        .entry(
            "tower_governor, headers",
            Web(Guard::TowerGovernorWithHeaders),
        )
        .entry("ours", Web(Guard::Ours))
        .versus("no limiter", Rate, AtLeast(0.8))
        .entry("ours, lease", Web(Guard::OursLeased))
        .versus("no limiter", Rate, AtLeast(0.9))
}
