//! Limits on calls in flight: their speed, their upkeep and their fairness.

use super::{TASKS, in_words, timed};
use crate::figure::Figure::*;
use crate::job::{CONTESTED_SLOTS, Contestant::*, HELD_SLOTS, Limit, Load, Workload::*};
use crate::scenario::Scenario;
use crate::target::Bound::*;

pub fn take_and_free(name: &'static str, keys: u64, ratio: f64) -> Scenario {
    const BARE: &str = "bare semaphore";
    let load = Load {
        keys,
        limit: Limit::AMPLE_SLOTS,
        ..TASKS
    };
    let title = format!("256 tasks take and free slots, {}", in_words(keys));
    Scenario::new(name, title, load)
        .method("A call frees its slot at once. The bare semaphore waits for that; ours tells Redis in the background.")
        .entry(BARE, BareSemaphore)
        .entry("ours", OursOn(TakingSlots))
        .versus(BARE, Rate, AtLeast(ratio))
}

/// Slots are renewed every 4.5 s, and last for 10 s.
pub fn renewal() -> Scenario {
    let load = Load {
        callers: 0,
        keys: HELD_SLOTS,
        length: timed(1_000, 9_000),
        ..TASKS
    };
    let mut scenario = Scenario::new("slots-held", "One process holds 100,000 slots", load)
        .method("The turn covers two renewals of each slot. Then every key is read, by when a slot that was not renewed is gone.")
        .rounds(1)
        .figures(&[RedisLoad, ScriptsPerSecond, Confirmed]);
    for keys in [1_000, HELD_SLOTS] {
        let label = format!("ours, on {}", in_words(keys));
        scenario = scenario
            .entry_under(Load { keys, ..load }, &label, OursOn(HoldingSlots))
            .wants(RedisLoad, AtMost(0.1))
            .wants(Confirmed, AtLeast(1.0));
    }
    scenario
}

pub fn contest() -> Scenario {
    let load = Load {
        processes: 8,
        callers: 8,
        length: timed(500, 6_000),
        timed_every: 1,
        ..TASKS
    };
    Scenario::new("slots-waiting", "8 processes wait on 10 slots", load)
        .method("Each process has 8 callers, which hold a slot for 200 ms and then wait for another. The figures come from the callers' own times. A share is the time that a process held slots, over an eighth of the total.")
        .rounds(1)
        .figures(&[SlotsInUse, MostHeld, LeastShare, ScriptsPerSecond])
        .entry("ours", OursOn(WaitingForSlots))
        .wants(MostHeld, AtMost(CONTESTED_SLOTS as f64))
        .wants(SlotsInUse, AtLeast(0.9))
        .wants(LeastShare, AtLeast(0.5))
}
