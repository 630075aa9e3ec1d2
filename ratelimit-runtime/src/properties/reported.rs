//! A budget that somebody else counts: on random timelines the script and its twin agree.

use std::time::Duration;

use fastrand::Rng;

use super::redis::TimedRedis;
use super::{START, charge, seeds};
use crate::model::operation::{Action, Answer};
use crate::model::report::Heard;
use crate::model::time::Micros;
use crate::store::memory::Table;
use crate::{Quota, Report};

fn any_report(rng: &mut Rng) -> Report {
    let count = Report::remaining(rng.u64(..30), Duration::from_millis(rng.u64(..3_000)));
    let report = match rng.u8(..12) {
        0 => Report::NOTHING,
        1 => Report::UNCOUNTED,
        2 => count
            .limit(30)
            .refill(Duration::from_millis(rng.u64(1..9_000))),
        3 | 4 => count.refill(Duration::ZERO),
        _ => count,
    };
    if rng.u8(..20) == 0 {
        report.refused()
    } else {
        report
    }
}

#[test]
fn the_script_and_its_twin_agree_on_reported_budgets() {
    let (mut redis, mut outcomes) = (TimedRedis::start(), [0; 2]);
    for seed in seeds(12) {
        let (mut rng, mut now, twin) = (Rng::with_seed(seed), START, Table::new(100));
        let mut in_flight: Vec<(u64, [Answer; 2])> = Vec::new();
        for step in 0..200 {
            now = now + Micros(rng.u64(..[20_000, 600_000][step % 2]));
            let is_ending = !in_flight.is_empty() && rng.bool();
            let (cost, actions) = if is_ending {
                let (cost, grants) = in_flight.swap_remove(rng.usize(..in_flight.len()));
                let (report, is_cancelled) = (any_report(&mut rng), rng.u8(..10) == 0);
                let end = |Answer { receipt, at, .. }| match is_cancelled {
                    true => Action::Refund {
                        amount: cost,
                        receipt,
                    },
                    false => Action::Follow(Heard {
                        finding: report.finding,
                        is_refused: report.is_refused,
                        receipt,
                        granted_at: at,
                    }),
                };
                (cost, grants.map(end))
            } else {
                let action = match rng.u8(..60) {
                    0 => Action::Pause(Micros(rng.u64(..900_000))),
                    1 => Action::Reset,
                    2 => Action::Owe,
                    _ => Action::Take,
                };
                (rng.u64(1..6), [action; 2])
            };
            let charge = charge(seed, Quota::reported(), cost, false);
            let answers = [
                redis.one(now, actions[0], &charge),
                twin.run(actions[1], &charge, now).unwrap(),
            ];
            let [by_script, by_twin] = answers.map(|mut answer| {
                answer.receipt.generation = 0;
                answer
            });
            assert_eq!(by_script, by_twin, "seed {seed}, step {step}: {actions:?}");
            if actions[0] == Action::Take {
                outcomes[by_twin.granted as usize] += 1;
                in_flight.extend((by_twin.granted > 0).then_some((cost, answers)));
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
}
