//! A call is charged at most once, whatever becomes of the connection.

use std::thread;
use std::time::Instant;

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::{DecidedBy, Limiter, OnOutage, Quota, acquire_all_blocking};
use test_servers::{Proxy, Server, wait_until};

use crate::caller::*;

#[test]
fn a_call_after_script_flush_is_charged_once() {
    let server = Server::start();
    let limiter = limiter(patient(server.url()), 10);
    for left in (5..10).rev() {
        assert_eq!(take_shared(&limiter, "ann"), left);
        server.run(&["SCRIPT", "FLUSH"]);
    }
}

#[test]
fn concurrent_calls_after_script_flush_are_each_charged_once() {
    let server = Server::start();
    let limiter = limiter(patient(server.url()), 10);
    for left in (7..10).rev() {
        let calls = (0..1_000).map(|key| limiter.acquire(key));
        for permit in block_on(join_all(calls)).into_iter().map(Result::unwrap) {
            assert_eq!(
                (permit.decided_by(), permit.remaining()),
                (DecidedBy::Redis, left)
            );
        }
        server.run(&["SCRIPT", "FLUSH"]);
    }
}

#[test]
fn a_call_after_a_restart_is_decided_by_redis() {
    let mut server = Server::start();
    let limiter = limiter(patient(server.url()).restore(false), 10);
    for _ in 0..4 {
        assert_eq!(take_shared(&limiter, "ann"), 9);
        server.restart();
        thread::sleep(A_WHILE);
    }
}

#[test]
fn a_call_after_the_server_closed_an_idle_connection_is_decided_by_redis() {
    let server = Server::start();
    let limiter = limiter(patient(server.url()), 10);
    for left in (6..10).rev() {
        assert_eq!(take_shared(&limiter, "ann"), left);
        let closed: usize = server.query(&["CLIENT", "KILL", "TYPE", "normal"]);
        assert!(closed > 0);
        thread::sleep(A_WHILE);
    }
}

#[test]
fn a_call_whose_reply_was_lost_is_charged_once() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let limiter = limiter(without_sync(proxy.url()), 10);
    assert_eq!(take_shared(&limiter, "ann"), 9);

    proxy.lose_next_reply();
    take_in_outage(&limiter, "ann");
    assert_eq!(left_once_reachable(&limiter, "ann"), 8);
}

#[test]
fn a_refund_whose_reply_was_lost_is_given_once() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let limiter = limiter(without_sync(proxy.url()), 10);
    take_shared(&limiter, "ann");
    let permit = limiter.acquire_blocking("ann").unwrap();

    proxy.lose_next_reply();
    permit.refund();
    assert_eq!(left_once_reachable(&limiter, "ann"), 9);
}

#[test]
fn a_late_reply_is_not_taken_for_the_next_call() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let limiter = limiter(hasty(proxy.url()), 10);
    left_once_reachable(&limiter, "ann");

    proxy.delay_replies(DEADLINE * 3 / 2);
    let late = limiter.claim("ann").cost(7).acquire_blocking().unwrap();
    assert_eq!(late.decided_by(), DecidedBy::Outage);
    proxy.heal();
    assert_eq!(left_once_reachable(&limiter, "bob"), 10);
    assert_eq!(left_once_reachable(&limiter, "ann"), 3);
}

#[test]
fn a_connection_that_went_silent_is_replaced() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let limiter = limiter(hasty(proxy.url()), 10);
    left_once_reachable(&limiter, "ann");

    proxy.strand_connections();
    take_in_outage(&limiter, "ann");
    assert_eq!(left_once_reachable(&limiter, "ann"), 10);
}

#[test]
fn three_stacked_limits_share_one_deadline() {
    let deadline = 2 * DEADLINE;
    let server = Server::start();
    let runtime = runtime(patient(server.url()).timeout(deadline));
    wait_until("Redis answers", || runtime.ping_blocking().is_ok());
    let stack = ["user", "team", "company"].map(|name| {
        let limiter = Limiter::new(name, Quota::per_hour(10));
        limiter.with_runtime(&runtime).claim(name)
    });

    server.freeze();
    let began = Instant::now();
    let permits = acquire_all_blocking(stack).unwrap();
    let waited = began.elapsed();
    assert!((deadline..2 * deadline).contains(&waited), "{waited:?}");
    let deciders: Vec<_> = permits.iter().map(|permit| permit.decided_by()).collect();
    assert_eq!(deciders, [DecidedBy::Outage; 3]);
}

#[test]
fn calls_given_up_on_are_not_sent_later() {
    let server = Server::start();
    let limiter = limiter(hasty(server.url()).on_outage(OnOutage::Local), 10);

    // The handshake hangs, so no call has left the process by its deadline.
    server.freeze();
    let calls = (0..500).map(|key| limiter.acquire(key));
    for permit in block_on(join_all(calls)) {
        assert_eq!(permit.unwrap().decided_by(), DecidedBy::Outage);
    }
    server.thaw();
    left_once_reachable(&limiter, "ann");
    assert_eq!(server.budgets(), [""; 0]);
}

#[test]
fn calls_queued_behind_a_hung_batch_are_not_sent_later() {
    let server = Server::start();
    let limiter = limiter(hasty(server.url()), 10);
    // The shortest of these round trips sizes the window.
    (0..50).for_each(|_| _ = left_once_reachable(&limiter, "ann"));

    server.freeze();
    let calls = (0..5_000).map(|key| limiter.acquire(key));
    for permit in block_on(join_all(calls)) {
        assert_eq!(permit.unwrap().decided_by(), DecidedBy::Outage);
    }
    server.thaw();
    left_once_reachable(&limiter, "ann");
    // On loopback the window is two batches of 128, or a few more where a busy machine has made
    // the round trip seem long.
    let charged = server.budgets().len();
    assert!(charged <= 1_024, "{charged} calls were charged");
}

#[test]
fn dropped_futures_cost_nothing_and_free_their_place_in_the_queue() {
    const PLACES: usize = 50;
    let server = Server::start();
    let limiter = limiter(patient(server.url()).queue_capacity(PLACES), 1_000);

    server.freeze();
    for _ in 0..PLACES {
        assert!(limiter.acquire("ann").now_or_never().is_none());
    }
    server.thaw();
    assert_eq!(left_once_reachable(&limiter, "ann"), 1_000);

    let calls = (0..PLACES).map(|_| limiter.acquire("ann"));
    assert!(block_on(join_all(calls)).iter().all(Result::is_ok));
}

#[test]
fn a_dropped_runtime_closes_its_connection() {
    let server = Server::start();
    let clients = || server.info("connected_clients").unwrap();
    let limiter = limiter(patient(server.url()), 10);
    take_shared(&limiter, "ann");
    wait_until("the test and the limiter are connected", || {
        clients() == "2"
    });

    drop(limiter);
    wait_until("only the test is connected", || clients() == "1");
}
