//! Refunds and debts are sent in the background, and `flush` waits for them.

use std::process;
use std::time::Duration;

use futures::FutureExt;
use ratelimit_runtime::{ErrorKind, Limiter, Quota, Runtime, configure, flush_blocking};
use test_servers::{Proxy, Server, wait_until};

use crate::children::{role, spawn};
use crate::stores::{Backend, patient, process_on, remaining};

const TOKENS: Limiter = Limiter::new("tokens", Quota::per_day(10_000));
const CALLS: u64 = 500;

#[test]
fn a_process_that_flushes_and_exits_loses_no_debt() {
    if let Some(url) = role() {
        configure(patient(&url)).unwrap();
        let permits: Vec<_> = (0..CALLS)
            .flat_map(|_| TOKENS.acquire_blocking("a"))
            .collect();
        permits.into_iter().for_each(|permit| permit.settle(3));
        flush_blocking().unwrap();
        process::exit(0);
    }
    let server = Backend::start();
    assert!(spawn(&server.url(), &[]).wait().unwrap().success());
    let observer = TOKENS.with_runtime(&process_on(&server));
    assert_eq!(remaining(&observer, "a"), 10_000 - 3 * CALLS);
}

#[tokio::test]
async fn it_waits_for_the_calls_of_tasks_and_of_threads() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let runtime = Runtime::new(patient(&proxy.url())).unwrap();
    let limiter = TOKENS.with_runtime(&runtime);
    let mut permits = Vec::new();
    for _ in 0..CALLS {
        permits.push(limiter.acquire("a").await.unwrap());
        permits.push(limiter.acquire_blocking("a").unwrap());
    }
    proxy.delay_replies(Duration::from_millis(20));
    permits.into_iter().for_each(|permit| permit.refund());
    runtime.flush().await.unwrap();
    let observer = TOKENS.with_runtime(&process_on(&server));
    assert_eq!(remaining(&observer, "a"), 10_000);
}

#[test]
fn it_fails_when_redis_is_gone_unless_nothing_was_ever_sent() {
    let mut server = Server::start();
    let [used, unused] = [(); 2].map(|()| process_on(&server));
    let permit = TOKENS.with_runtime(&used).acquire_blocking("a").unwrap();
    server.kill();
    permit.refund();
    assert_eq!(
        used.flush_blocking().unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    unused.flush_blocking().unwrap();
}

#[test]
fn it_reports_a_loss_once_though_redis_is_back() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let runtime = Runtime::new(patient(&proxy.url()).control(false)).unwrap();
    let limiter = TOKENS.with_runtime(&runtime);
    let permit = limiter.acquire_blocking("a").unwrap();
    proxy.lose_next_reply();
    permit.settle(2);
    wait_until("it has reconnected", || {
        runtime.ping_blocking().is_ok() && proxy.connections_accepted() > 1
    });
    runtime.flush_blocking().unwrap_err();
    runtime.flush_blocking().unwrap();
    assert_eq!(remaining(&limiter, "a"), 9_998);
}

#[test]
fn it_waits_for_the_refund_of_a_call_that_was_cancelled_in_flight() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let runtime = Runtime::new(patient(&proxy.url())).unwrap();
    let observer = TOKENS.with_runtime(&process_on(&server));
    runtime.ping_blocking().unwrap();

    proxy.set_round_trip(Duration::from_secs(1));
    let mut call = Box::pin(TOKENS.with_runtime(&runtime).acquire("a"));
    assert!((&mut call).now_or_never().is_none());
    wait_until("Redis has charged it", || {
        remaining(&observer, "a") < 10_000
    });
    drop(call);
    runtime.flush_blocking().unwrap();
    assert_eq!(remaining(&observer, "a"), 10_000);
}
