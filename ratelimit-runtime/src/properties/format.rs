//! Pins the stored format. Processes of different releases share these keys, so the fixture never
//! changes: a release that cannot pass it needs a new format version, and a migration.

use std::fmt::Write;

use super::redis::{TimedRedis, key_of};
use super::{START, charge};
use crate::api::limiter::Limiter;
use crate::model::operation::{Action, Charge, Receipt};
use crate::model::quota::{Algorithm, Quota};
use crate::model::time::Micros;
use crate::{Claim, Hashed};

const FIXTURE: &str = include_str!("format-v1.txt");

fn section(name: &str) -> Vec<&'static str> {
    let lines = FIXTURE
        .lines()
        .skip_while(|line| *line != format!("[{name}]"))
        .skip(1);
    lines.take_while(|line| !line.is_empty()).collect()
}

fn stored(algorithm: Algorithm) -> Charge {
    charge(42, Quota::per_minute(10).algorithm(algorithm), 3, false)
}

fn at(millis: u64) -> Micros {
    START + Micros::from_millis(millis) + Micros(7)
}

#[test]
fn keys_are_named_as_in_version_1() {
    let _entered = crate::testing::Sandbox::new().enter();
    let limiter = Limiter::new("shop::login", Quota::per_second(5));
    let claims: [Claim; 13] = [
        limiter.claim(42),
        limiter.claim(()),
        limiter.claim(""),
        limiter.claim(("a:b", "c")),
        limiter.claim("}{ %#\0é"),
        limiter.claim("x".repeat(63)),
        limiter.claim("x".repeat(64)),
        limiter.claim(Hashed("token")),
        limiter.claim((7, Hashed("token"))),
        limiter.clone().shadow(true).claim(42),
        limiter.with_quota(Quota::per_day(5)).claim(42),
        Limiter::new("a {b} 100%", Quota::per_second(5)).claim(42),
        Limiter::new("a {b} 100%", Quota::per_second(5)).claim(()),
    ];
    assert_eq!(
        claims.map(|claim| key_of(&claim.acquire_blocking().unwrap().charge)),
        section("keys")[..]
    );
}

#[test]
fn values_are_written_as_in_version_1() {
    let mut redis = TimedRedis::start();
    let lines = Algorithm::ALL.map(|algorithm| {
        let charge = stored(algorithm);
        redis.one(at(1_500), Action::Take, &charge);
        redis.one(at(4_000), Action::Take, &charge);
        redis.one(at(4_000), Action::Pause(Micros::SECOND), &charge);

        let key = key_of(&charge);
        let kind: String = redis.query("TYPE", &[key.as_bytes()]);
        let values: Vec<Vec<u8>> = match kind.as_str() {
            "zset" => redis.query("ZRANGEBYSCORE", &[key.as_bytes(), b"0", b"0"]),
            _ => vec![redis.query("GET", &[key.as_bytes()])],
        };
        let mut line = format!("{key} {kind} {}", redis.expiry(&charge).unwrap().millis());
        values
            .iter()
            .for_each(|value| write!(line, " {}", hex::encode(value)).unwrap());
        line
    });
    assert_eq!(lines, section("values")[..]);
}

#[test]
fn values_of_version_1_open_whole() {
    let mut redis = TimedRedis::start();
    for line in section("values") {
        let [key, kind, _expiry, values @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        for value in values.iter().map(|value| hex::decode(value).unwrap()) {
            match *kind {
                "zset" => redis.query::<()>("ZADD", &[key.as_bytes(), b"0", &value]),
                _ => redis.query("SET", &[key.as_bytes(), &value]),
            }
        }
    }

    // The generation and stamp of the first grant, and what is left once it is refunded.
    let receipts = [
        (Algorithm::Counter, 1_001, at(61_500), 7),
        (Algorithm::FixedWindow, 4_001, at(60_000) - Micros(7), 7),
        (Algorithm::SlidingLog, 7_001, at(1_501) - Micros(7), 7),
        (Algorithm::SlidingWindow, 10_001, at(2_000) - Micros(7), 7),
        (Algorithm::TokenBucket, 13_001, at(1_500), 7),
    ];
    for (algorithm, generation, stamp, remaining) in receipts {
        let charge = stored(algorithm);
        let paused = redis.one(at(4_250), Action::Take, &charge);
        assert_eq!(
            (paused.granted, paused.retry_after),
            (0, Micros::from_millis(750)),
            "{algorithm:?}"
        );
        assert_eq!(
            redis.one(at(5_000), Action::Check, &charge).remaining,
            4,
            "{algorithm:?}"
        );
        let refund = Action::Refund {
            amount: 3,
            receipt: Receipt { generation, stamp },
        };
        assert_eq!(
            redis.one(at(5_000), refund, &charge).remaining,
            remaining,
            "{algorithm:?}"
        );
    }
}
