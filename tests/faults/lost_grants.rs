//! Refunds of grants that Redis has lost, before, while and after the usage is put back.

use std::time::{Duration, SystemTime};

use ratelimit_runtime::{Algorithm, Permit, Quota};
use test_servers::{Server, wait_until};

use crate::fleet::{Process, TOKENS, fleet, observer, sync, used};
use crate::restoring::assert_restored;

const HOUR: Duration = Duration::from_secs(3_600);

fn take(process: &Process, cost: u64) -> Permit {
    let claim = process.limiter.claim("acme").cost(cost);
    claim.acquire_blocking().unwrap()
}

/// Has the process notice a loss, and put back what it knew.
fn notice(process: &Process) {
    process.spend("acme", 0);
    process.runtime.flush_blocking().unwrap();
}

#[test]
fn a_refund_of_a_grant_that_was_lost_leaves_what_is_truly_spent() {
    for (has_snapshot, waits) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut server = Server::start();
        let fleet: [_; 1] = fleet(&server.url(), &TOKENS);
        fleet[0].spend("acme", 400);
        server.run(&["SAVE"]);
        let lost = fleet[0]
            .limiter
            .claim("acme")
            .cost(400)
            .acquire_blocking()
            .unwrap();
        fleet[0].spend("acme", 200);
        match has_snapshot {
            true => server.restart_from_snapshot(),
            false => server.restart(),
        }
        match waits {
            true => assert_restored(&server.url(), &fleet, &["acme"], 1_000),
            false => wait_until("Redis is back", || fleet[0].runtime.ping_blocking().is_ok()),
        }
        lost.refund();
        fleet[0].runtime.flush_blocking().unwrap();
        assert_restored(&server.url(), &fleet, &["acme"], 600);
    }
}

#[test]
fn usage_that_the_application_restored_first_keeps_its_end_and_can_be_refunded() {
    let server = Server::start();
    let counter = TOKENS.with_quota(Quota::per_day(1_000));
    let fleet: [_; 1] = fleet(&server.url(), &counter);
    let records = observer(&server.url(), &counter);
    let subjects = ["restored", "capped"];
    let permits = subjects.map(|one| {
        let ends = SystemTime::now() + HOUR;
        records.restore_until_blocking(one, 20, ends).unwrap();
        let claim = fleet[0].limiter.claim(one).cost(10);
        claim.acquire_blocking().unwrap()
    });

    server.run(&["FLUSHALL"]);
    records.restore_blocking("restored", 30).unwrap();
    records.cap_remaining_blocking("capped", 970).unwrap();
    subjects.iter().for_each(|one| fleet[0].spend(one, 1));
    sync(&fleet);
    permits.into_iter().for_each(|permit| permit.refund());
    sync(&fleet);
    let left = subjects.map(|one| {
        let status = records.peek_blocking(one).unwrap();
        (status.used(), status.reset_after() <= HOUR)
    });
    // No refund of an earlier call leaves more than a cap.
    assert_eq!(left, [(21, true), (30, true)]);
}

#[test]
fn a_refund_between_two_processes_restoring_is_taken_off_once() {
    // The first puts back more than the refund, and then less.
    for seen_by_first in [15, 4] {
        let server = Server::start();
        let fleet: [_; 2] = fleet(&server.url(), &TOKENS);
        fleet[0].spend("acme", seen_by_first);
        fleet[1].spend("acme", 20 - seen_by_first);
        let claim = fleet[1].limiter.claim("acme").cost(10);
        let permit = claim.acquire_blocking().unwrap();

        server.run(&["FLUSHALL"]);
        fleet[0].spend("acme", 1);
        fleet[0].runtime.flush_blocking().unwrap();
        permit.refund();
        sync(&fleet);
        assert_eq!(used(&server.url(), "acme"), Some(21), "{seen_by_first}");
    }
}

#[test]
fn a_refund_does_not_hide_the_loss() {
    // A bucket's usage is the greater of the two, since it cannot tell them apart.
    for (algorithm, since, spent) in [
        (Algorithm::Counter, 500, 1_000),
        (Algorithm::FixedWindow, 500, 1_000),
        (Algorithm::SlidingLog, 0, 500),
        (Algorithm::SlidingLog, 500, 1_000),
        (Algorithm::SlidingWindow, 1, 501),
        (Algorithm::TokenBucket, 500, 899),
    ] {
        let server = Server::start();
        let limiter = TOKENS.with_quota(Quota::new(1_000, 8_000 * HOUR).algorithm(algorithm));
        let fleet: [_; 2] = fleet(&server.url(), &limiter);
        fleet[0].spend("acme", 500);
        let permit = take(&fleet[0], 400);

        server.run(&["FLUSHALL"]);
        fleet[1].spend("acme", since);
        permit.refund();
        sync(&fleet);
        let status = observer(&server.url(), &limiter).peek_blocking("acme");
        assert_eq!(status.unwrap().used(), spent, "{algorithm:?}, {since}");
    }
}

#[test]
fn every_process_leaves_out_refunds_that_came_before_it_restored() {
    for seen_by_first in [0, 4, 15, 35] {
        let server = Server::start();
        let fleet: [_; 3] = fleet(&server.url(), &TOKENS);
        fleet[0].spend("acme", seen_by_first);
        fleet[1].spend("acme", 40 - seen_by_first);
        let permits = [10; 6].map(|cost| take(&fleet[1], cost));
        fleet[2].spend("acme", 0);

        server.run(&["FLUSHALL"]);
        fleet[0].spend("acme", 1);
        fleet[0].runtime.flush_blocking().unwrap();
        permits.into_iter().for_each(Permit::refund);
        fleet[1..].iter().for_each(notice);
        assert_eq!(used(&server.url(), "acme"), Some(41), "{seen_by_first}");
    }
}

#[test]
fn a_refund_that_a_cap_holds_back_adds_no_usage() {
    let server = Server::start();
    let fleet: [_; 2] = fleet(&server.url(), &TOKENS);
    fleet[0].spend("acme", 20);
    let permit = take(&fleet[0], 10);
    fleet[1].spend("acme", 0);

    server.run(&["FLUSHALL"]);
    let records = observer(&server.url(), &TOKENS);
    records.cap_remaining_blocking("acme", 970).unwrap();
    fleet[0].spend("acme", 1);
    notice(&fleet[0]);
    permit.refund();
    fleet.iter().for_each(notice);
    assert_eq!(used(&server.url(), "acme"), Some(30));
}

#[test]
fn a_refund_straight_after_the_application_has_restored_does_not_hide_the_windows_end() {
    let server = Server::start();
    let counter = TOKENS.with_quota(Quota::per_day(1_000));
    let fleet: [_; 1] = fleet(&server.url(), &counter);
    let (records, ends) = (observer(&server.url(), &counter), SystemTime::now() + HOUR);
    records.restore_until_blocking("acme", 20, ends).unwrap();
    let permit = take(&fleet[0], 10);

    server.run(&["FLUSHALL"]);
    records.restore_blocking("acme", 30).unwrap();
    permit.refund();
    sync(&fleet);
    let status = records.peek_blocking("acme").unwrap();
    // Redis could not yet tell the grant from one that a reset had ended, so it dropped the refund.
    assert_eq!((status.used(), status.reset_after() <= HOUR), (30, true));
}

#[test]
fn a_refund_from_before_a_reset_takes_nothing_off_what_is_put_back() {
    for (is_lost, is_noticed) in [(false, false), (true, false), (true, true)] {
        let server = Server::start();
        let [process] = fleet(&server.url(), &TOKENS);
        let permit = take(&process, 10);
        process.limiter.reset_blocking("acme").unwrap();
        process.limiter.restore_blocking("acme", 30).unwrap();
        if is_lost {
            server.run(&["FLUSHALL"]);
        }
        if is_noticed {
            notice(&process);
        }
        permit.refund();
        notice(&process);
        let usage = used(&server.url(), "acme");
        assert_eq!(usage, Some(30), "{is_lost}, {is_noticed}");
    }
}

#[test]
fn a_refund_from_before_a_reset_is_void_though_the_restorer_never_heard_of_it() {
    let server = Server::start();
    let fleet: [_; 2] = fleet(&server.url(), &TOKENS);
    let permits = [300; 3].map(|cost| take(&fleet[0], cost));
    fleet[0].limiter.reset_blocking("acme").unwrap();
    sync(&fleet);
    fleet[1].spend("acme", 900);

    server.run(&["FLUSHALL"]);
    notice(&fleet[1]);
    permits.into_iter().for_each(Permit::refund);
    sync(&fleet);
    assert_eq!(used(&server.url(), "acme"), Some(900));
}

#[test]
fn a_refund_from_a_window_that_was_cut_short_takes_nothing_off_the_next() {
    let server = Server::start();
    let counter = TOKENS.with_quota(Quota::per_day(1_000));
    let [process] = fleet(&server.url(), &counter);
    let (limiter, permit) = (&process.limiter, take(&process, 10));
    let ends = SystemTime::now() + Duration::from_secs(1);
    limiter.restore_until_blocking("acme", 10, ends).unwrap();
    let used = || limiter.peek_blocking("acme").unwrap().used();
    wait_until("the window has ended", || used() == 0);

    limiter.restore_blocking("acme", 30).unwrap();
    permit.refund();
    notice(&process);
    assert_eq!(used(), 30);
}

#[test]
fn a_refund_just_before_an_eviction_is_taken_off_once() {
    for (algorithm, spent_since, refunds_after) in [
        (Algorithm::Counter, 0, false),
        (Algorithm::Counter, 0, true),
        (Algorithm::FixedWindow, 100, true),
        (Algorithm::SlidingLog, 0, false),
        (Algorithm::SlidingWindow, 0, false),
        (Algorithm::TokenBucket, 0, false),
    ] {
        let server = Server::start();
        let limiter = TOKENS.with_quota(Quota::new(1_000, 8_000 * HOUR).algorithm(algorithm));
        let [process] = fleet(&server.url(), &limiter);
        process.spend("acme", 490);
        let held = take(&process, 10);
        take(&process, 300).refund();
        process.runtime.flush_blocking().unwrap();
        if spent_since > 0 {
            process.spend("acme", spent_since);
        }

        // The budget's history stays.
        (server.budgets().iter()).for_each(|key| server.run(&["DEL", key]));
        if refunds_after {
            held.refund();
        }
        notice(&process);
        let status = observer(&server.url(), &limiter).peek_blocking("acme");
        let spent = 500 + spent_since - if refunds_after { 10 } else { 0 };
        assert_eq!(status.unwrap().used(), spent, "{algorithm:?}");
    }
}
