//! The sync of overrides and statistics, while Redis is far away, slow or frozen.

use std::thread;
use std::time::{Duration, Instant};

use ratelimit_runtime::control::{Control, Counts, Override, Subject};
use ratelimit_runtime::{Algorithm, DecidedBy, ErrorKind, Limiter, Quota, RateLimitError, Reason};
use test_servers::{Proxy, Server, wait_until};

use crate::caller::*;

const HOUR: Duration = Duration::from_secs(3_600);
/// Long enough for the delays of a busy machine to be a small part of it.
const TIMEOUT: Duration = Duration::from_secs(3);

fn operator(server: &Server) -> Control {
    Control::new().with_runtime(&runtime(patient(server.url())))
}

fn at_a_distance(server: &Server, round_trip: Duration) -> Proxy {
    let proxy = Proxy::start(server);
    proxy.set_round_trip(round_trip);
    proxy
}

fn bucket() -> Quota {
    Quota::per_hour(5).algorithm(Algorithm::TokenBucket)
}

#[test]
fn a_blocked_subject_is_not_admitted_while_the_first_sync_is_late() {
    let server = Server::start();
    let block = Override::block(Subject::of("eve"));
    operator(&server).set_blocking(block, HOUR).unwrap();
    let proxy = at_a_distance(&server, TIMEOUT * 2 / 5);
    let limiter = limiter(patient(proxy.url()).timeout(TIMEOUT), 1_000);
    let is_block = |error: &RateLimitError| error.reason() == Some(Reason::Block);
    let errors = at_a_steady_rate(
        |_| limiter.acquire_blocking("eve").unwrap_err(),
        |errors| errors.iter().any(is_block),
    );
    assert!(errors.iter().all(is_block), "{errors:?}");
}

#[test]
fn a_first_call_that_has_time_for_its_own_round_trip_needs_none_for_the_sync() {
    let server = Server::start();
    // Two round trips connect, and a fourth would be too late.
    let proxy = at_a_distance(&server, 4 * TIMEOUT * 26 / 100);
    let limiter = limiter(patient(proxy.url()).timeout(4 * TIMEOUT), 5);
    assert_eq!(take_shared(&limiter, "ann"), 4);
}

#[test]
fn after_a_ping_the_first_call_obeys_its_override_in_one_round_trip() {
    let server = Server::start();
    let (control, near) = (operator(&server), limiter(patient(server.url()), 5));
    take_shared(&near, "ann");
    wait_until("the limit is known", || {
        let raise = Override::limit("api", 20);
        control.set_blocking(raise, HOUR).is_ok()
    });
    let proxy = at_a_distance(&server, TIMEOUT * 3 / 5);
    thread::scope(|scope| {
        for (key, quota) in [("bob", Quota::per_hour(5)), ("cy", bucket())] {
            let far = runtime(patient(proxy.url()).timeout(TIMEOUT));
            scope.spawn(move || {
                wait_until("Redis answers", || far.ping_blocking().is_ok());
                let limiter = Limiter::new("api", quota).with_runtime(&far);
                assert_eq!(take_shared(&limiter, key), 19);
            });
        }
    });
}

#[test]
fn every_kind_of_first_call_to_a_frozen_server_ends_within_one_deadline() {
    let server = Server::start();
    server.freeze();
    let calls: [fn(&Limiter); 3] = [
        |limiter| take_in_outage(limiter, "ann"),
        |limiter| {
            let permit = limiter.claim("ann").wait(HOUR).acquire_blocking();
            assert_eq!(permit.unwrap().decided_by(), DecidedBy::Outage);
        },
        |limiter| assert_eq!(refusal(limiter.peek_blocking("a")), ErrorKind::Unavailable),
    ];
    thread::scope(|scope| {
        for call in calls {
            for quota in [Quota::per_hour(5), bucket()] {
                let limiter = limiter(patient(server.url()).timeout(TIMEOUT), 5).with_quota(quota);
                scope.spawn(move || {
                    let began = Instant::now();
                    call(&limiter);
                    assert!(began.elapsed() < 2 * TIMEOUT);
                });
            }
        }
    });
}

#[test]
fn statistics_count_each_call_once_though_replies_are_late_or_lost() {
    let server = Server::start();
    let (proxy, control) = (Proxy::start(&server), operator(&server));
    let runtime = runtime(hasty(proxy.url()));
    let limiter = Limiter::new("api", Quota::unlimited()).with_runtime(&runtime);
    let mut calls = 0;
    let mut call_until = |replies| {
        let enough = proxy.replies_relayed() + replies;
        wait_until("more syncs have been answered", || {
            limiter.acquire_blocking("ann").unwrap();
            calls += 1;
            proxy.replies_relayed() >= enough
        });
    };
    // The first two replies are to connect.
    for (percent, replies) in [(60, 4), (90, 2), (112, 3), (0, 1)] {
        proxy.set_round_trip(DEADLINE * percent / 100);
        call_until(replies);
    }
    proxy.lose_next_reply();
    call_until(3);

    let counted = || {
        let limits = control.fleet_blocking(HOUR).unwrap().limits;
        let counts: Counts = limits.into_iter().flat_map(|limit| limit.history).sum();
        counts.admitted()
    };
    wait_until("every call has been reported", || {
        let _ = runtime.flush_blocking();
        counted() >= calls
    });
    assert_eq!(counted(), calls);
}
