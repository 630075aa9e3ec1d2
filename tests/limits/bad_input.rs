use std::fmt;
use std::time::Duration;

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{
    Algorithm, Config, ErrorKind, Limiter, Quota, RateLimitError, Runtime, acquire_all_blocking,
    acquire_blocking,
};

use crate::stores::{HOUR, SECOND, on_every_store, remaining};

#[track_caller]
fn assert_invalid<T: fmt::Debug>(result: Result<T, RateLimitError>, cause: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn a_quota_out_of_range_refuses_and_says_why() {
    let _entered = Sandbox::new().enter();
    let bucket = Quota::per_day(1).algorithm(Algorithm::TokenBucket);
    let window = Quota::per_day(1).algorithm(Algorithm::SlidingWindow);
    for (quota, cause) in [
        (Quota::per_second(1_000_000_000_001), "10^12"),
        (Quota::new(1, Duration::ZERO), "1 ms to 366 days"),
        (
            Quota::new(1, Duration::from_micros(999)),
            "1 ms to 366 days",
        ),
        (Quota::new(1, 366 * 24 * HOUR + SECOND), "1 ms to 366 days"),
        (Quota::new(1, Duration::MAX), "1 ms to 366 days"),
        (Quota::per_second(1).burst(5), "token_bucket"),
        (bucket.burst(367), "refill within 366 days"),
        (bucket.burst(u64::MAX), "refill within 366 days"),
        (Quota::per_second(1).slices(5), "sliding_window"),
        (window.slices(0), "1 to 1,024"),
        (window.slices(1_025), "1 to 1,024"),
    ] {
        assert_invalid(acquire_blocking(quota, "a"), cause);
        assert_invalid(Limiter::new("bad", quota).peek_blocking("a"), cause);
    }
}

#[test]
fn a_malformed_call_refuses_and_says_why() {
    struct Broken;
    impl fmt::Display for Broken {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            Err(fmt::Error)
        }
    }

    let _entered = Sandbox::new().enter();
    let quota = Quota::per_second(100);
    let limiter = Limiter::new("calls", quota);
    let elsewhere = limiter.with_runtime(&Runtime::new("memory://").unwrap());
    let leased_bucket = limiter
        .with_quota(quota.algorithm(Algorithm::TokenBucket))
        .lease(true);
    let lowered = limiter.with_quota(Quota::per_second(5));

    assert_invalid(acquire_blocking(quota, ""), "key is empty");
    assert_invalid(
        Limiter::new("", quota).acquire_blocking("a"),
        "needs a name",
    );
    assert_invalid(limiter.acquire_blocking(Broken), "`Display`");
    assert_invalid(leased_bucket.acquire_blocking("a"), "cannot be leased");
    assert_invalid(limiter.pause_blocking("a", Duration::MAX), "366 days");
    assert_invalid(
        limiter
            .with_quota(Quota::unlimited())
            .pause_blocking("a", SECOND),
        "unlimited",
    );
    assert_invalid(
        acquire_all_blocking((0..).map(|key| limiter.claim(key))),
        "at most 64",
    );
    assert_invalid(
        acquire_all_blocking([limiter.claim("a"), elsewhere.claim("b")]),
        "one runtime",
    );
    assert_invalid(
        acquire_all_blocking([limiter.claim("a"), lowered.claim("a")]),
        "different quotas",
    );
    assert_eq!(remaining(&limiter, "a"), 100);
}

#[test]
fn the_extremes_of_the_range_are_exact() {
    on_every_store(|store| {
        let limiter = store.limiter("tall", 1);
        assert_eq!(
            acquire_all_blocking((0..64).map(|key| limiter.claim(key)))
                .unwrap()
                .len(),
            64
        );
        assert!(acquire_all_blocking([]).unwrap().is_empty());

        let most = 1_000_000_000_000;
        let limiter =
            limiter.with_quota(Quota::new(most, 366 * 24 * HOUR).algorithm(store.algorithm));
        let permit = limiter
            .claim("a")
            .cost(most - 1)
            .acquire_blocking()
            .unwrap();
        assert_eq!(permit.remaining(), 1);
        permit.settle(u64::MAX);
        assert_eq!(
            limiter.acquire_blocking("a").unwrap_err().kind(),
            ErrorKind::Exceeded
        );
    });
}

#[test]
fn a_malformed_url_is_an_error_that_hides_the_password() {
    for (url, cause) in [
        ("", "must start with"),
        ("127.0.0.1:6379", "must start with"),
        ("http://:hunter2@127.0.0.1", "must start with"),
        ("redis+clustr://:hunter2@127.0.0.1", "must start with"),
        ("memory://127.0.0.1", "nothing may follow"),
        ("redis://", "host"),
        ("redis://:hunter2@127.0.0.1:99999", "port"),
        ("redis://:hunter2@127.0.0.1/first", "database"),
        ("redis://:hunter2@127.0.0.1/-1", "database"),
        ("redis://user:12/hunter2@127.0.0.1", "percent-encoded"),
        (
            "redis+sentinel://:a@b/hunter2@127.0.0.1/main",
            "percent-encoded",
        ),
        ("redis://:a@b#hunter2@127.0.0.1", "percent-encoded"),
        ("redis://:hunter2@127.0.0.1:1,127.0.0.1:2", "redis+cluster"),
        ("redis://:hunter2@127.0.0.1?tls_ca=ca.pem", "rediss"),
        ("redis://:hunter2@127.0.0.1?topology=ring", "`topology`"),
        ("redis+sentinel://:hunter2@127.0.0.1", "name the service"),
    ] {
        let error = Runtime::new(url).unwrap_err();
        assert!(error.to_string().contains(cause), "{url}: {error}");
        assert!(
            !format!("{error} {error:?} {:?}", Config::new(url)).contains("hunter2"),
            "{url}: {error}"
        );
    }
    for url in [
        " REDIS://127.0.0.1:1/2\n",
        "Memory://",
        "redis://[::1]:1",
        "redis+cluster://127.0.0.1:1, [::1]:2",
    ] {
        Runtime::new(url).unwrap();
    }
}

#[test]
fn a_setting_out_of_range_is_an_error() {
    let config = || Config::new("memory://");
    for (config, cause) in [
        (config().prefix(""), "prefix"),
        (config().prefix("{app}"), "braces"),
        (config().timeout(Duration::ZERO), "timeout"),
        (config().timeout(Duration::MAX), "timeout"),
        (config().instances(0), "instances"),
        (config().max_local_keys(0), "max_local_keys"),
        (config().queue_capacity(usize::MAX), "queue_capacity"),
    ] {
        assert!(
            Runtime::new(config)
                .unwrap_err()
                .to_string()
                .contains(cause),
            "{cause}"
        );
    }
}
