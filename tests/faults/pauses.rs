//! Pauses, lockouts and resets hold across an outage.

use std::time::Duration;

use ratelimit_runtime::control::{Control, Subject};
use ratelimit_runtime::{Limiter, Quota, RateLimitError, Reason, rate_limit};
use test_servers::{Proxy, Server, wait_until};

use crate::caller::{hasty, patient};
use crate::fleet::{Process, TOKENS, durable_server, fleet, fleet_with, kill, restart, sync};

const HOUR: Duration = Duration::from_secs(3_600);
const LOGIN: Limiter =
    Limiter::new("login", Quota::per_hour(5)).lockout(&[Duration::from_secs(7_200)]);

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
