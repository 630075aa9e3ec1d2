use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Algorithm, Limiter, Quota};

use crate::stores::{ALGORITHMS, SECOND, admitted, on_every_store, remaining};

#[test]
fn the_next_call_sees_a_refund_even_after_a_denial() {
    on_every_store(|store| {
        let limiter = store.limiter("refund", 1);
        for _ in 0..20 {
            let permit = limiter.acquire_blocking("a").unwrap();
            assert_eq!(admitted(&limiter, "a", 2), 0);
            permit.refund();
        }
    });
}

#[test]
fn settling_gives_back_what_was_not_used_and_records_an_excess() {
    on_every_store(|store| {
        let limiter = store.limiter("tokens", 100);
        let left = [(40, 10), (20, 20), (10, 30), (0, 5), (10, 120)].map(|(estimate, actual)| {
            limiter
                .claim("a")
                .cost(estimate)
                .acquire_blocking()
                .unwrap()
                .settle(actual);
            remaining(&limiter, "a")
        });
        assert_eq!(left, [90, 70, 40, 35, 0]);
        assert_eq!(remaining(&limiter.with_quota(store.quota(1_000)), "a"), 815);
    });
}

#[test]
fn a_refund_from_before_a_reset_does_nothing() {
    on_every_store(|store| {
        let limiter = store.limiter("generations", 10);
        let first = limiter.claim("a").cost(5).acquire_blocking().unwrap();
        limiter.reset_blocking("a").unwrap();
        limiter.claim("a").cost(10).acquire_blocking().unwrap();
        first.refund();
        assert_eq!(remaining(&limiter, "a"), 0);
    });
}

#[test]
fn a_refund_whose_window_has_passed_does_nothing() {
    for algorithm in ALGORITHMS {
        let sandbox = Sandbox::new();
        let _entered = sandbox.enter();
        let limiter = Limiter::new("late", Quota::per_minute(10).algorithm(algorithm));
        let old = limiter.claim("a").cost(5).acquire_blocking().unwrap();
        sandbox.advance(60 * SECOND);
        assert_eq!(admitted(&limiter, "a", 10), 10);
        old.refund();
        assert_eq!(remaining(&limiter, "a"), 0, "{algorithm:?}");
    }
}

#[test]
fn a_bucket_refunds_less_what_has_refilled_and_carries_a_debt() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let limiter = Limiter::new(
        "bucket",
        Quota::per_second(1)
            .algorithm(Algorithm::TokenBucket)
            .burst(10),
    );
    let [first, second] =
        [5, 5].map(|cost| limiter.claim("a").cost(cost).acquire_blocking().unwrap());
    sandbox.advance(2 * SECOND);
    first.refund();
    assert_eq!(remaining(&limiter, "a"), 5);
    second.settle(35);
    assert_eq!(
        limiter.acquire_blocking("a").unwrap_err().retry_after(),
        Some(26 * SECOND)
    );
}
