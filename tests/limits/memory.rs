//! The in-process store at its cap.

use std::thread;

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Config, ErrorKind, Limiter, Quota, Runtime, acquire_all_blocking};

use crate::stores::{HOUR, admitted, remaining};

const LIMITER: Limiter = Limiter::new("memory", Quota::per_hour(10));

fn holding(keys: usize) -> Sandbox {
    Sandbox::with_config(Config::new("memory://").max_local_keys(keys))
}

#[test]
fn a_flood_of_new_keys_unlocks_no_exhausted_or_paused_key() {
    let _entered = holding(50).enter();
    admitted(&LIMITER, "exhausted", 10);
    admitted(&LIMITER, "busy", 7);
    LIMITER.pause_blocking("paused", HOUR).unwrap();

    assert!((0..5_000).all(|key| LIMITER.acquire_blocking(key).is_ok()));
    assert_eq!(
        ["exhausted", "paused", "busy"].map(|key| remaining(&LIMITER, key)),
        [0, 0, 3]
    );
    let kept = (0..5_000)
        .filter(|key| remaining(&LIMITER, &key.to_string()) < 10)
        .count();
    assert!((40..=47).contains(&kept), "{kept}");
}

#[test]
fn a_store_full_of_exhausted_keys_refuses_new_ones_until_they_expire() {
    let sandbox = holding(3);
    let _entered = sandbox.enter();
    for key in ["a", "b", "c"] {
        admitted(&LIMITER, key, 10);
    }
    let error = LIMITER.acquire_blocking("d").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overloaded);
    assert!(error.to_string().contains("`max_local_keys`"), "{error}");
    assert!(LIMITER.shadow(true).acquire_blocking("d").is_ok());
    sandbox.advance(HOUR);
    assert_eq!(admitted(&LIMITER, "d", 11), 10);
}

#[test]
fn threads_that_stack_keys_in_any_order_admit_exactly_the_limit() {
    let limiter = LIMITER
        .with_quota(Quota::per_day(5_000))
        .with_runtime(&Runtime::new("memory://").unwrap());
    let passed: usize = thread::scope(|scope| {
        let limiter = &limiter;
        let calls = |keys: [u8; 3]| {
            move || {
                (0..3_000)
                    .filter(|_| acquire_all_blocking(keys.map(|key| limiter.claim(key))).is_ok())
                    .count()
            }
        };
        let threads = [[1, 2, 3], [3, 2, 1], [2, 3, 1]].map(|keys| scope.spawn(calls(keys)));
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    assert_eq!(passed, 5_000);
}

#[test]
fn a_store_of_exhausted_keys_and_churn_never_forgets_a_busy_key() {
    let _entered = holding(1_000).enter();
    let limiter = LIMITER.with_quota(Quota::per_hour(1_000));
    for key in 0..920 {
        limiter.claim(key).cost(1_000).acquire_blocking().unwrap();
    }
    let mut busy = 0;
    for round in 0..2_000 {
        busy += admitted(&limiter, "busy", 1);
        for stranger in 0..10 {
            // These use more of their budgets than the busy key has at first.
            let _ = limiter
                .claim((round, stranger))
                .cost(500)
                .acquire_blocking();
        }
    }
    assert_eq!(busy, 1_000);
}

#[test]
fn a_limit_that_fills_the_store_or_the_outage_table_refuses_only_its_own_keys() {
    for is_outage in [false, true] {
        let sandbox = holding(100);
        let _entered = sandbox.enter();
        sandbox.set_outage(is_outage);
        let [flooded, quiet, third] =
            ["flooded", "quiet", "third"].map(|name| Limiter::new(name, Quota::per_hour(1)));
        let passing = |limiter: &Limiter, keys| {
            (0..keys)
                .flat_map(|key| limiter.acquire_blocking(key))
                .count()
        };

        assert_eq!(passing(&flooded, 1_000), 100);
        assert_eq!([passing(&quiet, 40), passing(&quiet, 40)], [40, 0]);
        // A second flood is bounded too, and leaves room for the next limit.
        assert_eq!(passing(&quiet, 1_000), 10);
        assert_eq!(passing(&third, 20), 20);
        assert_eq!(passing(&flooded, 1_000), 0);
    }
}

#[test]
fn a_flood_of_keys_with_room_displaces_no_key_of_another_limit() {
    let _entered = holding(100).enter();
    let flooded = Limiter::new("flooded", Quota::per_hour(2));
    (0..20).for_each(|key| drop(LIMITER.acquire_blocking(key).unwrap()));
    assert!((0..5_000).all(|key| flooded.acquire_blocking(key).is_ok()));
    assert!((0..20).all(|key| remaining(&LIMITER, &key.to_string()) == 9));
}
