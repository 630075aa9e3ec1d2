//! Redis is far away, slow or flooded, or this process stands still. None of it is an outage.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;
use std::{io, thread};

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::{join, join_all};
use ratelimit_runtime::{DecidedBy, ErrorKind, Limiter, OnOutage, Permit, Quota, RateLimitError};
use rustix::process::Signal;
use test_servers::{Proxy, Server, wait_until};

use crate::again::{Again, url_of_child};
use crate::caller::*;
use crate::journal::Journal;

/// A round trip of three fifths of the timeout, as 300 ms is of the default.
const TIMEOUT: Duration = Duration::from_secs(2);
const FAR: Duration = Duration::from_millis(1_200);

fn at_a_distance(server: &Server, round_trip: Duration) -> Proxy {
    let proxy = Proxy::start(server);
    proxy.set_round_trip(round_trip);
    proxy
}

/// Whether Redis admitted the call. The only other outcome allowed is a refusal as overloaded.
#[track_caller]
fn is_admitted(result: Result<Permit, RateLimitError>) -> bool {
    match &result {
        Ok(permit) => assert_eq!(permit.decided_by(), DecidedBy::Redis),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Overloaded),
    }
    result.is_ok()
}

/// Calls at a steady rate until `count` calls are admitted, and says how many were not.
fn refused_while_admitting(limiter: &Limiter, count: usize) -> usize {
    let admitted = |outcomes: &[bool]| outcomes.iter().filter(|&&admitted| admitted).count();
    let outcomes = at_a_steady_rate(
        |key| is_admitted(limiter.acquire_blocking(key)),
        |outcomes| admitted(outcomes) >= count,
    );
    outcomes.len() - admitted(&outcomes)
}

#[test]
fn a_long_path_carries_thousands_of_calls_at_once() {
    let server = Server::start();
    let proxy = at_a_distance(&server, FAR);
    let limiter = limiter(patient(proxy.url()), 5);
    left_once_reachable(&limiter, "ann");

    // No reply comes to make room, so all of them have to be in flight together.
    proxy.delay_replies(Duration::from_secs(60));
    let mut calls: Vec<_> = (0..3_000)
        .map(|key| Box::pin(limiter.acquire(key)))
        .collect();
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    wait_until("Redis has every call", || server.budgets().len() == 3_000);
}

#[test]
fn a_round_trip_of_most_of_the_timeout_leaves_every_call_to_redis() {
    let server = Server::start();
    let proxy = at_a_distance(&server, FAR);
    let limiter = limiter(patient(proxy.url()).timeout(TIMEOUT), 5);
    left_once_reachable(&limiter, "ann");
    assert_eq!(refused_while_admitting(&limiter, 40), 0);
}

#[test]
fn connecting_to_a_distant_server_is_no_outage() {
    let server = Server::start();
    let proxy = at_a_distance(&server, FAR);
    let limiter = limiter(patient(proxy.url()).timeout(TIMEOUT), 5);
    refused_while_admitting(&limiter, 1);
    assert_eq!(proxy.connections_accepted(), 1);
}

#[test]
fn the_first_ping_waits_for_the_connection_to_a_distant_server() {
    let server = Server::start();
    let proxy = at_a_distance(&server, FAR);
    let runtime = runtime(patient(proxy.url()).timeout(TIMEOUT));
    runtime.ping_blocking().unwrap();
}

#[test]
fn a_busy_server_that_answers_is_no_outage() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let limiter = limiter(patient(proxy.url()).timeout(TIMEOUT), 5);
    left_once_reachable(&limiter, "ann");

    proxy.delay_replies(FAR);
    let before = proxy.replies_relayed();
    let outcomes = at_a_steady_rate(
        |key| is_admitted(limiter.acquire_blocking(key)),
        |_| proxy.replies_relayed() >= before + 4,
    );
    assert!(outcomes.contains(&true));
    assert_eq!(proxy.connections_accepted(), 1);
}

#[test]
fn a_flood_that_fills_the_queue_refuses_no_call_of_another_limit() {
    let server = Server::start();
    let runtime = runtime(patient(server.url()).queue_capacity(200));
    let [flooded, quiet] = ["flooded", "quiet"]
        .map(|name| Limiter::new(name, Quota::per_hour(5)).with_runtime(&runtime));
    runtime.ping_blocking().unwrap();

    let journal = Journal::open();
    server.freeze();
    let flood = join_all((0..10_000).map(|key| flooded.acquire(key)));
    let others = join_all((0..90).map(|key| quiet.acquire(key)));
    let mut calls = Box::pin(join(flood, others));
    // Polling starts the calls, and takes several turns when there are many.
    for _ in 0..100 {
        assert!((&mut calls).now_or_never().is_none());
    }
    journal.up_to(&server.url(), "overloaded");
    server.thaw();
    let (flood, others) = block_on(calls);
    assert!(others.into_iter().all(is_admitted));
    assert!(!flood.into_iter().all(is_admitted));
}

#[test]
fn a_flood_that_outlasts_its_deadline_holds_up_no_call_of_another_limit() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let runtime = runtime(patient(proxy.url()).timeout(TIMEOUT));
    let [flooded, quiet] = ["flooded", "quiet"]
        .map(|name| Limiter::new(name, Quota::per_hour(5)).with_runtime(&runtime));
    wait_until("Redis answers", || runtime.ping_blocking().is_ok());

    proxy.delay_replies(Duration::from_millis(100));
    let flood = join_all((0..40_000).map(|key| flooded.acquire(key)));
    let others = join_all((0..50).map(|key| quiet.acquire(key)));
    let (flood, others) = block_on(join(flood, others));
    assert!(others.into_iter().all(is_admitted));
    assert!(!flood.into_iter().all(is_admitted));
}

#[test]
fn debts_outlast_the_timeout_while_redis_answers() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let runtime = runtime(hasty(proxy.url()).queue_capacity(100));
    let limiter = Limiter::new("api", Quota::per_hour(100)).with_runtime(&runtime);
    let permit = |key| loop {
        match limiter.acquire_blocking(key) {
            Err(error) if error.kind() == ErrorKind::Overloaded => {}
            result => break result.unwrap(),
        }
    };
    let permits: Vec<_> = (0..3_000).map(permit).collect();

    proxy.delay_replies(Duration::from_millis(200));
    permits.into_iter().for_each(|permit| permit.settle(10));
    let before = proxy.replies_relayed();
    wait_until("replies have trickled for twice the timeout", || {
        proxy.replies_relayed() >= before + 10
    });
    proxy.heal();
    runtime.flush_blocking().unwrap();
    for key in (0..3_000).step_by(29) {
        assert_eq!(left_once_reachable(&limiter, &key.to_string()), 90);
    }
}

#[test]
fn a_call_stays_behind_the_debts_of_its_limit() {
    let server = Server::start();
    let proxy = at_a_distance(&server, Duration::from_millis(10));
    let limiter = limiter(patient(proxy.url()), 1_000_000);
    let permits = block_on(join_all((0..20_000).map(|_| limiter.acquire("ann"))));
    for permit in permits {
        permit.unwrap().settle(10);
    }
    assert_eq!(take_shared(&limiter, "ann"), 1_000_000 - 200_000 - 1);
}

#[test]
fn a_process_that_was_stopped_blames_nobody() {
    if let Some(url) = url_of_child() {
        let config = patient(url).timeout(TIMEOUT).on_outage(OnOutage::Allow);
        // So that the call in flight is waiting for its own reply, and not for the overrides.
        let limiter = limiter(config.control(false), 1_000_000_000);
        while is_admitted(limiter.acquire_blocking("ann")) {}
        take_shared(&limiter, "ann");
        return;
    }
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let child = Again::with(&proxy.url());
    wait_until("the child makes calls", || {
        server.budgets().iter().any(|key| key.contains("ann"))
    });

    // No reply awaits the child when it wakes, as if it had been stopped just before writing.
    proxy.hold_replies();
    wait_until("the child has a call in flight", || proxy.is_reply_due());
    // These two spans are the fault: a stop that outlasts the timeout, then a silence that does not.
    child.signal(Signal::STOP);
    thread::sleep(TIMEOUT * 3 / 2);
    child.signal(Signal::CONT);
    thread::sleep(TIMEOUT / 4);
    proxy.heal();
    child.assert_passes();
}

#[test]
fn a_subscriber_that_blocks_holds_up_no_call() {
    let Some(url) = url_of_child() else {
        let mut server = Server::start();
        server.kill();
        return drop(Again::with(&server.url()).assert_passes());
    };
    let writer = || {
        while (thread::current().name()).is_some_and(|name| name.starts_with("ratelimit-")) {
            thread::park();
        }
        io::sink()
    };
    tracing_subscriber::fmt().with_writer(writer).init();
    let limiter = limiter(patient(url), 100);
    (0..10).for_each(|_| take_in_outage(&limiter, "ann"));
}

#[test]
fn a_waker_that_panics_harms_no_other_call() {
    struct Broken;

    impl Wake for Broken {
        fn wake(self: Arc<Self>) {
            panic!("on purpose");
        }
    }

    let server = Server::start();
    let limiter = limiter(patient(server.url()), 10);
    take_shared(&limiter, "ann");

    server.freeze();
    let waker = Waker::from(Arc::new(Broken));
    let (mut call, mut other) = (
        Box::pin(limiter.acquire("bob")),
        Box::pin(limiter.acquire("ann")),
    );
    assert!(
        call.poll_unpin(&mut Context::from_waker(&waker))
            .is_pending()
    );
    assert!((&mut other).now_or_never().is_none());
    server.thaw();
    assert!(is_admitted(block_on(other)));
}
