//! What it costs to see and steer a fleet, and how soon it obeys.

use super::{MANY_KEYS, SELDOM, TASKS, cores, timed};
use crate::figure::{Figure::*, MIB, grouped};
use crate::job::{Contestant::*, Length, Load, MANY_LIMITS, Steering, Workload, Workload::*};
use crate::scenario::Scenario;
use crate::target::Bound::*;

/// The turn has room for each key's block to take as long as the target allows.
pub fn obey() -> Scenario {
    let load = Load {
        processes: 8,
        callers: 16,
        keys: 3,
        length: timed(500, 5_000),
        timed_every: SELDOM,
        ..TASKS
    };
    Scenario::new("obey", "8 busy processes obey a change", load)
        .method("The processes make leased calls as fast as they can, while an operator blocks three subjects, each as soon as the last is obeyed. The figure is the slowest change: from the call to `Control::set` until every process refuses that subject for good.")
        .rounds(1)
        .figures(&[TimeToObey, Rate])
        .entry("ours", OursOn(Obeying))
        .wants(TimeToObey, AtMost(1.5))
        .headline("From a block until 8 busy processes obey it", None)
}

pub fn overrides() -> Scenario {
    let load = Load {
        length: timed(80, 120),
        timed_every: SELDOM,
        ..TASKS
    };
    let mut scenario = Scenario::new("overrides", "256 tasks, one key, 10,000 overrides", load)
        .method("Half of the overrides are on the limit that is called, each for one subject. The caller is among those subjects, or is not. `instructions` counts the allocations.")
        .figures(&[Rate, P50, P99, Passed]);
    for (path, workload) in [
        ("lease", Leased as fn(Steering) -> Workload),
        ("denial", Denied),
    ] {
        let off = format!("{path}, control off");
        scenario = scenario.entry(&off, OursOn(workload(Steering::Off)));
        for (whose, steering) in [
            ("others", Steering::OthersOverridden),
            ("caller", Steering::Overridden),
        ] {
            scenario = scenario
                .entry(
                    &format!("{path}, {whose} overridden"),
                    OursOn(workload(steering)),
                )
                .versus(&off, Rate, AtLeast(0.9));
        }
    }
    scenario
}

pub fn plans() -> Scenario {
    let on_redis = Load {
        keys: MANY_KEYS,
        length: timed(250, 200),
        ..TASKS
    };
    let local = Load {
        callers: cores(),
        length: timed(50, 120),
        timed_every: SELDOM,
        ..on_redis
    };
    let mut scenario = Scenario::new("plans", "A plan of two quotas, on 10,000 keys", on_redis)
        .method("256 tasks call Redis. In process, a thread a core calls.")
        .rounds(7);
    for (load, place, in_process) in [(on_redis, "Redis", false), (local, "in process", true)] {
        let ours = |by_plan| {
            OursOn(Stacked {
                by_plan,
                in_process,
            })
        };
        let rival = format!("written out, {place}");
        scenario = scenario
            .entry_under(load, &rival, ours(false))
            .entry_under(load, &format!("plan, {place}"), ours(true))
            .versus(&rival, Rate, AtLeast(0.9));
    }
    scenario
}

pub fn many_limits() -> Scenario {
    let keys = MANY_LIMITS * 1_000;
    let load = Load {
        callers: 2,
        keys,
        length: Length::Calls(keys),
        timed_every: u64::MAX,
        ..TASKS
    };
    Scenario::new("many-limits", "A process with 2,000 limits", load)
        .method("A thousand subjects call each limit. The quotas are unlimited, so the memory is that of the statistics.")
        .rounds(1)
        .figures(&[Growth, Rate])
        .entry("ours", OursOn(ManyLimits))
        .wants(Growth, AtMost(50e6))
}

pub fn sync() -> Scenario {
    let load = Load {
        callers: 0,
        keys: 1_000,
        length: timed(3_500, 4_000),
        ..TASKS
    };
    Scenario::new("sync", "The sync of 1,000 processes with 50 limits each", load)
        .method("A process is simulated by a `Runtime` with its own connection, which calls each limit once a second on a new subject. The quotas are unlimited, so Redis runs only the syncs. Each second 40 processes flush, which sends statistics as often as a fleet of this size does once it has settled. The keys hold seconds of counts here, and at most 15 minutes' worth.")
        .rounds(1)
        .figures(&[RedisLoad, ScriptsPerSecond, ControlBytes, Confirmed])
        .entry("ours", OursOn(Syncing))
        .wants(RedisLoad, AtMost(0.1))
        .wants(ScriptsPerSecond, AtLeast(950.0))
        .wants(ControlBytes, AtMost(8e6))
        .wants(Confirmed, AtLeast(1.0))
        .headline("The sync of 1,000 processes with 50 limits each", None)
}

pub fn subjects() -> Scenario {
    let load = |keys| Load {
        callers: 2,
        keys,
        length: Length::Calls(keys),
        timed_every: u64::MAX,
        ..TASKS
    };
    let mut scenario = Scenario::new("subjects", "The statistics of ever new subjects", load(1))
        .method("Each subject calls once. The quota is unlimited, so only the statistics can remember it. At the end Redis must have counted every call.")
        .rounds(1)
        .figures(&[Growth, ControlBytes, Rate, Confirmed]);
    for keys in [1_000_000, 10_000_000] {
        let label = format!("{} subjects", grouped(keys));
        scenario = scenario
            .entry_under(load(keys), &label, OursOn(NewSubjects))
            .wants(Growth, AtMost(2.0 * MIB))
            .wants(Confirmed, AtLeast(1.0));
    }
    scenario
}
