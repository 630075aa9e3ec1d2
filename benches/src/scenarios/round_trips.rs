//! Speed when Redis decides every call.

use super::{MANY_KEYS, SLIDING, TASKS, in_words, timed};
use crate::figure::Figure::*;
use crate::job::{Command::*, Contestant::*, Function::*, Length, Load};
use crate::scenario::Scenario;
use crate::store::Topology;
use crate::target::Bound::*;

pub const BARE_COUNTER: &str = "bare counter script";
const BARE_LOG: &str = "bare sorted-set script";
const TRYPEMA: &str = "trypema Redis";

const SPREAD_OUT: Load = Load {
    keys: MANY_KEYS,
    length: timed(250, 200),
    ..TASKS
};

pub fn hot_key() -> Scenario {
    Scenario::new("hot-key", "256 tasks, one key", SLIDING)
        .charted()
        .entry_under(TASKS, BARE_COUNTER, Bare(CounterScript))
        .entry(BARE_LOG, Bare(LogScript))
        .entry(TRYPEMA, Trypema)
        .entry_under(TASKS, "ours, counter", Ours(Counter))
        .versus(BARE_COUNTER, Rate, AtLeast(10.0))
        .headline("One key, counter", Some(BARE_COUNTER))
        .entry("ours, sliding log", Ours(Log))
        .versus(BARE_LOG, Rate, AtLeast(5.0))
        .headline("One key, sliding log", Some(BARE_LOG))
        .versus(TRYPEMA, Rate, AtLeast(10.0))
}

pub fn counter() -> Scenario {
    Scenario::new("counter", "256 tasks, 10,000 keys, counter", SPREAD_OUT)
        .charted()
        .rounds(7)
        .entry(BARE_COUNTER, Bare(CounterScript))
        .entry("ours", Ours(Counter))
        .versus(BARE_COUNTER, Rate, AtLeast(2.0))
        .headline("10,000 keys, counter", Some(BARE_COUNTER))
}

pub fn sliding_log() -> Scenario {
    let load = Load {
        keys: MANY_KEYS,
        ..SLIDING
    };
    Scenario::new("sliding-log", "256 tasks, 10,000 keys, sliding log", load)
        .charted()
        .entry(BARE_LOG, Bare(LogScript))
        .entry(TRYPEMA, Trypema)
        .entry("ours", Ours(Log))
        .versus(TRYPEMA, Rate, AtLeast(2.0))
        .versus(BARE_LOG, Rate, AtLeast(1.3))
        .headline("10,000 keys, sliding log", Some(BARE_LOG))
}

pub fn threads(name: &'static str, keys: u64, ratio: f64) -> Scenario {
    let load = Load {
        callers: 200,
        keys,
        ..TASKS
    };
    let title = format!("200 blocking threads, {}, counter", in_words(keys));
    Scenario::new(name, title, load)
        .entry(BARE_COUNTER, BareBlocking(CounterScript))
        .entry("ours", Ours(BlockingCounter))
        .versus(BARE_COUNTER, Rate, AtLeast(ratio))
}

pub fn lone() -> Scenario {
    let load = Load {
        callers: 1,
        length: timed(30, 120),
        timed_every: 1,
        ..TASKS
    };
    Scenario::new("lone", "One caller at a time, counter", load)
        .rounds(11)
        .figures(&[P50, P99, Rate, ScriptTime, CpuPerDecision, Passed])
        .entry(BARE_COUNTER, Bare(CounterScript))
        .entry("ours", Ours(Counter))
        .versus(BARE_COUNTER, ScriptTime, AtMost(2.3))
        .versus(BARE_COUNTER, Rate, AtLeast(0.7))
        .versus(BARE_COUNTER, P50, AtMost(1.8))
        .headline("One call at a time, on loopback", Some(BARE_COUNTER))
}

pub fn one_call() -> Scenario {
    let load = Load {
        callers: 1,
        length: Length::Calls(30),
        timed_every: 1,
        ..TASKS
    };
    Scenario::new("one-call", "A whole process that makes one call", load)
        .method("Each is timed from before its start until after its exit. Ours connects, finds out what is behind the URL, fetches the overrides, calls, and reports its statistics as it exits.")
        .rounds(5)
        .figures(&[P50, P99, ScriptsPerAdmitted])
        .entry(BARE_COUNTER, OneCall { is_ours: false })
        .entry("ours", OneCall { is_ours: true })
        .wants(ScriptsPerAdmitted, AtMost(12.0))
}

pub fn cluster() -> Scenario {
    Scenario::new("cluster", "256 tasks on a Cluster of three, counter", TASKS)
        .on(Topology::Cluster)
        .rounds(5)
        .entry("bare script, one key", BareCluster(CounterScript))
        .entry("ours, one key", Ours(Counter))
        .entry_under(
            SPREAD_OUT,
            "bare script, 10,000 keys",
            BareCluster(CounterScript),
        )
        .entry_under(SPREAD_OUT, "ours, 10,000 keys", Ours(Counter))
        .versus("bare script, 10,000 keys", Rate, AtLeast(1.0))
}
