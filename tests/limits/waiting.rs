use std::pin::Pin;
use std::thread;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{
    Algorithm, Claim, ErrorKind, Limiter, Permit, Quota, RateLimitError, Runtime, acquire_all,
};
use test_servers::{Server, wait_until};

use crate::stores::{ALGORITHMS, HOUR, SECOND, admitted, patient, process_on, scripts_run};

/// A call that the test polls by hand.
struct Waiter(Pin<Box<dyn Future<Output = Result<Permit, RateLimitError>>>>);

impl Waiter {
    fn asleep(claim: Claim) -> Self {
        let mut waiter = Self(Box::pin(claim.acquire()));
        assert!(waiter.poll().is_none());
        waiter
    }

    fn poll(&mut self) -> Option<Result<Permit, RateLimitError>> {
        (&mut self.0).now_or_never()
    }

    fn is_served(&mut self) -> bool {
        self.poll().map(Result::unwrap).is_some()
    }
}

/// An empty bucket that gains a token each second.
fn drained(burst: u64) -> Limiter {
    let limiter = Limiter::new(
        "wait",
        Quota::per_second(1)
            .algorithm(Algorithm::TokenBucket)
            .burst(burst),
    );
    limiter.claim("a").cost(burst).acquire_blocking().unwrap();
    limiter
}

#[test]
fn a_call_sleeps_until_its_permit_or_fails_at_once() {
    for algorithm in ALGORITHMS {
        let sandbox = Sandbox::new();
        let _entered = sandbox.enter();
        let limiter = Limiter::new("wait", Quota::per_minute(1).algorithm(algorithm));
        admitted(&limiter, "a", 1);

        let error = limiter
            .claim("a")
            .wait(59 * SECOND)
            .acquire_blocking()
            .unwrap_err();
        assert_eq!(error.retry_after(), Some(60 * SECOND));
        let error = limiter
            .claim("a")
            .cost(2)
            .wait(Duration::MAX)
            .acquire_blocking()
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Never);

        let mut waiter = Waiter::asleep(limiter.claim("a").wait(60 * SECOND));
        sandbox.advance(59 * SECOND);
        assert!(!waiter.is_served());
        sandbox.advance(SECOND);
        assert!(waiter.is_served(), "{algorithm:?}");
    }
}

#[test]
fn waiters_are_served_in_order_whoever_is_polled_first() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let limiter = drained(1);
    let mut line: Vec<_> = (0..5)
        .map(|_| Waiter::asleep(limiter.claim("a").wait(HOUR)))
        .collect();
    assert_eq!(sandbox.waiting(), 5);
    while !line.is_empty() {
        sandbox.advance(SECOND);
        assert!(line[1..].iter_mut().rev().all(|waiter| !waiter.is_served()));
        assert!(line.remove(0).is_served());
    }
    assert_eq!(sandbox.waiting(), 0);
}

#[test]
fn small_costs_do_not_starve_a_large_one() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let limiter = drained(5);
    let mut large = Waiter::asleep(limiter.claim("a").cost(5).wait(HOUR));
    let mut small = Vec::new();
    for _ in 0..5 {
        assert!(!large.is_served());
        sandbox.advance(SECOND);
        small.push(Waiter::asleep(limiter.claim("a").wait(HOUR)));
    }
    assert!(large.is_served());
}

#[test]
fn a_cancelled_waiter_holds_up_nobody() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let limiter = drained(5);
    let large = Waiter::asleep(limiter.claim("a").cost(5).wait(HOUR));
    let mut small = Waiter::asleep(limiter.claim("a").wait(HOUR));
    sandbox.advance(SECOND);
    assert!(!small.is_served());
    drop(large);
    assert!(small.is_served());
}

#[test]
fn a_waiter_behind_others_fails_as_soon_as_it_cannot_be_served_in_time() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let limiter = drained(10);
    let mut first = Waiter::asleep(limiter.claim("a").cost(3).wait(HOUR));
    let refused = |cost, wait| {
        limiter
            .claim("a")
            .cost(cost)
            .wait(wait)
            .acquire_blocking()
            .unwrap_err()
            .retry_after()
    };
    assert_eq!(refused(1, 2 * SECOND), Some(3 * SECOND));
    assert_eq!(refused(10, 9 * SECOND), Some(10 * SECOND));

    let mut second = Waiter::asleep(limiter.claim("a").cost(3).wait(HOUR));
    let mut third = Waiter::asleep(limiter.claim("a").wait(5 * SECOND));
    sandbox.advance(3 * SECOND);
    assert!(first.is_served() && !second.is_served());
    assert_eq!(
        third.poll().unwrap().unwrap_err().kind(),
        ErrorKind::Exceeded
    );
}

#[test]
fn a_refund_or_a_resume_wakes_a_waiter() {
    let _entered = Sandbox::new().enter();
    let limiter = Limiter::new("wait", Quota::per_minute(1));
    let other = Limiter::new("other", Quota::per_minute(9));
    let permit = limiter.acquire_blocking("a").unwrap();
    let mut waiter = Waiter::asleep(limiter.claim("a").wait(HOUR));
    permit.refund();
    assert!(waiter.is_served());

    other.pause_blocking("a", 30 * SECOND).unwrap();
    let mut waiter = Waiter::asleep(other.claim("a").wait(HOUR));
    other.resume_blocking("a").unwrap();
    assert!(waiter.is_served());
}

#[test]
fn a_stack_waits_for_its_slowest_limit_and_holds_nothing_meanwhile() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let (slow, roomy) = (
        Limiter::new("slow", Quota::per_minute(1)),
        Limiter::new("roomy", Quota::per_day(5)),
    );
    admitted(&slow, "a", 1);
    let mut call = Box::pin(acquire_all([roomy.claim("a").wait(HOUR), slow.claim("a")]));
    assert!((&mut call).now_or_never().is_none());
    assert_eq!(crate::stores::remaining(&roomy, "a"), 5);
    sandbox.advance(60 * SECOND);
    assert_eq!(call.now_or_never().unwrap().unwrap()[0].remaining(), 4);
}

#[test]
fn a_blocked_thread_follows_the_sandboxs_clock() {
    let sandbox = Sandbox::new();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            let _entered = sandbox.enter();
            drained(1).claim("a").wait(HOUR).acquire_blocking()
        });
        wait_until("the thread is asleep", || sandbox.waiting() == 1);
        sandbox.advance(SECOND);
        waiter.join().unwrap().unwrap();
    });
}

#[tokio::test]
async fn waiters_on_redis_are_all_served_without_a_stampede() {
    let server = Server::start();
    for algorithm in ALGORITHMS {
        let quota = Quota::new(40, SECOND / 10).algorithm(algorithm);
        let limiter = Limiter::new("pool", quota)
            .lease(algorithm == Algorithm::Counter)
            .with_runtime(&process_on(&server));
        let (before, began) = (scripts_run(&server), std::time::Instant::now());
        let results = join_all((0..200).map(|_| limiter.claim(()).wait(HOUR).acquire())).await;
        assert!(results.iter().all(Result::is_ok));
        assert!(
            began.elapsed() >= 3 * SECOND / 10,
            "{algorithm:?} was over its limit"
        );
        assert!(scripts_run(&server) - before <= 3 * 200, "{algorithm:?}");
    }
}

#[test]
fn a_waiter_under_a_smaller_limit_holds_up_no_call_under_a_larger() {
    let _entered = Sandbox::new().enter();
    let [small, large] = [4, 5].map(|limit| Limiter::new("wait", Quota::per_minute(limit)));
    admitted(&small, "a", 4);
    let mut batch = Waiter::asleep(small.claim("a").wait(HOUR));
    let permit = large.claim("a").wait(SECOND).acquire_blocking().unwrap();
    assert_eq!(permit.limit(), 5);

    let error = large
        .claim("a")
        .wait(SECOND)
        .acquire_blocking()
        .unwrap_err();
    assert_eq!(error.status().unwrap().limit(), 5);
    let mut interactive = Waiter::asleep(large.claim("a").wait(HOUR));
    permit.refund();
    assert!(!batch.is_served() && interactive.is_served());
}

#[test]
fn a_refund_wakes_a_stacked_waiter() {
    let _entered = Sandbox::new().enter();
    let [tight, roomy] = [("tight", 1), ("roomy", 9)]
        .map(|(name, limit)| Limiter::new(name, Quota::per_minute(limit)));
    let permit = tight.acquire_blocking("a").unwrap();
    let mut call = Box::pin(acquire_all([roomy.claim("b").wait(HOUR), tight.claim("a")]));
    assert!((&mut call).now_or_never().is_none());
    permit.refund();
    call.now_or_never().unwrap().unwrap();
}

#[test]
fn a_refund_is_not_missed_while_the_denial_is_on_its_way() {
    let server = Server::start();
    let limiter = Limiter::new("wait", Quota::per_day(1)).with_runtime(&process_on(&server));
    let permit = limiter.acquire_blocking("a").unwrap();
    // Going by the denial alone, it would give up at once.
    server.freeze();
    let mut waiter = Waiter::asleep(limiter.claim("a").wait(HOUR));
    server.thaw();
    limiter.peek_blocking("a").unwrap();
    permit.refund();
    futures::executor::block_on(&mut waiter.0).unwrap();
}

#[test]
fn a_waiter_with_time_left_outlasts_overload() {
    let server = Server::start();
    let runtime = Runtime::new(patient(&server.url()).queue_capacity(10)).unwrap();
    let limiter = Limiter::new("wait", Quota::per_day(1)).with_runtime(&runtime);
    server.freeze();
    let mut calls = Box::pin(join_all(
        (0..300).map(|key| limiter.claim(key).wait(HOUR).acquire()),
    ));
    assert!((&mut calls).now_or_never().is_none());
    thread::sleep(SECOND / 5);
    server.thaw();
    assert!(futures::executor::block_on(calls).iter().all(Result::is_ok));
}
