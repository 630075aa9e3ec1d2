//! How close several processes come to a limit that they share, and whether they pass it.

use std::time::Duration;

use super::{SELDOM, TASKS, timed};
use crate::figure::{Figure, Figure::*, grouped};
use crate::job::{Contestant::*, Function, Function::*, Length, Limit, Load, Pacing};
use crate::scenario::Scenario;
use crate::target::Bound::*;

const FLEET: Load = Load {
    processes: 8,
    callers: 16,
    timed_every: SELDOM,
    ..TASKS
};

pub fn fleet() -> Scenario {
    let load = Load {
        limit: Limit::ONE_WINDOW,
        length: timed(0, 500),
        ..FLEET
    };
    let scenario = Scenario::new("fleet", "8 processes with leases, 1,200 a minute", load);
    let scenario = scenario.charted().rounds(3).figures(&[
        OfLimit,
        Admitted,
        Allowed,
        Rate,
        P50,
        P99,
        CpuPerDecision,
    ]);
    with_leases(scenario, [OneWindowCounter, OneWindowLog], &[OfLimit])
        .method("The share is the calls admitted, over the limit times the windows begun.")
        .headline(
            "8 processes with leases: share of the limit admitted",
            Some("trypema hybrid"),
        )
}

/// It stops half-way through a window, so that the count does not hang on the last instant.
/// Callers rest, or eight spinning processes would hold up each new window in the scheduler's queue.
pub fn fleet_steady(seconds: u64) -> Scenario {
    let load = Load {
        limit: Limit::STEADY,
        length: timed(0, seconds * 1000 + 500),
        timed_every: 1,
        pacing: Pacing::Resting(Duration::from_millis(1)),
        ..FLEET
    };
    let title = format!("8 processes with leases, 10,000 a second for {seconds}.5 s");
    let scenario = Scenario::new("fleet-steady", title, load);
    let scenario =
        scenario
            .rounds(1)
            .figures(&[Sustained, OfLimit, Admitted, Rate, P50, P99, CpuPerDecision]);
    with_leases(scenario, [SteadyCounter, SteadyLog], &[OfLimit, Sustained])
        .method("A caller rests for a millisecond between calls. The sustained rate is how fast calls were admitted after the first window, over the limit's rate, so it shows permits that come back late. Jitter can put it a little above 100%; the share of the limit is the exact count.")
}

/// Each of `usage` must show that the leases leave the limit usable.
fn with_leases(scenario: Scenario, [counter, log]: [Function; 2], usage: &[Figure]) -> Scenario {
    let mut scenario = scenario.entry("trypema hybrid", TrypemaHybrid);
    for (label, function) in [("ours, counter", counter), ("ours, sliding log", log)] {
        scenario = scenario
            .entry(label, Ours(function))
            .wants(OfLimit, AtMost(1.0));
        for &figure in usage {
            scenario = scenario.wants(figure, AtLeast(0.95));
        }
    }
    scenario
}

pub fn waiters(count: u64) -> Scenario {
    let load = Load {
        processes: 4,
        callers: count / 4,
        limit: Limit::WAITED_FOR,
        length: Length::Calls(count / 4),
        timed_every: 1,
        ..TASKS
    };
    let title = format!("{} waiters in 4 processes, 100 a second", grouped(count));
    Scenario::new("waiters", title, load)
        .method("The limit used is the rate at which the waiters were served after the first window, over the limit's.")
        .rounds(1)
        .figures(&[Pace, ScriptsPerAdmitted, Admitted, P50, P99])
        .entry("ours", Ours(Waiting))
        .wants(Pace, AtLeast(0.98))
        .wants(Pace, AtMost(1.0))
        .wants(ScriptsPerAdmitted, AtMost(3.0))
}
