//! `OnOutage::Share` while a real Redis comes and goes.

use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::{
    Algorithm, Config, DecidedBy, ErrorKind, Limiter, OnOutage, Quota, Runtime,
};
use test_servers::{Proxy, Server, wait_until};

use crate::caller::patient;

const TOKENS: Limiter = Limiter::new("tokens", Quota::per_day(1_000)).on_outage(OnOutage::Share);

fn process(config: Config) -> (Runtime, Limiter) {
    let runtime = Runtime::new(config).unwrap();
    let limiter = TOKENS.with_runtime(&runtime);
    (runtime, limiter)
}

/// A server that keeps its data when it is killed.
fn durable_server() -> Server {
    Server::with_args(&["--appendonly", "yes", "--appendfsync", "always"])
}

/// Afterwards no call is sent, so none is in doubt.
fn notice_outage(limiter: &Limiter) {
    (0..5).for_each(|_| drop(limiter.peek_blocking("acme").unwrap_err()));
}

fn admitted(limiter: &Limiter, calls: usize) -> u64 {
    (0..calls)
        .flat_map(|_| limiter.acquire_blocking("acme"))
        .count() as u64
}

fn used(server: &Server, subject: impl std::fmt::Display) -> u64 {
    let (_, observer) = process(patient(server.url()).control(false));
    observer.peek_blocking(subject.to_string()).unwrap().used()
}

#[test]
fn three_processes_share_what_is_left_and_redis_shows_it_afterwards() {
    let mut server = durable_server();
    let fleet = [(); 3].map(|()| process(patient(server.url())));
    fleet[0].1.cap_remaining_blocking("acme", 30).unwrap();
    // In the second round, each hears that there are three.
    for (runtime, limiter) in fleet.iter().chain(&fleet) {
        assert_eq!(
            limiter
                .claim("acme")
                .cost(0)
                .acquire_blocking()
                .unwrap()
                .remaining(),
            30
        );
        runtime.flush_blocking().unwrap();
    }
    std::thread::sleep(Duration::from_millis(1_500));
    server.kill();
    for (_, limiter) in &fleet {
        notice_outage(limiter);
        assert_eq!(admitted(limiter, 100), 10);
    }
    server.restart();
    wait_until("Redis is back", || fleet[0].0.ping_blocking().is_ok());
    wait_until("it has been charged, with no call or flush", || {
        used(&server, "acme") == 1_000
    });
    for (runtime, limiter) in &fleet {
        runtime.flush_blocking().unwrap();
        assert_eq!(admitted(limiter, 1), 0);
    }
    assert_eq!(used(&server, "acme"), 1_000);
}

#[test]
fn a_process_that_starts_in_the_outage_divides_the_limit_and_cannot_flush() {
    let mut server = Server::start();
    server.kill();
    let (runtime, limiter) = process(patient(server.url()).instances(8));
    assert_eq!(admitted(&limiter, 200), 125);
    assert_eq!(
        runtime.flush_blocking().unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    server.restart();
    wait_until("it can flush", || runtime.flush_blocking().is_ok());
    assert_eq!(used(&server, "acme"), 125);
}

#[test]
fn flapping_charges_each_call_once() {
    let mut server = durable_server();
    let (runtime, limiter) = process(patient(server.url()).instances(4));
    for (share, total) in [(250, 250), (188, 438), (141, 579)] {
        server.kill();
        notice_outage(&limiter);
        assert_eq!(admitted(&limiter, 300), share);
        server.restart();
        wait_until("it can flush", || runtime.flush_blocking().is_ok());
        assert_eq!(used(&server, "acme"), total);
    }
}

#[test]
fn a_call_whose_reply_is_lost_is_not_charged_again_and_fails_a_flush() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let (runtime, limiter) = process(patient(proxy.url()).control(false));
    assert_eq!(admitted(&limiter, 1), 1);
    proxy.lose_next_reply();
    assert_eq!(
        limiter.acquire_blocking("acme").unwrap().decided_by(),
        DecidedBy::Outage
    );
    wait_until("Redis is back", || runtime.ping_blocking().is_ok());
    runtime.flush_blocking().unwrap_err();
    runtime.flush_blocking().unwrap();
    assert_eq!(used(&server, "acme"), 2);
}

#[test]
fn a_hundred_thousand_budgets_are_charged_while_redis_decides_live_calls() {
    let mut server = Server::start();
    server.kill();
    let (runtime, limiter) = process(patient(server.url()).max_local_keys(200_000));
    notice_outage(&limiter);
    assert_eq!(
        (0..100_000)
            .flat_map(|subject| limiter.acquire_blocking(subject))
            .count(),
        100_000
    );
    server.restart();
    wait_until("Redis is back", || runtime.ping_blocking().is_ok());
    for _ in 0..5 {
        assert_eq!(
            limiter.acquire_blocking("acme").unwrap().decided_by(),
            DecidedBy::Redis
        );
    }
    assert!(
        server.query::<u64>(&["DBSIZE"]) < 100_000,
        "the live calls waited for all the charges"
    );
    runtime.flush_blocking().unwrap();
    assert_eq!(server.budgets().len(), 100_001);
    assert_eq!([0, 99_999].map(|subject| used(&server, subject)), [1, 1]);
}

#[test]
fn the_first_process_that_is_back_does_not_take_itself_for_the_whole_fleet() {
    let mut server = Server::start();
    let proxy = Proxy::start(&server);
    let fleet = [server.url(), proxy.url()].map(|url| process(patient(url)));
    fleet
        .iter()
        .for_each(|(_, limiter)| drop(limiter.acquire_blocking("other").unwrap()));
    let two_syncs = || std::thread::sleep(Duration::from_millis(2_500));
    two_syncs();
    proxy.partition();
    server.kill();
    two_syncs();
    server.restart();
    let (runtime, limiter) = &fleet[0];
    wait_until("Redis is back", || runtime.ping_blocking().is_ok());
    two_syncs();
    server.kill();
    notice_outage(limiter);
    assert_eq!(admitted(limiter, 1_000), 500);
}

#[test]
fn calls_that_overtake_the_late_charge_cannot_spend_the_same_permits_again() {
    let bucket =
        Quota::new(1_000, Duration::from_secs(30 * 86_400)).algorithm(Algorithm::TokenBucket);
    let bucket = Limiter::new("tokens", bucket).on_outage(OnOutage::Share);
    // A bucket keeps back what has refilled since a refunded grant, and rounds its usage up.
    for (limiter, usage) in [
        (TOKENS, 1_000..=1_000),
        (TOKENS.lease(true), 1_000..=1_000),
        (bucket, 1_000..=1_001),
    ] {
        let mut server = Server::start();
        server.kill();
        let runtime = Runtime::new(patient(server.url()).instances(2)).unwrap();
        let limiter = limiter.with_runtime(&runtime);
        notice_outage(&limiter);
        // These are charged first, which takes a while.
        (0..10_000).for_each(|subject| drop(limiter.acquire_blocking(subject).unwrap()));
        assert_eq!(admitted(&limiter, 600), 500);

        server.restart();
        wait_until("Redis is back", || runtime.ping_blocking().is_ok());
        let first = limiter.claim("acme").cost(400).acquire_blocking().unwrap();
        assert_eq!(first.remaining(), 100);
        let too_many = limiter.claim("acme").cost(101).acquire_blocking();
        let too_many = too_many.unwrap_err();
        // The wait is known only once the charge has landed, and none of these frees a permit soon.
        match too_many.retry_after() {
            None => assert_eq!(too_many.kind(), ErrorKind::Overloaded),
            Some(wait) => assert!(wait > Duration::from_secs(60), "{wait:?}"),
        }
        let burst = (0..600).map(|_| limiter.acquire("acme"));
        let mut passed = block_on(join_all(burst)).iter().flatten().count() as u64;
        passed += admitted(&limiter, 200);
        assert!(passed <= 100, "{passed} passed");

        // What was refused has cost nothing.
        runtime.flush_blocking().unwrap();
        passed += admitted(&limiter, 200);
        assert_eq!(passed, 100);
        let used = limiter.peek_blocking("acme").unwrap().used();
        assert!(usage.contains(&used), "{used} used");
    }
}
