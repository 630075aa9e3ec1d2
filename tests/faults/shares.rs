//! The default outage policy, while a real Redis comes and goes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::control::{Control, Subject};
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{
    Algorithm, ConcurrencyLimiter, DecidedBy, ErrorKind, Limiter, Permit, Quota, RateLimitError,
    Reason, rate_limit,
};
use test_servers::{Proxy, Server, wait_until};

use crate::caller::{hasty, patient, refusal};
use crate::fleet::{Process, TOKENS, fleet, fleet_with, observer, sync, used};

const HOUR: Duration = Duration::from_secs(3_600);
const LOGIN: Limiter =
    Limiter::new("login", Quota::per_hour(5)).lockout(&[Duration::from_secs(7_200)]);

/// A server that keeps its data when it is killed.
fn durable_server() -> Server {
    Server::with_args(&["--appendonly", "yes", "--appendfsync", "always"])
}

fn kill(server: &mut Server, fleet: &[Process]) {
    server.kill();
    fleet.iter().for_each(Process::notice_outage);
}

fn restart(server: &mut Server, fleet: &[Process]) {
    server.restart();
    for process in fleet {
        wait_until("it has charged the outage", || {
            process.runtime.ping_blocking().is_ok() && process.runtime.flush_blocking().is_ok()
        });
    }
}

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
fn a_hundred_thousand_budgets_are_charged_while_redis_decides_live_calls() {
    let mut server = Server::start();
    server.kill();
    let process = Process::start(patient(server.url()).max_local_keys(200_000), &TOKENS);
    let Process { runtime, limiter } = &process;
    process.notice_outage();
    let admitted = (0..100_000).flat_map(|subject| limiter.acquire_blocking(subject));
    assert_eq!(admitted.count(), 100_000);
    server.restart();
    wait_until("Redis is back", || runtime.ping_blocking().is_ok());
    for _ in 0..5 {
        let permit = limiter.acquire_blocking("acme").unwrap();
        assert_eq!(permit.decided_by(), DecidedBy::Redis);
    }
    let keys = server.query::<u64>(&["DBSIZE"]);
    assert!(keys < 100_000, "the live calls waited for all the charges");
    runtime.flush_blocking().unwrap();
    assert_eq!(server.budgets().len(), 100_001);
    assert_eq!(
        [0, 99_999].map(|subject| used(&server.url(), subject)),
        [Some(1); 2]
    );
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
fn calls_that_overtake_the_late_charge_cannot_spend_the_same_permits_again() {
    let hourly = Limiter::new("tokens", Quota::per_hour(1_000));
    let bucket = Quota::per_hour(1)
        .algorithm(Algorithm::TokenBucket)
        .burst(1_000);
    // A bucket keeps back what has refilled since a refunded grant, and rounds its usage up.
    for (limiter, usage) in [
        (hourly.clone(), 1_000..=1_000),
        (hourly.clone().lease(true), 1_000..=1_000),
        (hourly.with_quota(bucket), 1_000..=1_001),
    ] {
        let mut server = Server::start();
        server.kill();
        let process = Process::start(patient(server.url()), &limiter);
        let Process { runtime, limiter } = &process;
        process.notice_outage();
        // These are charged first, which takes a while.
        (0..10_000).for_each(|subject| drop(limiter.acquire_blocking(subject).unwrap()));
        assert_eq!(process.admitted("acme", 500), 500);

        server.restart();
        wait_until("Redis is back", || runtime.ping_blocking().is_ok());
        let first = limiter.claim("acme").cost(400).acquire_blocking().unwrap();
        assert_eq!(first.remaining(), 100);
        let too_many = limiter.claim("acme").cost(101).acquire_blocking();
        assert!(too_many.unwrap_err().retry_after() > Some(Duration::from_secs(60)));
        let burst = (0..600).map(|_| limiter.acquire("acme"));
        let mut passed = block_on(join_all(burst)).iter().flatten().count() as u64;
        passed += process.admitted("acme", 200);
        assert!(passed <= 100, "{passed} passed");

        // What was refused has cost nothing.
        runtime.flush_blocking().unwrap();
        passed += process.admitted("acme", 200);
        assert_eq!(passed, 100);
        let used = limiter.peek_blocking("acme").unwrap().used();
        assert!(usage.contains(&used), "{used} used");
    }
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

#[test]
fn a_pause_holds_whatever_limit_it_was_heard_under() {
    let mut server = Server::start();
    let fleet: [_; 2] = fleet(&server.url(), &TOKENS);
    let under = |limit| {
        fleet[1]
            .limiter
            .with_quota(Quota::per_month(limit))
            .acquire_blocking("acme")
    };
    fleet[0].limiter.pause_blocking("acme", HOUR).unwrap();
    under(70).unwrap_err();
    kill(&mut server, &fleet);
    assert_eq!(under(100).unwrap_err().reason(), Some(Reason::Pause));
}

#[rate_limit(limiter = limiter, key = "ann", reset_if = Result::is_ok)]
fn log_in(limiter: &Limiter, is_right: bool) -> Result<(), Option<RateLimitError>> {
    is_right.then_some(()).ok_or(None)
}

#[test]
fn a_right_password_in_the_outage_forgives_the_wrong_ones() {
    let mut server = durable_server();
    let fleet: [_; 2] = fleet(&server.url(), &LOGIN);
    let is_typo = |process: &Process| matches!(log_in(&process.limiter, false), Err(None));
    assert!((0..4).all(|_| is_typo(&fleet[0])));
    kill(&mut server, &fleet);
    log_in(&fleet[0].limiter, true).unwrap();
    restart(&mut server, &fleet);
    assert!(fleet.iter().all(is_typo));
    assert_eq!(fleet[1].limiter.peek_blocking("ann").unwrap().used(), 2);
}

#[test]
fn a_lockout_that_is_earned_in_the_outage_holds_in_every_process() {
    let mut server = durable_server();
    let fleet: [_; 2] = fleet(&server.url(), &LOGIN);
    kill(&mut server, &fleet);
    let reason = |process: &Process| process.limiter.acquire_blocking("eve").err()?.reason();
    // The fourth and fifth are beyond this process's part, and Redis would have admitted them.
    let reasons = [(); 6].map(|()| reason(&fleet[0]));
    assert_eq!(
        reasons,
        [None, None, None, None, None, Some(Reason::Lockout)]
    );
    restart(&mut server, &fleet);
    assert_eq!(fleet.each_ref().map(reason), [Some(Reason::Lockout); 2]);
}

#[test]
fn a_pause_that_timed_out_ends_when_another_process_resumes() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let urls = [proxy.url(), server.url()];
    let [cut_off, other] = fleet_with(|index| hasty(&urls[index]), &TOKENS);
    proxy.partition();
    for subject in ["resumed", "paused"] {
        cut_off.limiter.pause_blocking(subject, HOUR).unwrap_err();
    }
    other.limiter.resume_blocking("resumed").unwrap();
    proxy.heal();
    wait_until("it can flush", || cut_off.runtime.flush_blocking().is_ok());
    for process in [&cut_off, &other] {
        assert_eq!(
            ["resumed", "paused"].map(|subject| process.admitted(subject, 1)),
            [1, 0]
        );
    }
}

#[test]
fn an_operators_reset_holds_though_redis_fails_before_the_next_call() {
    for limiter in [TOKENS, LOGIN] {
        let mut server = Server::start();
        let fleet: [_; 1] = fleet(&server.url(), &limiter);
        let name = fleet[0]
            .limiter
            .peek_blocking("acme")
            .unwrap()
            .name()
            .to_owned();
        fleet[0].admitted("acme", 1_001);
        sync(&fleet);
        let operator = Process::start(patient(server.url()), &limiter);
        let control = Control::new().with_runtime(&operator.runtime);
        control
            .reset_blocking(&name, Some(&Subject::of("acme")))
            .unwrap();
        sync(&fleet);
        kill(&mut server, &fleet);
        assert_eq!(fleet[0].admitted("acme", 3), 3, "{name}");
    }
}

#[test]
fn a_debt_that_waits_beyond_its_window_is_not_charged_to_the_next() {
    let mut server = durable_server();
    let brief = Limiter::new(
        "brief",
        Quota::new(1_000, Duration::from_secs(2)).algorithm(Algorithm::Counter),
    );
    let fleet: [_; 1] = fleet(&server.url(), &brief);
    let permit = fleet[0].limiter.acquire_blocking("acme").unwrap();
    let rest_of_window = permit.reset_after();
    kill(&mut server, &fleet);
    permit.settle(801);
    thread::sleep(rest_of_window);
    restart(&mut server, &fleet);
    assert_eq!(
        observer(&server.url(), &brief)
            .peek_blocking("acme")
            .unwrap()
            .used(),
        0
    );
}

/// A grant from a bucket that is made in an outage, and charged after it.
fn charged_late(server: &mut Server, bucket: Quota, cost: u64) -> (Process, Permit) {
    let bucket = Limiter::new("bucket", bucket.algorithm(Algorithm::TokenBucket));
    let fleet: [_; 1] = fleet(&server.url(), &bucket);
    kill(server, &fleet);
    let claim = fleet[0].limiter.claim("acme").cost(cost);
    let permit = claim.acquire_blocking().unwrap();
    restart(server, &fleet);
    let [process] = fleet;
    (process, permit)
}

fn used_after_flush(process: &Process) -> u64 {
    process.runtime.flush_blocking().unwrap();
    process.limiter.peek_blocking("acme").unwrap().used()
}

#[test]
fn a_bucket_refunds_a_late_charge_in_full() {
    let mut server = durable_server();
    let (process, permit) = charged_late(&mut server, Quota::per_day(100), 15);
    assert_eq!(used_after_flush(&process), 15);
    permit.settle(2);
    assert_eq!(used_after_flush(&process), 2);
}

#[test]
fn a_sandbox_refunds_what_a_bucket_has_not_refilled_of_a_late_charge() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let bucket = Limiter::new(
        "bucket",
        Quota::per_second(1)
            .burst(100)
            .algorithm(Algorithm::TokenBucket),
    );
    let spend = |cost| bucket.claim("acme").cost(cost).acquire_blocking().unwrap();
    sandbox.set_outage(true);
    let permit = spend(15);
    sandbox.set_outage(false);
    spend(50);
    sandbox.advance(Duration::from_secs(5));
    permit.settle(2);
    assert_eq!(bucket.peek_blocking("acme").unwrap().used(), 50);
}

#[test]
fn a_bucket_refunds_nothing_of_a_late_charge_that_has_refilled() {
    let mut server = durable_server();
    let (process, permit) = charged_late(&mut server, Quota::per_second(10).burst(1_000), 30);
    wait_until("it has refilled", || used_after_flush(&process) == 0);
    let began = Instant::now();
    process.spend("acme", 1_000);
    permit.settle(20);
    let used = u128::from(used_after_flush(&process));
    assert!(used + began.elapsed().as_millis() / 100 >= 1_000, "{used}");
}
