//! A batch with one quota on many keys is a run, which the script takes in a loop of its own.

use std::time::Duration;

use fastrand::Rng;

use super::random::{pick, random_quota};
use super::redis::{TimedRedis, key_of};
use super::{START, charge, seeds};
use crate::model::operation::{Action, Answer, Operation, Receipt};
use crate::model::quota::Algorithm::{Counter, FixedWindow, SlidingLog, SlidingWindow};
use crate::model::time::Micros;

/// Each script draws its own generations.
fn without_generation(answer: &Answer) -> Answer {
    let receipt = Receipt {
        generation: 0,
        ..answer.receipt
    };
    Answer { receipt, ..*answer }
}

#[test]
fn a_run_answers_and_stores_what_its_calls_would_alone() {
    let mut redis = TimedRedis::start();
    for seed in seeds(40) {
        let (mut rng, mut now) = (Rng::with_seed(seed), START);
        let algorithm = pick(&mut rng, &[Counter, FixedWindow, SlidingLog, SlidingWindow]);
        let quota = random_quota(&mut rng, algorithm, Duration::from_secs(1));
        for _ in 0..12 {
            now = now + Micros(rng.u64(..400_000)) - Micros(50_000);
            let mut steps = Vec::new();
            for subject in 0..12 {
                match rng.u8(..30) {
                    0 => steps.push((subject, Action::Pause(Micros::from_millis(300)), 0)),
                    1 => steps.push((subject, Action::Take, 2)),
                    2 => steps.extend([(subject, Action::Take, 1); 2]),
                    3..6 => {}
                    _ => steps.push((subject, Action::Take, 1)),
                }
            }
            let operations = |side| {
                Vec::from_iter(steps.iter().map(|&(subject, action, cost)| {
                    let subject = format!("{side} {seed} {subject}");
                    Operation::single(action, charge(subject, quota, cost, false))
                }))
            };
            let (together, alone) = (operations("together"), operations("alone"));
            let replies = redis.run(now, &together);
            for ((_, answers), operation) in replies.iter().zip(&alone) {
                let expected = redis.one(now, operation.action, &operation.charges[0]);
                let [found, expected] = [&answers[0], &expected].map(without_generation);
                assert_eq!(found, expected, "seed {seed}");
            }
            for (((_, answers), together), alone) in replies.iter().zip(&together).zip(&alone) {
                let [together, alone] = [together, alone].map(|operation| {
                    let key = key_of(&operation.charges[0]);
                    match algorithm {
                        Counter | FixedWindow => redis.query("GET", &[key.as_bytes()]),
                        _ => (redis
                            .query::<Vec<Vec<u8>>>("ZRANGE", &[key.as_bytes(), b"0", b"-1"]))
                        .concat(),
                    }
                });
                assert_eq!(together.get(10..), alone.get(10..), "seed {seed}");
                let generation = (answers[0].receipt.generation as f64).to_be_bytes();
                assert!(answers[0].granted == 0 || together[2..10] == generation);
            }
        }
    }
}
