use std::time::Duration;

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{
    Algorithm, DecidedBy, ErrorKind, Hashed, Limiter, Quota, RateLimitError, acquire_all_blocking,
    acquire_blocking,
};
use test_servers::Server;

use crate::stores::{
    ALGORITHMS, SECOND, admitted, lasting, on_every_store, process_on, remaining,
    uncontrolled_process_on,
};

#[test]
fn admits_exactly_the_limit_and_counts_down() {
    on_every_store(|store| {
        let limiter = store.limiter("count", 3);
        let left = [(); 3].map(|()| limiter.acquire_blocking("a").unwrap().remaining());
        assert_eq!(left, [2, 1, 0]);
        let error = limiter.acquire_blocking("a").unwrap_err();
        assert_eq!((error.kind(), error.name()), (ErrorKind::Exceeded, "count"));
        assert_eq!(admitted(&limiter, "b", 5), 3);
    });
}

#[test]
fn a_cost_above_the_limit_is_never_and_changes_nothing() {
    on_every_store(|store| {
        let limiter = store.limiter("never", 10);
        for cost in [11, 100, u64::MAX] {
            let error = limiter
                .claim("a")
                .cost(cost)
                .acquire_blocking()
                .unwrap_err();
            assert_eq!(
                (error.kind(), error.retry_after()),
                (ErrorKind::Never, None)
            );
        }
        assert_eq!(remaining(&limiter, "a"), 10);
    });
}

#[test]
fn a_refused_cost_leaves_room_for_a_smaller_one() {
    on_every_store(|store| {
        let limiter = store.limiter("costs", 10);
        let passes =
            [8, 5, 2, 1, 0].map(|cost| limiter.claim("a").cost(cost).acquire_blocking().is_ok());
        assert_eq!(passes, [true, false, true, false, true]);
    });
}

#[test]
fn a_capacity_of_zero_admits_nothing() {
    on_every_store(|store| assert_eq!(admitted(&store.limiter("zero", 0), "a", 3), 0));
    let _entered = Sandbox::new().enter();
    for (limit, burst) in [(0, 5), (5, 0)] {
        let bucket = Quota::per_second(limit)
            .algorithm(Algorithm::TokenBucket)
            .burst(burst);
        assert_eq!(
            acquire_blocking(bucket, "a").unwrap_err().kind(),
            ErrorKind::Never
        );
    }
}

#[test]
fn a_denial_by_one_limit_costs_the_others_nothing() {
    on_every_store(|store| {
        let (short, long) = (store.limiter("short", 10), store.limiter("long", 30));
        let passed =
            (0..31).filter(|_| acquire_all_blocking([long.claim("a"), short.claim("a")]).is_ok());
        assert_eq!((passed.count(), remaining(&long, "a")), (10, 20));
    });
}

#[test]
fn one_budget_claimed_twice_has_to_fit_both_costs() {
    on_every_store(|store| {
        let limiter = store.limiter("twice", 5);
        let transfer = || acquire_all_blocking([limiter.claim("a").cost(2), limiter.claim("a")]);
        let permits = transfer().unwrap();
        assert_eq!(transfer().unwrap_err().kind(), ErrorKind::Exceeded);
        assert_eq!(remaining(&limiter, "a"), 2);
        permits.into_iter().next_back().unwrap().refund();
        assert!(transfer().is_ok());
    });
}

#[test]
fn changing_a_limit_keeps_what_was_used() {
    on_every_store(|store| {
        let limiter = store.limiter("plans", 5);
        assert_eq!(admitted(&limiter, "a", 7), 5);
        assert_eq!(admitted(&limiter.with_quota(store.quota(3)), "a", 7), 0);
        assert_eq!(admitted(&limiter.with_quota(store.quota(8)), "a", 7), 3);
    });
}

#[test]
fn reset_leaves_nothing_of_the_usage() {
    on_every_store(|store| {
        let limiter = store.limiter("reset", 4);
        assert_eq!(admitted(&limiter, "a", 6), 4);
        limiter.reset_blocking("a").unwrap();
        let status = limiter.peek_blocking("a").unwrap();
        assert_eq!(
            (
                status.remaining(),
                status.reset_after(),
                status.retry_after()
            ),
            (4, Duration::ZERO, None)
        );
        assert_eq!(admitted(&limiter, "a", 6), 4);
    });
}

#[test]
fn awkward_keys_have_budgets_of_their_own() {
    on_every_store(|store| {
        let limiter = store.limiter("keys", 1);
        let long = "x".repeat(100_000);
        let claims = [
            limiter.claim(("a:b", "c")),
            limiter.claim(("a", "b:c")),
            limiter.claim("a:b:c"),
            limiter.claim("a%3Ab:c"),
            limiter.claim(()),
            limiter.claim(""),
            limiter.claim(("", "")),
            limiter.claim("}x"),
            limiter.claim("\0"),
            limiter.claim(Hashed("}x")),
            limiter.claim(&long),
            limiter.claim(format_args!("{long}y")),
            limiter.claim((&long, "y")),
        ];
        assert!(
            claims
                .iter()
                .all(|claim| claim.clone().acquire_blocking().is_ok())
        );
        assert!(
            claims
                .iter()
                .all(|claim| claim.clone().acquire_blocking().is_err())
        );
    });
}

#[test]
fn a_secret_or_huge_key_reaches_redis_as_a_digest() {
    let server = Server::start();
    let limiter = Limiter::new("api", lasting(1)).with_runtime(&process_on(&server));
    limiter.acquire_blocking(Hashed("s3cret")).unwrap();
    limiter
        .acquire_blocking("s3cret".repeat(1_000_000))
        .unwrap();
    let error = limiter.acquire_blocking(Hashed("s3cret")).unwrap_err();

    let keys = server.budgets();
    assert!(
        keys.len() == 2 && keys.iter().all(|key| key.len() < 100),
        "{keys:?}"
    );
    assert!(
        !format!("{keys:?} {error} {error:?} {:?}", limiter.claim("s3cret")).contains("s3cret")
    );
}

#[test]
fn a_key_of_another_type_or_with_garbage_locks_nobody_out() {
    let server = Server::start();
    let runtime = uncontrolled_process_on(&server);
    let vandalisms: [&[&str]; 5] = [
        &["SET", "garbage"],
        &["SET", "7"],
        &["HSET", "field", "value"],
        &["ZADD", "1", "a", "2", "b"],
        &["RPUSH", "item"],
    ];
    for (algorithm, vandalism) in ALGORITHMS
        .into_iter()
        .flat_map(|a| vandalisms.map(|v| (a, v)))
    {
        server.run(&["FLUSHALL"]);
        let limiter =
            Limiter::new("foreign", lasting(3).algorithm(algorithm)).with_runtime(&runtime);
        limiter.acquire_blocking("victim").unwrap();
        let key = server.budgets().remove(0);
        server.run(&["DEL", &key]);
        server.run(&[&[vandalism[0], &key], &vandalism[1..]].concat());

        let permits =
            acquire_all_blocking([limiter.claim("victim"), limiter.claim("other")]).unwrap();
        assert!(
            permits
                .iter()
                .all(|permit| permit.remaining() == 2 && permit.decided_by() == DecidedBy::Redis)
        );
        assert!(
            server.query::<i64>(&["PTTL", &key]) > 0,
            "{algorithm:?} after {vandalism:?}"
        );
    }
}

#[test]
fn a_key_that_lost_its_expiry_still_ends_its_window() {
    let server = Server::start();
    for algorithm in ALGORITHMS {
        server.run(&["FLUSHALL"]);
        let quota = Quota::new(1, SECOND / 5).algorithm(algorithm);
        let limiter = Limiter::new("persisted", quota).with_runtime(&process_on(&server));
        let persist = "return redis.call('PERSIST', redis.call('RANDOMKEY') or '')";
        test_servers::wait_until("a used key is made to persist", || {
            limiter.acquire_blocking("a").is_ok() && server.query(&["EVAL", persist, "0"])
        });
        limiter
            .claim("a")
            .wait(30 * SECOND)
            .acquire_blocking()
            .unwrap();
        test_servers::wait_until("the key expires", || server.budgets().is_empty());
    }
}

#[test]
fn a_call_on_a_windows_end_is_the_next_windows_first() {
    for algorithm in ALGORITHMS {
        let sandbox = Sandbox::new();
        let _entered = sandbox.enter();
        let limiter = Limiter::new("edge", Quota::new(10, 180 * SECOND).algorithm(algorithm));
        assert_eq!(admitted(&limiter, "a", 11), 10);
        sandbox.advance(180 * SECOND - Duration::from_micros(1));
        assert_eq!(
            remaining(&limiter, "a"),
            if algorithm == Algorithm::TokenBucket {
                9
            } else {
                0
            }
        );
        sandbox.advance(Duration::from_micros(1));
        assert_eq!(
            limiter.acquire_blocking("a").unwrap().remaining(),
            9,
            "{algorithm:?}"
        );
    }
}

#[test]
fn calls_within_one_tick_all_count() {
    let _entered = Sandbox::new().enter();
    for algorithm in ALGORITHMS {
        let limiter = Limiter::new("tick", Quota::per_second(10_000).algorithm(algorithm));
        assert_eq!(admitted(&limiter, "a", 10_001), 10_000);
    }
}

#[test]
fn a_full_sliding_limit_waits_only_for_its_oldest_call() {
    for algorithm in [Algorithm::SlidingLog, Algorithm::SlidingWindow] {
        let sandbox = Sandbox::new();
        let _entered = sandbox.enter();
        let limiter = Limiter::new("even", Quota::per_minute(60).algorithm(algorithm));
        for _ in 0..60 {
            sandbox.advance(SECOND);
            limiter.acquire_blocking("a").unwrap();
        }
        assert_eq!(
            limiter.acquire_blocking("a").unwrap_err().retry_after(),
            Some(SECOND)
        );
    }
}

#[test]
fn a_stack_reports_its_longest_wait() {
    let _entered = Sandbox::new().enter();
    let limiters = [
        ("second", Quota::per_second(1)),
        ("hour", Quota::per_hour(1)),
        ("minute", Quota::per_minute(1)),
    ];
    let call =
        || acquire_all_blocking(limiters.map(|(name, quota)| Limiter::new(name, quota).claim("a")));
    call().unwrap();
    assert_eq!(
        call().unwrap_err().to_string(),
        "rate limit \"hour\" exceeded; retry after 1h"
    );
}

#[test]
fn an_unlimited_quota_asks_no_store() {
    let server = Server::start();
    let limiter = Limiter::new("free", Quota::unlimited())
        .with_runtime(&crate::stores::uncontrolled_process_on(&server));
    let permit = limiter
        .claim("a")
        .cost(u64::MAX)
        .acquire_blocking()
        .unwrap();
    assert_eq!(
        (permit.decided_by(), permit.remaining()),
        (DecidedBy::Unlimited, u64::MAX)
    );
    assert_eq!(crate::stores::scripts_run(&server), 0);
}

#[test]
fn the_error_is_small_and_travels() {
    fn travels<T: Clone + Send + Sync + std::error::Error + 'static>() -> usize {
        size_of::<T>()
    }
    assert!(travels::<RateLimitError>() <= 64);
}
