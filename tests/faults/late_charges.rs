//! What was admitted in an outage is charged afterwards: once, in its own window, and ahead of new calls.

use std::thread;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Algorithm, DecidedBy, Limiter, Permit, Quota};
use test_servers::{Server, wait_until};

use crate::caller::patient;
use crate::fleet::{Process, TOKENS, durable_server, fleet, kill, observer, restart, used};

#[test]
fn a_hundred_thousand_budgets_are_charged_while_redis_decides_live_calls() {
    let mut server = Server::start();
    server.kill();
    let process = Process::start(patient(server.url()).max_local_keys(200_000), &TOKENS);
    let Process { runtime, limiter } = &process;
    process.notice_outage();
    let admitted = (0..100_000).flat_map(|subject| limiter.acquire_blocking(subject));
    assert_eq!(admitted.count(), 100_000);
    server.restart();
    wait_until("Redis is back", || runtime.ping_blocking().is_ok());
    for _ in 0..5 {
        let permit = limiter.acquire_blocking("acme").unwrap();
        assert_eq!(permit.decided_by(), DecidedBy::Redis);
    }
    let keys = server.query::<u64>(&["DBSIZE"]);
    assert!(keys < 100_000, "the live calls waited for all the charges");
    runtime.flush_blocking().unwrap();
    assert_eq!(server.budgets().len(), 100_001);
    assert_eq!(
        [0, 99_999].map(|subject| used(&server.url(), subject)),
        [Some(1); 2]
    );
}

#[test]
fn calls_that_overtake_the_late_charge_cannot_spend_the_same_permits_again() {
    let hourly = Limiter::new("tokens", Quota::per_hour(1_000));
    let bucket = Quota::per_hour(1)
        .algorithm(Algorithm::TokenBucket)
        .burst(1_000);
    // A bucket keeps back what has refilled since a refunded grant, and rounds its usage up.
    for (limiter, usage) in [
        (hourly.clone(), 1_000..=1_000),
        (hourly.clone().lease(true), 1_000..=1_000),
        (hourly.with_quota(bucket), 1_000..=1_001),
    ] {
        let mut server = Server::start();
        server.kill();
        let process = Process::start(patient(server.url()), &limiter);
        let Process { runtime, limiter } = &process;
        process.notice_outage();
        // These are charged first, which takes a while.
        (0..10_000).for_each(|subject| drop(limiter.acquire_blocking(subject).unwrap()));
        assert_eq!(process.admitted("acme", 500), 500);

        server.restart();
        wait_until("Redis is back", || runtime.ping_blocking().is_ok());
        let first = limiter.claim("acme").cost(400).acquire_blocking().unwrap();
        assert_eq!(first.remaining(), 100);
        let too_many = limiter.claim("acme").cost(101).acquire_blocking();
        assert!(too_many.unwrap_err().retry_after() > Some(Duration::from_secs(60)));
        let burst = (0..600).map(|_| limiter.acquire("acme"));
        let mut passed = block_on(join_all(burst)).iter().flatten().count() as u64;
        passed += process.admitted("acme", 200);
        assert!(passed <= 100, "{passed} passed");

        // What was refused has cost nothing.
        runtime.flush_blocking().unwrap();
        passed += process.admitted("acme", 200);
        assert_eq!(passed, 100);
        let used = limiter.peek_blocking("acme").unwrap().used();
        assert!(usage.contains(&used), "{used} used");
    }
}

#[test]
fn a_debt_that_waits_beyond_its_window_is_not_charged_to_the_next() {
    let mut server = durable_server();
    let brief = Limiter::new(
        "brief",
        Quota::new(1_000, Duration::from_secs(2)).algorithm(Algorithm::Counter),
    );
    let fleet: [_; 1] = fleet(&server.url(), &brief);
    let permit = fleet[0].limiter.acquire_blocking("acme").unwrap();
    let rest_of_window = permit.reset_after();
    kill(&mut server, &fleet);
    permit.settle(801);
    thread::sleep(rest_of_window);
    restart(&mut server, &fleet);
    assert_eq!(
        observer(&server.url(), &brief)
            .peek_blocking("acme")
            .unwrap()
            .used(),
        0
    );
}

/// A grant from a bucket that is made in an outage, and charged after it.
fn charged_late(server: &mut Server, bucket: Quota, cost: u64) -> (Process, Permit) {
    let bucket = Limiter::new("bucket", bucket.algorithm(Algorithm::TokenBucket));
    let fleet: [_; 1] = fleet(&server.url(), &bucket);
    kill(server, &fleet);
    let claim = fleet[0].limiter.claim("acme").cost(cost);
    let permit = claim.acquire_blocking().unwrap();
    restart(server, &fleet);
    let [process] = fleet;
    (process, permit)
}

fn used_after_flush(process: &Process) -> u64 {
    process.runtime.flush_blocking().unwrap();
    process.limiter.peek_blocking("acme").unwrap().used()
}

#[test]
fn a_bucket_refunds_a_late_charge_in_full() {
    let mut server = durable_server();
    let (process, permit) = charged_late(&mut server, Quota::per_day(100), 15);
    assert_eq!(used_after_flush(&process), 15);
    permit.settle(2);
    assert_eq!(used_after_flush(&process), 2);
}

#[test]
fn a_sandbox_refunds_what_a_bucket_has_not_refilled_of_a_late_charge() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let bucket = Limiter::new(
        "bucket",
        Quota::per_second(1)
            .burst(100)
            .algorithm(Algorithm::TokenBucket),
    );
    let spend = |cost| bucket.claim("acme").cost(cost).acquire_blocking().unwrap();
    sandbox.set_outage(true);
    let permit = spend(15);
    sandbox.set_outage(false);
    spend(50);
    sandbox.advance(Duration::from_secs(5));
    permit.settle(2);
    assert_eq!(bucket.peek_blocking("acme").unwrap().used(), 50);
}

#[test]
fn a_bucket_refunds_nothing_of_a_late_charge_that_has_refilled() {
    let mut server = durable_server();
    let (process, permit) = charged_late(&mut server, Quota::per_second(10).burst(1_000), 30);
    wait_until("it has refilled", || used_after_flush(&process) == 0);
    let began = Instant::now();
    process.spend("acme", 1_000);
    permit.settle(20);
    let used = u128::from(used_after_flush(&process));
    assert!(used + began.elapsed().as_millis() / 100 >= 1_000, "{used}");
}
