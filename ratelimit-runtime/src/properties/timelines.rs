//! What a timeline in Redis shows and a random one would not: sizes, and keys that others wrote.

use std::time::Duration;

use super::redis::{TimedRedis, key_of};
use super::{START, charge};
use crate::model::operation::{Action, Answer, Charge, Operation};
use crate::model::quota::{Algorithm, Quota};
use crate::model::time::Micros;
use crate::store::memory::Table;

fn members(redis: &mut TimedRedis, charge: &Charge) -> u64 {
    redis.query("ZCARD", &[key_of(charge).as_bytes()])
}

#[test]
fn a_sliding_key_holds_a_bounded_number_of_entries_whatever_the_traffic() {
    let mut redis = TimedRedis::start();
    let minute = |limit| Quota::per_minute(limit).algorithm(Algorithm::SlidingLog);
    let cases = [
        (Action::Take, minute(5), 5),
        (Action::Take, minute(1_000_000), 1_025),
        (
            Action::Take,
            minute(1_000_000).algorithm(Algorithm::SlidingWindow),
            61,
        ),
        (Action::Owe, minute(5), 1_025),
    ];
    for (index, (action, quota, most)) in cases.into_iter().enumerate() {
        let mut charge = charge(index, quota, 1, false);
        if action == Action::Owe {
            charge.rule = charge.rule.coarsened();
        }
        let mut largest = 0;
        for step in 0..2_500 {
            redis.one(START + Micros(step * 31_007), action, &charge);
            largest = largest.max(members(&mut redis, &charge));
        }
        assert!(
            (most * 9 / 10..=most).contains(&largest),
            "{quota}: {largest} entries"
        );

        // More entries end at once than one command removes.
        let answer = redis.one(START + Micros::from_millis(200_000), Action::Take, &charge);
        assert_eq!(
            (answer.remaining, members(&mut redis, &charge)),
            (charge.rule.limit - 1, 1)
        );
    }
}

#[test]
fn each_grant_leaves_a_log_with_room_at_the_very_end_of_its_window() {
    let mut redis = TimedRedis::start();
    let at = |millis| START + Micros::from_millis(millis);
    for (early, remaining) in [(0, 8), (1, 7)] {
        let charge = charge(early, Quota::per_second(10), 1, false);
        redis.one(at(0), Action::Take, &charge);
        redis.one(at(400), Action::Take, &charge);
        let answer = redis.one(at(1_000) - Micros(early), Action::Take, &charge);
        assert_eq!(answer.remaining, remaining, "{early} µs early");
    }
}

#[test]
fn a_step_back_and_forward_brings_no_second_refill() {
    let mut redis = TimedRedis::start();
    for algorithm in Algorithm::ALL {
        let charge = charge(
            "clock",
            Quota::per_second(10).algorithm(algorithm),
            10,
            false,
        );
        let granted = [0, 2, 1, 2].map(|second| {
            redis
                .one(
                    START + Duration::from_secs(second).into(),
                    Action::Take,
                    &charge,
                )
                .granted
        });
        assert_eq!(granted, [1, 1, 0, 0], "{algorithm:?}");
    }
}

#[test]
fn a_value_with_any_one_field_corrupted_fails_no_call() {
    let mut redis = TimedRedis::start();
    for algorithm in Algorithm::ALL {
        let charge = charge(
            "corrupt",
            Quota::per_second(2).algorithm(algorithm),
            1,
            false,
        );
        let key = key_of(&charge).into_bytes();
        let is_set = matches!(algorithm, Algorithm::SlidingLog | Algorithm::SlidingWindow);
        for (field, number) in (0..6)
            .flat_map(|field| [f64::NAN, f64::INFINITY, 1e300, -1e300, -1.0].map(|n| (field, n)))
        {
            redis.query::<()>("DEL", &[&key]);
            redis.one(START, Action::Take, &charge);
            let mut value: Vec<u8> = match is_set {
                true => redis
                    .query::<Vec<Vec<u8>>>("ZRANGE", &[&key, b"0", b"0"])
                    .remove(0),
                false => redis.query("GET", &[&key]),
            };
            let Some(bytes) = value.get_mut(2 + field * 8..10 + field * 8) else {
                continue;
            };
            bytes.copy_from_slice(&number.to_be_bytes());
            redis.query::<()>("DEL", &[&key]);
            match is_set {
                true => redis.query::<()>("ZADD", &[&key, b"0", &value]),
                false => redis.query("SET", &[&key, &value]),
            }

            let take = Operation::single(Action::Take, charge);
            redis.run(START, &[take.clone(), take]);
            let later = redis.one(START + Micros::from_millis(3_000), Action::Take, &charge);
            assert_eq!(
                (later.granted, later.remaining),
                (1, 1),
                "{algorithm:?}, field {field} = {number}"
            );
        }
    }
}

/// A log of a minute with an entry of 100 for each of its first 1,000 slices, and its twin.
fn full_log(redis: &mut TimedRedis, twin: &Table, subject: u32) -> Charge {
    let quota = Quota::per_minute(100_000).algorithm(Algorithm::SlidingLog);
    let charge = charge(subject, quota, 100, false);
    for slice in 0..1_000 {
        let now = START + Micros(slice * charge.rule.slice.0);
        redis.one(now, Action::Take, &charge);
        twin.run(Action::Take, &charge, now).unwrap();
    }
    charge
}

#[test]
fn a_script_reads_only_so_far_into_logs_and_what_it_puts_off_is_answered_later() {
    let (mut redis, twin) = (TimedRedis::start(), Table::new(100));
    let logs: Vec<_> = (0..5).map(|key| full_log(&mut redis, &twin, key)).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    // While every entry counts, and when a third and then most of them have ended.
    for millis in [59_500, 80_000, 110_000] {
        let now = START + Micros::from_millis(millis);
        let call =
            |log: &Charge| Operation::single(Action::Take, log.costing(rng.u64(30_000..100_000)));
        let mut batch: Vec<_> = logs.iter().cycle().take(100).map(call).collect();
        let mut scripts = 0;
        while !batch.is_empty() {
            let mut replies = redis.try_run(now, &batch).into_iter();
            batch.retain(|operation| {
                let Some(answers) = replies.next().unwrap().1 else {
                    return true;
                };
                let expected = twin.run(Action::Take, &operation.charges[0], now).unwrap();
                let receipt = expected.receipt;
                assert_eq!(
                    Answer {
                        receipt,
                        ..answers[0]
                    },
                    expected,
                    "at {millis} ms"
                );
                false
            });
            scripts += 1;
        }
        // Calls on one log share a read, and no script reads all five.
        assert!(
            (2..=12).contains(&scripts),
            "{scripts} scripts at {millis} ms"
        );
    }
}

#[test]
fn refunds_and_debts_of_one_budget_merge() {
    let mut redis = TimedRedis::start();
    for algorithm in &Algorithm::ALL[..4] {
        let grant = charge(
            0,
            Quota::per_day(1_000_000).algorithm(*algorithm),
            10,
            false,
        );
        let receipt = redis
            .one(START, Action::Take, &grant.costing(10_000))
            .receipt;
        for (action, used) in [
            (Action::Refund { amount: 4, receipt }, 6_000),
            (Action::Owe, 16_000),
        ] {
            let replies = redis.run(START, &vec![Operation::single(action, grant); 1_000]);
            assert!(
                replies
                    .iter()
                    .all(|(position, answers)| (position.record, answers[0].used) == (0, used))
            );
        }
    }
}
