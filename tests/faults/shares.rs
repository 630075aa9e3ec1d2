//! The default outage policy, while a real Redis comes and goes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::{ConcurrencyLimiter, DecidedBy, ErrorKind, Limiter, Quota};
use test_servers::{Proxy, Server, wait_until};

use crate::caller::{hasty, patient, refusal};
use crate::fleet::{Process, TOKENS, durable_server, fleet, fleet_with, kill, restart, sync, used};

const LOGIN: Limiter =
    Limiter::new("login", Quota::per_hour(5)).lockout(&[Duration::from_secs(7_200)]);

/// Four processes, of which the first `seen_by` know that 100 are left.
fn with_a_hundred_left(server: &Server, seen_by: usize) -> [Process; 4] {
    let fleet = fleet(&server.url(), &TOKENS);
    fleet[0].spend("acme", 900);
    fleet[..seen_by].iter().for_each(|one| one.spend("acme", 0));
    fleet
}

#[test]
fn the_processes_share_what_is_left_and_redis_shows_it_afterwards() {
    for seen_by in [4, 1] {
        let mut server = durable_server();
        let fleet = with_a_hundred_left(&server, seen_by);
        kill(&mut server, &fleet);
        assert_eq!(
            fleet.each_ref().map(|one| one.admitted("acme", 1_000)),
            [25; 4]
        );

        server.restart();
        wait_until("it has been charged, with no call or flush", || {
            used(&server.url(), "acme") == Some(1_000)
        });
        restart(&mut server, &fleet);
        assert_eq!(fleet.each_ref().map(|one| one.admitted("acme", 1)), [0; 4]);
        assert_eq!(used(&server.url(), "acme"), Some(1_000));
    }
}

#[test]
fn a_process_that_is_back_first_cannot_spend_what_the_others_have_yet_to_charge() {
    let mut server = durable_server();
    let proxy = Proxy::start(&server);
    let url = |index| {
        if index == 0 {
            server.url()
        } else {
            proxy.url()
        }
    };
    let fleet: [_; 4] = fleet_with(|index| hasty(url(index)), &TOKENS);
    fleet[0].spend("acme", 900);
    fleet.iter().for_each(|one| one.spend("acme", 0));
    kill(&mut server, &fleet);
    assert_eq!(
        fleet[1..]
            .iter()
            .map(|one| one.admitted("acme", 100))
            .sum::<u64>(),
        75
    );

    proxy.partition();
    restart(&mut server, &fleet[..1]);
    assert_eq!(fleet[0].admitted("acme", 100), 25);
    assert_eq!(
        refusal(fleet[0].limiter.acquire_blocking("acme")),
        ErrorKind::Overloaded
    );
    proxy.heal();
    wait_until("all have charged", || {
        used(&server.url(), "acme") == Some(1_000)
    });
    wait_until("it is told the true wait", || {
        refusal(fleet[0].limiter.acquire_blocking("acme")) == ErrorKind::Exceeded
    });
}

#[test]
fn calls_across_the_recovery_get_no_more_than_was_left() {
    let mut server = durable_server();
    let fleet = with_a_hundred_left(&server, 4);
    kill(&mut server, &fleet);
    let (admitted, url) = (AtomicU64::new(0), server.url());
    thread::scope(|scope| {
        for process in &fleet {
            scope.spawn(|| {
                wait_until("the budget is spent", || {
                    admitted.fetch_add(process.admitted("acme", 5), Ordering::Relaxed);
                    let status = process.limiter.peek_blocking("acme");
                    status.is_ok_and(|status| status.remaining() == 0)
                });
            });
        }
        wait_until("half is spent", || admitted.load(Ordering::Relaxed) >= 50);
        server.restart();
    });
    restart(&mut server, &fleet);
    assert_eq!(
        (admitted.into_inner(), used(&url, "acme")),
        (100, Some(1_000))
    );
}

#[test]
fn once_all_have_charged_one_process_may_take_all_that_is_left() {
    let mut server = durable_server();
    let fleet = with_a_hundred_left(&server, 4);
    kill(&mut server, &fleet);
    assert_eq!(fleet[1].admitted("acme", 10), 10);
    restart(&mut server, &fleet);
    sync(&fleet);
    assert_eq!(fleet[0].admitted("acme", 100), 90);
}

#[test]
fn flapping_admits_one_part_and_charges_it_once() {
    let mut server = durable_server();
    let proxy = Proxy::start(&server);
    let url = |index| {
        if index == 0 {
            server.url()
        } else {
            proxy.url()
        }
    };
    let fleet: [_; 4] = fleet_with(|index| hasty(url(index)), &TOKENS);
    fleet[0].spend("acme", 0);
    proxy.partition();
    for (calls, admitted, total) in [(200, 200, 200), (300, 50, 250), (300, 0, 250)] {
        kill(&mut server, &fleet[..1]);
        assert_eq!(fleet[0].admitted("acme", calls), admitted);
        restart(&mut server, &fleet[..1]);
        assert_eq!(used(&server.url(), "acme"), Some(total));
    }
}

#[test]
fn a_process_that_has_exited_or_calls_another_limit_gets_no_part() {
    let mut server = durable_server();
    let [one, two, gone] = fleet(&server.url(), &TOKENS);
    let other = Process::start(patient(server.url()), &LOGIN);
    other.spend("ann", 1);
    drop(gone);
    sync([&one, &two, &other]);
    one.spend("acme", 900);
    let fleet = [one, two];
    kill(&mut server, &fleet);
    assert_eq!(fleet[0].admitted("acme", 100), 50);
}

#[test]
fn a_stall_admits_nothing_on_a_budget_that_was_left_empty() {
    let server = Server::start();
    let [process] = fleet_with(|_| hasty(server.url()), &TOKENS);
    process.spend("granted", 1_000);
    process
        .limiter
        .acquire_blocking("owed")
        .unwrap()
        .settle(1_000);
    process.limiter.cap_remaining_blocking("capped", 0).unwrap();
    process.runtime.flush_blocking().unwrap();

    server.freeze();
    let calls = ["granted", "owed", "capped"].map(|subject| process.limiter.acquire(subject));
    for result in block_on(join_all(calls)) {
        assert_eq!(refusal(result), ErrorKind::Exceeded);
    }
}

#[test]
fn a_call_that_is_admitted_in_a_stall_is_charged_once() {
    let server = Server::start();
    let [process] = fleet_with(|_| hasty(server.url()), &TOKENS);
    process.spend("acme", 1);
    server.freeze();
    let permit = process.limiter.claim("acme").cost(7).acquire_blocking();
    assert_eq!(permit.unwrap().decided_by(), DecidedBy::Outage);
    server.thaw();
    wait_until("it can flush", || {
        process.runtime.ping_blocking().is_ok() && process.runtime.flush_blocking().is_ok()
    });
    assert_eq!(used(&server.url(), "acme"), Some(8));
}

#[test]
fn a_process_that_starts_in_the_outage_gets_a_tenth_and_cannot_flush() {
    let mut server = Server::start();
    server.kill();
    let processes = [(8, 12), (1, 100)].map(|(instances, tenth)| {
        let process = Process::start(patient(server.url()).instances(instances), &TOKENS);
        assert_eq!(process.admitted("acme", 1_000), tenth);
        assert_eq!(
            refusal(process.runtime.flush_blocking()),
            ErrorKind::Unavailable
        );
        process
    });
    restart(&mut server, &processes);
    assert_eq!(used(&server.url(), "acme"), Some(112));
}

#[test]
fn short_processes_get_nothing_of_two_a_day_while_redis_is_down() {
    let mut server = Server::start();
    server.kill();
    let twice = Limiter::new("report", Quota::per_day(2));
    let run = |_| Process::start(patient(server.url()), &twice).admitted("acme", 1);
    assert_eq!((0..5).map(run).sum::<u64>(), 0);
}

#[test]
fn a_call_whose_reply_is_lost_is_not_charged_again_and_fails_a_flush() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let process = Process::start(patient(proxy.url()).control(false), &TOKENS);
    process.spend("acme", 1);
    proxy.lose_next_reply();
    let permit = process.limiter.acquire_blocking("acme").unwrap();
    assert_eq!(permit.decided_by(), DecidedBy::Outage);
    wait_until("Redis is back", || process.runtime.ping_blocking().is_ok());
    process.runtime.flush_blocking().unwrap_err();
    process.runtime.flush_blocking().unwrap();
    assert_eq!(used(&server.url(), "acme"), Some(2));
}

#[test]
fn the_first_process_that_is_back_does_not_take_itself_for_the_whole_fleet() {
    let mut server = Server::start();
    let proxy = Proxy::start(&server);
    let urls = [server.url(), proxy.url()];
    let fleet: [_; 2] = fleet_with(|index| hasty(&urls[index]), &TOKENS);
    proxy.partition();
    kill(&mut server, &fleet[..1]);
    restart(&mut server, &fleet[..1]);
    sync(&fleet[..1]);
    fleet[0].limiter.peek_blocking("acme").unwrap();
    kill(&mut server, &fleet[..1]);
    assert_eq!(fleet[0].admitted("acme", 1_000), 500);
}

#[test]
fn slots_that_one_process_holds_are_not_handed_out_again() {
    let mut server = Server::start();
    let fleet: [_; 4] = fleet(&server.url(), &TOKENS);
    let slots =
        |index: usize| ConcurrencyLimiter::new("streams", 3).with_runtime(&fleet[index].runtime);
    let take = |index| Vec::from_iter((0..5).flat_map(|_| slots(index).acquire_blocking("acme")));
    let mut held = [0, 1, 2, 3].map(take);
    sync(&fleet);
    kill(&mut server, &fleet);
    assert_eq!(held.each_ref().map(Vec::len), [3, 0, 0, 0]);
    held[0].pop();
    assert_eq!(
        [0, 1, 2, 3].map(take).map(|taken| taken.len()),
        [1, 0, 0, 0]
    );
}
