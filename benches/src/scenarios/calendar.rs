//! What a calendar period costs, beside a window of fixed length.

use super::{MANY_KEYS, SELDOM, TASKS, cores, timed};
use crate::figure::Figure::*;
use crate::job::{Contestant::*, Function::*, Load, Workload::*};
use crate::scenario::Scenario;
use crate::target::Bound::*;

pub fn calendar() -> Scenario {
    let one_key = Load {
        length: timed(80, 120),
        ..TASKS
    };
    let many_keys = Load {
        keys: MANY_KEYS,
        length: timed(200, 150),
        ..TASKS
    };
    let in_process = Load {
        callers: cores(),
        length: timed(30, 120),
        timed_every: SELDOM,
        ..many_keys
    };
    let mut scenario = Scenario::new("calendar", "A calendar month beside a counter", one_key)
        .method("256 tasks call Redis. In process, a thread a core calls on 10,000 keys.")
        .rounds(7)
        .figures(&[Rate, P50, P99, CpuPerDecision, Passed]);
    for (load, place, counter, month) in [
        (one_key, "one key", Counter, Monthly),
        (many_keys, "10,000 keys", Counter, Monthly),
        (in_process, "in process", InProcessCounter, MonthlyInProcess),
    ] {
        let rival = format!("counter, {place}");
        scenario = scenario
            .entry_under(load, &rival, Ours(counter))
            .entry_under(load, &format!("month, {place}"), OursOn(month))
            .versus(&rival, Rate, AtLeast(0.9));
    }
    scenario
}
