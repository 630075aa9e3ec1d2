//! Redis loses data, and the live processes put it back.

use std::time::{Duration, SystemTime};

use ratelimit_runtime::control::{Control, Override, Subject};
use ratelimit_runtime::{ErrorKind, Hashed, Limiter, Quota, Reason};
use test_servers::{Cluster, Nutcracker, Sentinel, Server, wait_until};

use crate::caller::{DEADLINE, patient, runtime};
use crate::fleet::{Process, TOKENS, fleet, fleet_with, observer, sync, used};

const HOUR: Duration = Duration::from_secs(3_600);
const STEPS: [Duration; 2] = [Duration::from_secs(7_200), Duration::from_secs(86_400)];
const LOGIN: Limiter = Limiter::new("login", Quota::per_minute(1)).lockout(&STEPS);

/// Enough that each shard has some.
const SUBJECTS: [&str; 12] = [
    "ann", "bob", "cy", "di", "ed", "flo", "gus", "hal", "ivy", "jo", "kim", "lu",
];

fn operator(url: &str) -> Control {
    Control::new().with_runtime(&runtime(patient(url)))
}

fn block(url: &str, subject: &str) {
    operator(url)
        .set_blocking(Override::block(Subject::of(subject)), HOUR)
        .unwrap();
}

fn blocked(url: &str) -> Option<Vec<String>> {
    let changes = operator(url).overrides_blocking().ok()?;
    Some(Vec::from_iter(
        changes
            .iter()
            .flat_map(|one| &one.subject)
            .map(Subject::to_string),
    ))
}

/// Waits for it with no call by the fleet, and sees that it is not then passed.
#[track_caller]
pub fn assert_restored(url: &str, fleet: &[Process], subjects: &[&str], usage: u64) {
    let observer = observer(url, &TOKENS);
    let all = || {
        Vec::from_iter(
            subjects
                .iter()
                .map(|&one| Some(observer.peek_blocking(one).ok()?.used())),
        )
    };
    wait_until("the usage is back", || {
        all().iter().all(|&used| used >= Some(usage))
    });
    wait_until("all can flush", || {
        fleet.iter().all(|one| one.runtime.flush_blocking().is_ok())
    });
    sync(fleet);
    assert_eq!(all(), vec![Some(usage); subjects.len()]);
}

/// Usage, a pause, a lockout and a block, of which the two processes each know a part.
fn fill(url: &str) -> [Process; 2] {
    let fleet: [_; 2] = fleet(url, &TOKENS);
    for subject in SUBJECTS {
        fleet[0].spend(subject, 400);
        fleet[1].spend(subject, 600);
    }
    fleet[0].limiter.pause_blocking("paused", HOUR).unwrap();
    let login = LOGIN.with_runtime(&fleet[1].runtime);
    assert_eq!(
        (0..2).flat_map(|_| login.acquire_blocking("eve")).count(),
        1
    );
    block(url, "mallory");
    sync(&fleet);
    fleet
}

#[track_caller]
fn assert_all_is_back(url: &str, fleet: &[Process]) {
    assert_restored(url, fleet, &SUBJECTS, 1_000);
    let reason = |limiter: &Limiter, subject| {
        observer(url, limiter)
            .peek_blocking(subject)
            .unwrap()
            .reason()
    };
    wait_until("the pause and the lockout are back", || {
        (reason(&TOKENS, "paused"), reason(&LOGIN, "eve"))
            == (Some(Reason::Pause), Some(Reason::Lockout))
    });
    wait_until("the block is back", || {
        blocked(url).is_some_and(|all| all == [Subject::of(Hashed("mallory")).to_string()])
    });
    let newcomer = Process::start(patient(url), &TOKENS);
    for process in fleet.iter().chain([&newcomer]) {
        assert_eq!(
            ["ann", "mallory", "other"].map(|one| process.admitted(one, 1)),
            [0, 0, 1]
        );
    }
}

#[test]
fn all_is_back_after_an_empty_restart_or_a_flush_under_the_documented_acl() {
    let manual = include_str!("../../docs/operations.md");
    let acl = manual
        .lines()
        .find(|line| line.starts_with("ACL SETUSER limiter on"))
        .unwrap();
    let user = acl.replace("ACL SETUSER", "--user");
    let mut server = Server::with_args(&Vec::from_iter(user.split(' ')));
    let url = format!("redis://limiter:PASSWORD@{}", server.address());
    let fleet = fill(&url);
    server.restart();
    assert_all_is_back(&url, &fleet);
    server.run(&["FLUSHALL"]);
    assert_all_is_back(&url, &fleet);

    // The next lockout is the second.
    let login = observer(&url, &LOGIN);
    login.resume_blocking("eve").unwrap();
    let wait = (0..2).find_map(|_| login.acquire_blocking("eve").err()?.retry_after());
    assert!(wait > Some(STEPS[0]), "{wait:?}");
    assert!(
        server
            .keys()
            .iter()
            .all(|key| server.query::<i64>(&["PTTL", key]) != -1)
    );
}

#[test]
fn all_is_back_after_any_one_node_of_a_cluster_is_flushed() {
    let cluster = Cluster::start();
    let fleet = fill(&cluster.url());
    for node in cluster.nodes() {
        node.run(&["FLUSHALL"]);
        assert_all_is_back(&cluster.url(), &fleet);
    }
}

#[test]
fn all_is_back_after_any_one_shard_behind_a_proxy_is_flushed() {
    for hash_tags in [true, false] {
        let proxy = Nutcracker::start(2, hash_tags);
        let fleet = fill(&proxy.url());
        for shard in proxy.shards() {
            shard.run(&["FLUSHALL"]);
            assert_all_is_back(&proxy.url(), &fleet);
        }
    }
}

#[test]
fn all_is_back_after_a_failover_to_a_lagging_replica() {
    let mut sentinel = Sentinel::start();
    let (url, [primary, replica]) = (sentinel.url(), sentinel.servers());
    observer(&url, &TOKENS)
        .cap_remaining_blocking("early", 1)
        .unwrap();
    replica.wait_until_in_step_with(primary);
    // It cannot log in again, so it hears of nothing more.
    replica.run(&["CONFIG", "SET", "masterauth", "wrong"]);
    primary.run(&["CLIENT", "KILL", "TYPE", "replica"]);
    let fleet = fill(&url);
    assert_eq!(replica.budgets().len(), 1);
    sentinel.server_mut(0).kill();
    sentinel.wait_until_primary_is(1);
    assert_all_is_back(&url, &fleet);
}

#[test]
fn no_call_passes_a_spent_month_or_a_pause_straight_after_a_flush() {
    let server = Server::start();
    let fleet = fill(&server.url());
    server.run(&["FLUSHALL"]);
    let error = fleet[1].limiter.acquire_blocking("ann").unwrap_err();
    assert_eq!(
        (error.kind(), error.status().unwrap().used()),
        (ErrorKind::Exceeded, 1_000)
    );
    let error = fleet[0].limiter.acquire_blocking("paused").unwrap_err();
    assert_eq!(error.reason(), Some(Reason::Pause));
}

#[test]
fn an_evicted_key_comes_back_and_the_fleet_agrees_on_evicted_overrides() {
    let server = Server::start();
    let (url, fleet) = (server.url(), fill(&server.url()));
    let evicted = server
        .budgets()
        .into_iter()
        .filter(|key| key.contains("ann") || key.contains("eve"));
    evicted.for_each(|key| server.run(&["DEL", &key]));
    server.run(&["DEL", "ratelimit:{control}:overrides"]);
    assert_all_is_back(&url, &fleet);
    operator(&url)
        .unblock_blocking(&Subject::of("mallory"))
        .unwrap();
    assert_eq!(
        fleet.each_ref().map(|one| one.admitted("mallory", 1)),
        [1, 1]
    );
}

#[test]
fn what_was_refunded_reset_or_resumed_elsewhere_is_not_taken_for_lost() {
    let server = Server::start();
    let [knower] = fleet(&server.url(), &TOKENS);
    // It announces nothing by the sync that the other could hear in time.
    let other = observer(&server.url(), &TOKENS);
    let [part, whole, _] = ["part", "whole", "reset"]
        .map(|one| other.claim(one).cost(500).acquire_blocking().unwrap());
    other.pause_blocking("resumed", HOUR).unwrap();
    let subjects = ["part", "whole", "reset", "resumed"];
    let look = || subjects.map(|one| knower.limiter.peek_blocking(one).unwrap().remaining());
    assert_eq!(look(), [500, 500, 500, 0]);

    part.settle(100);
    whole.refund();
    other.reset_blocking("reset").unwrap();
    other.resume_blocking("resumed").unwrap();
    for _ in 0..2 {
        assert_eq!(look(), [900, 1_000, 1_000, 1_000]);
        knower.runtime.flush_blocking().unwrap();
    }
}

#[test]
fn what_was_reset_resumed_or_unblocked_stays_so_when_redis_forgets() {
    for has_snapshot in [false, true] {
        let mut server = Server::start();
        let (url, fleet) = (server.url(), fill(&server.url()));
        server.run(&["SAVE"]);
        let control = operator(&url);
        control
            .reset_blocking("tokens", Some(&Subject::of("ann")))
            .unwrap();
        control
            .reset_blocking("login", Some(&Subject::of("eve")))
            .unwrap();
        control.unblock_blocking(&Subject::of("mallory")).unwrap();
        fleet[0].limiter.reset_blocking("bob").unwrap();
        fleet[1].limiter.resume_blocking("paused").unwrap();
        fleet[0].spend("bob", 3);
        sync(&fleet);

        match has_snapshot {
            true => server.restart_from_snapshot(),
            false => server.restart(),
        }
        assert_restored(&url, &fleet, &SUBJECTS[2..], 1_000);
        let is_free = |limiter: &Limiter, one| {
            observer(&url, limiter)
                .peek_blocking(one)
                .unwrap()
                .reason()
                .is_none()
        };
        let is_as_it_was = || {
            (used(&url, "ann"), used(&url, "bob"), blocked(&url))
                == (Some(0), Some(3), Some(vec![]))
                && is_free(&TOKENS, "paused")
                && is_free(&LOGIN, "eve")
        };
        wait_until("all is as it was", is_as_it_was);
        sync(&fleet);
        assert!(is_as_it_was());
        assert_eq!(
            fleet.each_ref().map(|one| one.admitted("mallory", 1)),
            [1, 1]
        );
    }
}

#[test]
fn a_thousand_overrides_come_back_from_the_process_that_knows_most() {
    let server = Server::start();
    let proxy = test_servers::Proxy::start(&server);
    let urls = [server.url(), proxy.url()];
    let ends = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + HOUR).as_micros();
    let records =
        Vec::from_iter((0..1_000).map(|id| format!("block * * {id}\t{ends}\t1\t\t\t\t\t")));
    let mut command = vec!["ZADD", "ratelimit:{control}:overrides"];
    command.extend(records.iter().flat_map(|record| ["0", record]));
    server.run(&command);
    block(&urls[0], "lifted");
    let fleet: [_; 2] = fleet_with(|index| patient(&urls[index]), &TOKENS);
    proxy.delay_replies(2 * DEADLINE);
    operator(&urls[0])
        .unblock_blocking(&Subject::of("lifted"))
        .unwrap();

    server.run(&["FLUSHALL"]);
    proxy.heal();
    wait_until("they are back", || {
        blocked(&urls[0]).is_some_and(|all| all.len() == 1_000)
    });
    sync(&fleet);
    assert_eq!(blocked(&urls[0]).unwrap().len(), 1_000);
    for process in &fleet {
        assert_eq!(
            ["999", "lifted"].map(|one| process.admitted(one, 1)),
            [0, 1]
        );
    }
}

#[test]
fn usage_from_the_applications_records_is_not_put_back_a_second_time() {
    use ratelimit_runtime::Algorithm::{Counter, SlidingLog, SlidingWindow, TokenBucket};

    let by_day = [Counter, SlidingLog, SlidingWindow, TokenBucket]
        .map(|algorithm| Quota::per_day(100).algorithm(algorithm));
    for quota in by_day.into_iter().chain([Quota::per_month(100)]) {
        let (server, limiter) = (Server::start(), Limiter::new("tokens", quota));
        let fleet: [_; 1] = fleet(&server.url(), &limiter);
        let (subjects, records) = (
            ["same", "less", "more", "cap"],
            observer(&server.url(), &limiter),
        );
        subjects
            .iter()
            .for_each(|subject| fleet[0].spend(subject, 30));
        server.run(&["FLUSHALL"]);
        for (subject, used) in [("same", 30), ("less", 20), ("more", 40)] {
            records.restore_blocking(subject, used).unwrap();
        }
        records.cap_remaining_blocking("cap", 70).unwrap();

        // A call shows the process that its usage is gone, and the flush waits for what it puts back.
        subjects
            .iter()
            .for_each(|subject| fleet[0].spend(subject, 1));
        sync(&fleet);
        let used = subjects.map(|subject| records.peek_blocking(subject).unwrap().used());
        // A bucket is put back to when it would have been full, in whole tokens, with no call on top.
        let least = if quota == by_day[3] { 29 } else { 31 };
        assert_eq!([used[0], used[2], used[3]], [31, 41, 31], "{quota}");
        assert!((least..=31).contains(&used[1]), "{quota}: {used:?}");
    }
}

#[test]
fn with_restoring_off_a_flush_clears_everything() {
    let server = Server::start();
    block(&server.url(), "mallory");
    let fleet: [_; 1] = fleet_with(|_| patient(server.url()).restore(false), &TOKENS);
    fleet[0].spend("acme", 1_000);
    server.run(&["FLUSHALL"]);
    sync(&fleet);
    assert_eq!(
        ["acme", "mallory"].map(|one| fleet[0].admitted(one, 9)),
        [9, 9]
    );
    fleet[0].runtime.flush_blocking().unwrap();
    assert_eq!(used(&server.url(), "acme"), Some(9));
}
