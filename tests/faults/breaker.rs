//! Noticing that Redis has gone, and that it is back.

use std::time::{Duration, Instant};

use futures::FutureExt;
use ratelimit_runtime::{DecidedBy, ErrorKind};
use test_servers::{Proxy, Server, wait_until};

use crate::caller::*;
use crate::journal::Journal;

/// After so many connections, a pause that doubled without end would be far above two seconds.
const MANY_PROBES: usize = 11;

#[test]
fn after_a_few_failures_calls_stop_waiting_for_a_frozen_server() {
    let server = Server::start();
    let limiter = limiter(hasty(server.url()), 1_000);
    left_once_reachable(&limiter, "ann");

    server.freeze();
    for _ in 0..4 {
        take_in_outage(&limiter, "ann");
    }
    for _ in 0..100 {
        let answer = limiter.acquire("ann").now_or_never();
        let permit = answer.expect("the call does not wait").unwrap();
        assert_eq!(permit.decided_by(), DecidedBy::Outage);
    }

    server.thaw();
    assert_eq!(left_once_reachable(&limiter, "bob"), 1_000);
}

#[test]
fn shared_limiting_is_back_within_two_seconds_with_no_call_to_prompt_it() {
    let mut server = Server::start();
    let proxy = Proxy::start(&server);
    let limiter = limiter(patient(proxy.url()), 100);
    take_shared(&limiter, "ann");

    let journal = Journal::open();
    server.kill();
    // The first call may leave before the process sees the connection close, and is then in doubt.
    take_in_outage(&limiter, "bob");
    for _ in 0..10 {
        take_in_outage(&limiter, "ann");
    }
    wait_until("the pause between probes is at its longest", || {
        proxy.connections_accepted() >= MANY_PROBES
    });

    server.restart();
    let restarted = Instant::now();
    wait_until("the log says that Redis is back", || {
        let lines = journal.about(&proxy.url());
        lines.iter().any(|line| line.contains("is back"))
    });
    assert!(restarted.elapsed() < Duration::from_secs(2));
    take_shared(&limiter, "ann");
    wait_until(
        "the first call is restored, and the ten are charged",
        || limiter.peek_blocking("ann").unwrap().remaining() == 88,
    );
}

#[test]
fn a_flood_of_calls_is_no_flood_of_connections_or_log_lines() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    proxy.partition();
    let limiter = limiter(patient(proxy.url()), 1_000_000);

    let (journal, began) = (Journal::open(), Instant::now());
    for _ in 0..2_000 {
        take_in_outage(&limiter, "ann");
    }
    wait_until("many probes have failed", || {
        take_in_outage(&limiter, "ann");
        proxy.connections_accepted() >= MANY_PROBES
    });
    let connections = proxy.connections_accepted() as u128;
    let allowed = 10 + began.elapsed().as_millis() / 100;
    assert!(connections <= allowed, "{connections} connections");
    journal.assert_one_outage(&proxy.url(), "redis is failing");
}

#[test]
fn each_change_of_state_is_logged_once_with_its_cause() {
    let mut server = Server::start();
    let limiter = limiter(patient(server.url()), 1_000);
    take_shared(&limiter, "ann");

    for _ in 0..2 {
        let journal = Journal::open();
        server.kill();
        // A call made now could still find the old connection, and fail with another cause.
        wait_until("the sync has found the server gone", || {
            !journal.about(&server.url()).is_empty()
        });
        for _ in 0..50 {
            take_in_outage(&limiter, "ann");
        }
        journal.assert_one_outage(&server.url(), "cannot connect");

        let journal = Journal::open();
        server.restart();
        left_once_reachable(&limiter, "ann");
        for _ in 0..50 {
            take_shared(&limiter, "ann");
        }
        // A probe that meets the server as it starts may report that it is loading.
        let mut lines = journal.up_to(&server.url(), "is back");
        lines.retain(|line| !line.contains("loading"));
        assert!(
            matches!(&lines[..], [line] if line.contains("is back")),
            "{lines:#?}"
        );
    }
}

#[test]
fn a_single_call_that_redis_did_not_decide_is_logged() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let limiter = limiter(without_sync(proxy.url()), 10);
    take_shared(&limiter, "ann");

    let journal = Journal::open();
    proxy.lose_next_reply();
    take_in_outage(&limiter, "ann");
    wait_until("there is a warning", || {
        let lines = journal.about(&proxy.url());
        lines.iter().any(|line| line.starts_with("warn"))
    });
}

#[test]
fn ping_follows_the_server_and_leaves_no_key() {
    let mut server = Server::start();
    let runtime = runtime(patient(server.url()));
    runtime.ping_blocking().unwrap();
    assert_eq!(server.budgets(), [""; 0]);

    server.kill();
    assert_eq!(refusal(runtime.ping_blocking()), ErrorKind::Unavailable);
    assert_mentions(&complaint(patient(server.url())), "refused");

    server.restart();
    wait_until("the ping succeeds", || runtime.ping_blocking().is_ok());
}
