//! What a limit takes up, in Redis and in the process.

use super::{SELDOM, SLIDING, TASKS, in_words};
use crate::figure::{Figure::*, MIB};
use crate::job::{Contestant::*, Function::*, Length, Load};
use crate::scenario::Scenario;
use crate::target::Bound::*;

/// One caller, so that each script decides one call. It reaches every millisecond, which keeps the
/// large log at its most entries.
pub fn log_size() -> Scenario {
    const REFUSING: &str = "ours, 5 a second, one key";
    const ADMITTING: &str = "ours, 5 a second, 10,000 keys";
    let load = Load {
        callers: 1,
        ..SLIDING
    };
    let spread_out = Load {
        keys: super::MANY_KEYS,
        ..load
    };
    Scenario::new(
        "log-size",
        "A small and a large sliding log, one caller",
        load,
    )
    .rounds(3)
    .figures(&[CpuPerScript, KeyBytes, Rate, Passed])
    .entry(REFUSING, Ours(FiveASecondUnremembered))
    .entry_under(spread_out, ADMITTING, Ours(FiveASecondUnremembered))
    .entry("ours, 1,000,000 a second", Ours(MillionASecond))
    .versus(REFUSING, CpuPerScript, AtMost(2.0))
    .versus(ADMITTING, CpuPerScript, AtMost(2.0))
    .wants(KeyBytes, AtMost(150e3))
}

pub fn refused_keys(keys: u64) -> Scenario {
    let label = |keys| format!("ours, {}", in_words(keys));
    let (few, many) = (each_key(keys, 1), each_key(keys * 10, 1));
    Scenario::new("refused-keys", "Ever new keys, each refused", few)
        .method("A call is a pair on a new key that allows one, so Redis refuses the second.")
        .rounds(1)
        .figures(&[Growth, Rate, P50, P99, Passed])
        .entry(&label(few.keys), Ours(RefusedAtOnce))
        .wants(Growth, AtMost(64.0 * MIB))
        .entry_under(many, &label(many.keys), Ours(RefusedAtOnce))
        .wants(Growth, AtMost(64.0 * MIB))
        .versus(&label(few.keys), P50, AtMost(1.25))
}

/// Redis's tables grow by doubling, so a sixteenth of a million keys fill them as far as a million
/// do, and cost the same each.
pub fn redis_memory(keys: u64) -> Scenario {
    let title = format!("Redis memory, {} used once", in_words(keys));
    Scenario::new("redis-memory", title, each_key(keys, 1))
        .for_operators()
        .rounds(1)
        .figures(&[BytesPerKey, KeyBytes, Admitted])
        .entry("counter", Ours(DailyCounter))
        .entry("fixed window", Ours(DailyFixedWindow))
        .entry("token bucket", Ours(DailyBucket))
        .entry("sliding window", Ours(DailySlidingWindow))
        .entry("sliding log", Ours(DailyLog))
        .entry_under(
            each_key(keys / 4, 5),
            &format!("sliding log, {} used 5 times", in_words(keys / 4)),
            Ours(DailyLog),
        )
}

fn each_key(keys: u64, times: u64) -> Load {
    Load {
        keys,
        length: Length::Calls(keys * times),
        timed_every: SELDOM,
        ..TASKS
    }
}
