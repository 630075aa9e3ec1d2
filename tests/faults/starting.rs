//! The first calls of a process that has just started, has been idle or has been frozen.

use std::thread;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::control::{Control, Override, Subject};
use ratelimit_runtime::{
    Algorithm, ConcurrencyLimiter, Config, DecidedBy, ErrorKind, Limiter, OnOutage, Quota, Reason,
};
use rustix::process::Signal;
use test_servers::{Cluster, Proxy, Server, wait_until};

use crate::again::{Again, pause, url_of_child};
use crate::caller::*;

const HOUR: Duration = Duration::from_secs(3_600);
/// Four times the default, as is every span here, so that a busy machine's delays count for little.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than a connection may rest.
const A_LONG_REST: Duration = Duration::from_secs(11);

/// Under this policy, a mistaken outage admits what Redis would refuse.
fn settings(url: impl AsRef<str>) -> Config {
    let config = Config::new(url).timeout(TIMEOUT).on_outage(OnOutage::Allow);
    config.connect_timeout(6 * TIMEOUT)
}

/// The URL's database number makes connecting take a round trip more.
fn at_a_distance(server: &Server, round_trip: Duration) -> (Proxy, String) {
    let proxy = Proxy::start(server);
    proxy.set_round_trip(round_trip);
    let url = proxy.url() + "/1";
    (proxy, url)
}

fn block(url: &str, subject: &str) {
    let operator = Control::new().with_runtime(&runtime(patient(url)));
    (operator.set_blocking(Override::block(Subject::of(subject)), HOUR)).unwrap();
}

#[test]
fn redis_decides_every_kind_of_first_call_at_any_round_trip_within_the_timeout() {
    let server = Server::start();
    let first_calls = |tenths: u32, kind: &str| {
        let (_proxy, url) = at_a_distance(&server, TIMEOUT * tenths / 10);
        let runtime = runtime(settings(url).prefix(format!("{kind}{tenths}")));
        let slots = ConcurrencyLimiter::new("api", 50).with_runtime(&runtime);
        let rate = Limiter::new("api", Quota::per_day(50)).with_runtime(&runtime);
        let rate = match kind {
            "bucket" => rate.with_quota(Quota::per_day(50).algorithm(Algorithm::TokenBucket)),
            "lockout" => rate.lockout(&[HOUR]),
            _ => rate,
        };
        let call = async || match kind {
            "slots" => slots.acquire("ann").await.map(|slot| slot.decided_by()),
            _ => rate.acquire("ann").await.map(|permit| permit.decided_by()),
        };
        for decided_by in block_on(join_all((0..50).map(|_| call()))) {
            assert_eq!(decided_by.unwrap(), DecidedBy::Redis, "{kind}, {tenths}");
        }
    };
    thread::scope(|scope| {
        for tenths in [2, 4, 8] {
            for kind in ["plain", "bucket", "slots", "lockout"] {
                scope.spawn(move || first_calls(tenths, kind));
            }
        }
    });
}

#[test]
fn a_distant_process_starts_out_refusing_a_spent_budget_and_a_blocked_subject() {
    let server = Server::start();
    let near = server.url() + "/1";
    take_shared(&limiter(patient(&near), 1), "ann");
    block(&near, "eve");
    let (_proxy, url) = at_a_distance(&server, TIMEOUT / 2);
    thread::scope(|scope| {
        for (key, reason) in [("ann", Reason::Usage), ("eve", Reason::Block)] {
            let limiter = limiter(settings(&url), 1);
            scope.spawn(move || {
                for result in block_on(join_all((0..50).map(|_| limiter.acquire(key)))) {
                    assert_eq!(result.unwrap_err().reason(), Some(reason));
                }
            });
        }
        runtime(settings(&url)).ping_blocking().unwrap();
    });
}

#[test]
fn a_connection_that_takes_too_long_refuses_the_call_and_names_the_setting() {
    let server = Server::start();
    let (_proxy, url) = at_a_distance(&server, TIMEOUT * 3 / 4);
    let limiter = limiter(settings(url).connect_timeout(TIMEOUT), 5);
    let error = limiter.acquire_blocking("ann").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overloaded);
    assert_mentions(&error.to_string(), "`connect_timeout`");
    assert_eq!(left_once_reachable(&limiter, "ann"), 5);
}

#[test]
fn a_silent_cluster_costs_one_timeout_however_long_connecting_may_take() {
    let cluster = Cluster::start();
    cluster.nodes().iter().for_each(Server::freeze);
    let began = Instant::now();
    take_in_outage(&limiter(settings(cluster.url()), 5), "ann");
    assert!(began.elapsed() < 2 * TIMEOUT);
}

#[test]
fn a_first_call_counts_once_though_its_override_is_news() {
    let server = Server::start();
    let near = runtime(patient(server.url() + "/1"));
    let quotas = [
        Algorithm::Counter,
        Algorithm::SlidingLog,
        Algorithm::TokenBucket,
    ]
    .map(|algorithm| Quota::per_day(5).algorithm(algorithm));
    let api = Limiter::new("api", quotas[0]).with_runtime(&near);
    let (_proxy, url) = at_a_distance(&server, TIMEOUT * 3 / 5);
    // Each knows the distance, and has yet to hear of the override.
    let far = quotas.map(|quota| (quota, runtime(settings(&url))));
    block_on(join_all(far.iter().map(|(_, runtime)| runtime.ping())));
    take_shared(&api, "bob");
    wait_until("the limit is known", || {
        let raise = Override::limit("api", 20);
        Control::new()
            .with_runtime(&near)
            .set_blocking(raise, HOUR)
            .is_ok()
    });
    thread::scope(|scope| {
        for (quota, runtime) in &far {
            scope.spawn(|| {
                assert_eq!(
                    take_shared(&api.with_quota(*quota).with_runtime(runtime), "ann"),
                    19
                );
                runtime.flush_blocking().unwrap();
                assert_eq!(left_once_reachable(&api.with_quota(*quota), "ann"), 19);
            });
        }
    });
}

#[test]
fn a_ping_fails_if_the_overrides_cannot_be_loaded() {
    let server = Server::start();
    let rules = ["resetkeys", "~ratelimit:v1:*", "~ratelimit:probe:*"];
    server.run(&[&["ACL", "SETUSER", "default"], &rules[..]].concat());
    runtime(patient(server.url()).control(false))
        .ping_blocking()
        .unwrap();
    assert_mentions(&complaint(patient(server.url())), "permission");
}

#[test]
fn a_connection_that_was_dropped_unseen_while_idle_costs_no_call() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let limiter = limiter(settings(proxy.url()).control(false), 5);
    assert_eq!(take_shared(&limiter, "ann"), 4);
    proxy.strand_connections();
    thread::sleep(A_LONG_REST);
    assert_eq!(take_shared(&limiter, "ann"), 3);
}

#[test]
fn after_a_freeze_redis_decides_the_first_call_under_the_latest_overrides() {
    if let Some(url) = url_of_child() {
        let limiter = limiter(settings(url), 100);
        let permit = limiter.acquire_blocking("bob").unwrap();
        pause();
        permit.refund();
        pause();
        let (eve, ann) = block_on(futures::future::join(
            limiter.acquire("eve"),
            limiter.acquire("ann"),
        ));
        assert_eq!(eve.unwrap_err().reason(), Some(Reason::Block));
        assert_eq!(ann.unwrap().decided_by(), DecidedBy::Redis);
        return;
    }
    let server = Server::start();
    let frozen = [false, true].map(|is_refund_lost| {
        let proxy = Proxy::start(&server);
        let mut child = Again::with(&proxy.url());
        child.await_pause();
        if is_refund_lost {
            proxy.strand_connections();
        }
        child.resume();
        child.await_pause();
        thread::sleep(TIMEOUT / 10);
        child.signal(Signal::STOP);
        proxy.strand_connections();
        (proxy, child)
    });
    thread::sleep(A_LONG_REST);
    block(&server.url(), "eve");
    for (_proxy, mut child) in frozen {
        child.resume();
        child.signal(Signal::CONT);
        child.assert_passes();
    }
}

#[test]
fn a_round_trip_that_grows_sheds_no_light_load() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let limiter = limiter(settings(proxy.url()), 5);
    take_shared(&limiter, "ann");
    thread::scope(|scope| {
        for key in 0..300 {
            if key == 50 {
                proxy.set_round_trip(TIMEOUT * 56 / 100);
            }
            let limiter = &limiter;
            scope.spawn(move || take_shared(limiter, &key.to_string()));
            thread::sleep(TIMEOUT / 100);
        }
    });
}
