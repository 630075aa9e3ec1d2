//! A call that is answered inside the process allocates nothing for a short key.
//!
//! This is a test binary of its own because it replaces the global allocator. Only the calling
//! thread's allocations are counted.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use ratelimit_runtime::{
    Algorithm, DecidedBy, ErrorKind, Limiter, Quota, RateLimitError, Runtime, configure, rate_limit,
};
use test_servers::{Server, wait_until};

const STREAK: usize = 1_000;
const AMPLE: u64 = 1_000_000_000;

type Outcome = Result<DecidedBy, RateLimitError>;

#[rate_limit(limiter = limiter, key = (org, user), permit = permit)]
fn blocking(limiter: &Limiter, org: &str, user: u64) -> Outcome {
    Ok(permit.decided_by())
}

#[rate_limit(limiter = limiter, key = "user:{user}", permit = permit)]
async fn awaited(limiter: &Limiter, user: u64) -> Outcome {
    Ok(permit.decided_by())
}

#[rate_limit(per = "second", limit = AMPLE, key = user)]
#[rate_limit(per = "day", limit = AMPLE, key = org)]
fn stacked(org: &str, user: u64) -> Result<(), RateLimitError> {
    Ok(())
}

/// Now and then a call renews its lease, asks Redis about its denial or grows a log, and that one
/// may allocate. When it happens depends on the clock, so this looks for a long streak without.
fn assert_allocates_nothing(what: &str, mut is_as_expected: impl FnMut() -> bool) {
    wait_until(&format!("{what} allocates nothing"), || {
        let mut expected = 0;
        let allocations = allocation_counter::measure(|| {
            expected = (0..STREAK).filter(|_| is_as_expected()).count();
        });
        expected == STREAK && allocations.count_total == 0
    });
}

fn assert_both_forms_allocate_nothing(limiter: &Limiter, expected: Result<DecidedBy, ErrorKind>) {
    let is_expected = |outcome: Outcome| outcome.map_err(|error| error.kind()) == expected;
    let what = format!("{expected:?} on {limiter:?}");
    assert_allocates_nothing(&format!("a blocking {what}"), || {
        is_expected(blocking(limiter, "acme", 7))
    });
    assert_allocates_nothing(&format!("an async {what}"), || {
        let mut call = pin!(awaited(limiter, 7));
        match call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => is_expected(outcome),
            // It went to Redis. Let it finish, or its answer would not be remembered.
            Poll::Pending => {
                let _ = futures::executor::block_on(call);
                false
            }
        }
    });
}

fn on_redis(server: &Server, limiter: Limiter) -> Limiter {
    limiter.with_runtime(&Runtime::new(server.url()).unwrap())
}

#[test]
fn the_counter_sees_an_allocation() {
    let allocations = allocation_counter::measure(|| drop(std::hint::black_box(Box::new(7))));
    assert_eq!(allocations.count_total, 1);
}

#[test]
fn a_remembered_denial_allocates_nothing() {
    let server = Server::start();
    let limiter = on_redis(&server, Limiter::new("api", Quota::per_day(1)));
    assert_both_forms_allocate_nothing(&limiter, Err(ErrorKind::Exceeded));
}

#[test]
fn a_leased_call_allocates_nothing() {
    let server = Server::start();
    for algorithm in [Algorithm::Counter, Algorithm::SlidingLog] {
        let quota = Quota::per_minute(AMPLE).algorithm(algorithm);
        let limiter = on_redis(&server, Limiter::new("api", quota).lease(true));
        assert_both_forms_allocate_nothing(&limiter, Ok(DecidedBy::Lease));
    }
}

#[test]
fn an_in_process_call_allocates_nothing() {
    configure("memory://").unwrap();
    for algorithm in [
        Algorithm::Counter,
        Algorithm::FixedWindow,
        Algorithm::SlidingLog,
        Algorithm::SlidingWindow,
        Algorithm::TokenBucket,
    ] {
        let limiter = |limit| Limiter::new("api", Quota::per_day(limit).algorithm(algorithm));
        assert_both_forms_allocate_nothing(&limiter(AMPLE), Ok(DecidedBy::Memory));
        assert_both_forms_allocate_nothing(&limiter(1), Err(ErrorKind::Exceeded));
    }
    assert_allocates_nothing("a stacked call", || stacked("acme", 7).is_ok());
}
