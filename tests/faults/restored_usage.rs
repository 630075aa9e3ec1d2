//! How much usage is put back after a loss, and when it ends.

use std::thread;
use std::time::{Duration, SystemTime};

use ratelimit_runtime::{Algorithm, ErrorKind, Limiter, Quota};
use test_servers::{Proxy, Server, wait_until};

use crate::caller::{DEADLINE, refusal};
use crate::fleet::{TOKENS, fleet, observer, sync, used};

const HOUR: Duration = Duration::from_secs(3_600);

#[test]
fn an_old_snapshot_gives_nothing_back_on_any_algorithm() {
    let limiters = [
        Algorithm::Counter,
        Algorithm::SlidingLog,
        Algorithm::SlidingWindow,
        Algorithm::TokenBucket,
    ]
    .map(|algorithm| TOKENS.with_quota(Quota::new(1_000, 8_000 * HOUR).algorithm(algorithm)));
    let mut server = Server::start();
    let [process] = fleet(&server.url(), &TOKENS);
    let spend = |limiter: &Limiter, cost| {
        let claim = limiter
            .with_runtime(&process.runtime)
            .claim("acme")
            .cost(cost);
        claim.acquire_blocking()
    };
    let month = TOKENS;
    let all = || limiters.iter().chain([&month]);
    all().for_each(|limiter| drop(spend(limiter, 400).unwrap()));
    server.run(&["SAVE"]);
    all().for_each(|limiter| drop(spend(limiter, 600).unwrap()));

    server.restart_from_snapshot();
    for limiter in all() {
        let observer = observer(&server.url(), limiter);
        let used = || {
            observer
                .peek_blocking("acme")
                .map_or(0, |status| status.used())
        };
        wait_until("the usage is back", || used() > 400);
        assert_eq!(
            (used(), refusal(spend(limiter, 1))),
            (1_000, ErrorKind::Exceeded),
            "{limiter:?}"
        );
    }
}

#[test]
fn ten_processes_restore_the_same_usage_once_and_calls_since_count_on_top() {
    let server = Server::start();
    let counter = TOKENS.with_quota(Quota::per_day(1_000));
    let fleet: [_; 10] = fleet(&server.url(), &counter);
    fleet.iter().for_each(|one| one.spend("acme", 40));
    fleet.iter().for_each(|one| one.spend("acme", 0));
    let observer = observer(&server.url(), &counter);
    let ends = |status: ratelimit_runtime::Status| SystemTime::now() + status.reset_after();
    let before = ends(observer.peek_blocking("acme").unwrap());
    thread::sleep(2 * DEADLINE);

    server.run(&["FLUSHALL"]);
    observer.claim("acme").cost(7).acquire_blocking().unwrap();
    wait_until("it is back", || {
        observer.peek_blocking("acme").unwrap().used() > 7
    });
    fleet.iter().for_each(|one| one.spend("acme", 0));
    sync(&fleet);
    let after = observer.peek_blocking("acme").unwrap();
    assert_eq!(after.used(), 407);
    assert!(
        ends(after) < before + DEADLINE,
        "the window has its own end"
    );
}

#[test]
fn usage_from_the_users_own_records_ends_with_its_window() {
    let server = Server::start();
    let daily = observer(&server.url(), &TOKENS.with_quota(Quota::per_day(1_000)));
    daily.acquire_blocking("acme").unwrap();
    for _ in 0..2 {
        daily
            .restore_until_blocking("acme", 1_000, SystemTime::now() + HOUR)
            .unwrap();
    }
    daily.restore_blocking("acme", 400).unwrap();
    let status = daily
        .acquire_blocking("acme")
        .unwrap_err()
        .status()
        .unwrap();
    assert_eq!(status.used(), 1_000);
    assert!(
        status
            .retry_after()
            .is_some_and(|wait| HOUR / 2 < wait && wait <= HOUR)
    );

    daily
        .restore_until_blocking("over", 1_000, SystemTime::now() - HOUR)
        .unwrap();
    daily.restore_blocking("open", 400).unwrap();
    assert_eq!(
        ["over", "open"].map(|one| daily.peek_blocking(one).unwrap().used()),
        [0, 400]
    );
}

#[test]
fn an_old_copy_of_a_sliding_budget_is_noticed_whatever_writes_to_it_first() {
    for algorithm in [Algorithm::SlidingLog, Algorithm::SlidingWindow] {
        for first in ["own refund", "another's refund", "another's call"] {
            let mut server = Server::start();
            let limiter = TOKENS.with_quota(Quota::new(1_000, 8_000 * HOUR).algorithm(algorithm));
            let other = observer(&server.url(), &limiter);
            let theirs = other.claim("acme").cost(50).acquire_blocking().unwrap();
            let fleet: [_; 1] = fleet(&server.url(), &limiter);
            fleet[0].spend("acme", 50);
            server.run(&["SAVE"]);
            fleet[0].spend("acme", 400);
            let claim = fleet[0].limiter.claim("acme").cost(400);
            let own = claim.acquire_blocking().unwrap();

            server.restart_from_snapshot();
            wait_until("Redis is back", || other.peek_blocking("acme").is_ok());
            let spent = match first {
                "own refund" => {
                    own.refund();
                    500..=500
                }
                "another's refund" => {
                    theirs.refund();
                    850..=850
                }
                _ => {
                    other.acquire_blocking("acme").unwrap();
                    // The call counts on top only if it came after the usage was back.
                    900..=901
                }
            };
            let used = || other.peek_blocking("acme").unwrap().used();
            wait_until(&format!("it is back after {first}"), || used() > 101);
            sync(&fleet);
            wait_until(&format!("it is right after {first}"), || {
                spent.contains(&used())
            });
        }
    }
}

#[test]
fn an_old_copy_of_a_sliding_budget_is_put_right_by_a_process_that_only_heard_of_the_calls() {
    let mut server = Server::start();
    let quota = Quota::new(1_000, 8_000 * HOUR).algorithm(Algorithm::SlidingLog);
    let limiter = TOKENS.with_quota(quota);
    let other = observer(&server.url(), &limiter);
    let spend = |cost| other.claim("acme").cost(cost).acquire_blocking().unwrap();
    let [process] = fleet(&server.url(), &limiter);
    spend(90);
    process.spend("acme", 10);
    server.run(&["SAVE"]);
    let pulse = || server.query::<String>(&["GET", "ratelimit:{control}:pulse"]);
    for _ in 0..3 {
        let last = pulse();
        wait_until("the snapshot is a second older", || pulse() != last);
    }
    spend(400);
    process.spend("acme", 10);

    server.restart_from_snapshot();
    wait_until("Redis is back", || other.peek_blocking("acme").is_ok());
    spend(1);
    // This answer may come before the next sync, and shows less than the last.
    let _ = process.limiter.peek_blocking("acme");
    let used = || other.peek_blocking("acme").unwrap().used();
    wait_until("it is back", || (510..=511).contains(&used()));
}

#[test]
fn an_old_snapshot_undoes_no_reset_that_a_process_heard_of_after_its_next_call() {
    let mut server = Server::start();
    let [resetter, caller] = fleet(&server.url(), &TOKENS);
    resetter.spend("acme", 100);
    server.run(&["SAVE"]);
    resetter.limiter.reset_blocking("acme").unwrap();
    caller.spend("acme", 7);
    sync([&resetter, &caller]);
    drop(resetter);

    server.restart_from_snapshot();
    wait_until("only the 7 are back", || {
        used(&server.url(), "acme") == Some(7)
    });
}

#[test]
fn putting_a_reset_back_keeps_what_has_been_restored_from_after_it() {
    let quota = |algorithm| Quota::new(1_000, 8_000 * HOUR).algorithm(algorithm);
    let [counter, log] = [Algorithm::Counter, Algorithm::SlidingLog].map(quota);
    for quota in [Quota::per_month(1_000), counter, log] {
        let (mut server, limiter) = (Server::start(), TOKENS.with_quota(quota));
        let proxy = Proxy::start(&server);
        let [early] = fleet(&proxy.url(), &limiter);
        early.spend("acme", 100);
        server.run(&["SAVE"]);
        early.limiter.reset_blocking("acme").unwrap();
        sync([&early]);
        proxy.partition();
        // It never hears of the reset.
        let [late] = fleet(&server.url(), &limiter);
        late.spend("acme", 900);

        server.restart_from_snapshot();
        let observer = observer(&server.url(), &limiter);
        let used = || observer.peek_blocking("acme").map_or(0, |one| one.used());
        wait_until("the 900 are back on the old copy", || used() == 1_000);
        proxy.heal();
        wait_until("the reset is back", || used() < 1_000);
        assert_eq!(used(), 900, "{quota:?}");
    }
}

#[test]
fn one_process_restoring_a_sliding_budget_hides_the_loss_from_no_other() {
    let mut server = Server::start();
    let quota = Quota::new(1_000, 8_000 * HOUR).algorithm(Algorithm::SlidingLog);
    let limiter = TOKENS.with_quota(quota);
    let fleet: [_; 2] = fleet(&server.url(), &limiter);
    // Whichever process restores first has seen less than the other of one subject.
    let orders = [("ann", [0, 1]), ("bob", [1, 0])];
    for (subject, [first, _]) in orders {
        fleet[first].spend(subject, 50);
    }
    server.run(&["SAVE"]);
    for (subject, order) in orders {
        order.iter().for_each(|&one| fleet[one].spend(subject, 400));
    }

    server.restart_from_snapshot();
    let observer = observer(&server.url(), &limiter);
    let used = |subject| observer.peek_blocking(subject).map_or(0, |one| one.used());
    wait_until("it is all back", || ["ann", "bob"].map(used) == [850; 2]);
}
