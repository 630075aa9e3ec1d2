//! `OnOutage::Share`, and the refunds, debts and pauses of an outage, on a sandbox's clock.

use std::time::Duration;

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{
    Algorithm, Config, ErrorKind, Limiter, OnOutage, Quota, Reason, acquire_all_blocking,
};

use crate::stores::{admitted, remaining};

const MINUTE: Duration = Duration::from_secs(60);
const TOKENS: Limiter = Limiter::new("tokens", Quota::per_hour(90)).on_outage(OnOutage::Share);

fn one_of_three() -> Sandbox {
    Sandbox::with_config(Config::new("memory://").instances(3))
}

fn refusal(limiter: &Limiter, cost: u64) -> ErrorKind {
    limiter
        .claim("acme")
        .cost(cost)
        .acquire_blocking()
        .unwrap_err()
        .kind()
}

#[test]
fn a_process_admits_its_part_of_what_was_left_and_is_charged_for_it() {
    for algorithm in [
        Algorithm::Counter,
        Algorithm::FixedWindow,
        Algorithm::SlidingLog,
        Algorithm::SlidingWindow,
        Algorithm::TokenBucket,
    ] {
        let (sandbox, tokens) = (
            one_of_three(),
            TOKENS.with_quota(Quota::per_hour(90).algorithm(algorithm)),
        );
        let _entered = sandbox.enter();
        assert_eq!(admitted(&tokens, "acme", 59), 59);
        sandbox.set_outage(true);
        assert_eq!(
            [
                admitted(&tokens, "acme", 90),
                admitted(&tokens, "unseen", 90)
            ],
            [11, 30]
        );
        assert_eq!(
            [20, 21].map(|cost| refusal(&tokens, cost)),
            [ErrorKind::Unavailable, ErrorKind::Exceeded]
        );

        sandbox.set_outage(false);
        assert_eq!(
            [remaining(&tokens, "acme"), remaining(&tokens, "unseen")],
            [20, 60]
        );
        sandbox.set_outage(true);
        assert_eq!(admitted(&tokens, "acme", 90), 7, "{algorithm:?}");
    }
}

#[test]
fn only_a_window_that_is_still_running_is_charged() {
    let sandbox = one_of_three();
    let _entered = sandbox.enter();
    assert_eq!(admitted(&TOKENS, "acme", 60), 60);
    sandbox.set_outage(true);
    assert_eq!(admitted(&TOKENS, "acme", 90), 10);
    sandbox.advance(60 * MINUTE);
    assert_eq!(admitted(&TOKENS, "acme", 4), 4);
    sandbox.set_outage(false);
    assert_eq!(remaining(&TOKENS, "acme"), 86);
}

#[test]
fn a_shared_call_settles_during_the_outage_or_after_it() {
    let sandbox = one_of_three();
    let _entered = sandbox.enter();
    sandbox.set_outage(true);
    let [a, b, c, d] = [(); 4].map(|()| TOKENS.claim("acme").cost(7).acquire_blocking().unwrap());
    a.settle(2);
    b.settle(8);
    sandbox.set_outage(false);
    assert_eq!(remaining(&TOKENS, "acme"), 90 - 24);
    c.settle(1);
    d.settle(10);
    assert_eq!(remaining(&TOKENS, "acme"), 90 - 21);
}

#[test]
fn a_call_that_another_limit_refuses_owes_nothing() {
    let sandbox = one_of_three();
    let _entered = sandbox.enter();
    let strict = Limiter::new("strict", Quota::per_day(9)).on_outage(OnOutage::Deny);
    sandbox.set_outage(true);
    assert!(acquire_all_blocking([TOKENS.claim("acme"), strict.claim("acme")]).is_err());
    sandbox.set_outage(false);
    assert_eq!(remaining(&TOKENS, "acme"), 90);
}

#[test]
fn a_flood_of_subjects_is_bounded_and_leaves_other_limits_their_share() {
    let sandbox = Sandbox::with_config(Config::new("memory://").max_local_keys(100));
    let _entered = sandbox.enter();
    sandbox.set_outage(true);
    assert_eq!(
        (0..1_000)
            .flat_map(|subject| TOKENS.acquire_blocking(subject))
            .count(),
        100
    );
    let other = Limiter::new("other", Quota::per_hour(5)).on_outage(OnOutage::Share);
    assert_eq!(admitted(&other, "acme", 9), 5);
}

#[test]
fn refunds_and_debts_wait_for_redis_under_every_policy() {
    for policy in [
        OnOutage::Local,
        OnOutage::Share,
        OnOutage::Allow,
        OnOutage::Deny,
    ] {
        let (sandbox, tokens) = (Sandbox::new(), TOKENS.on_outage(policy));
        let _entered = sandbox.enter();
        let [a, b, c] = [(); 3].map(|()| tokens.claim("acme").cost(10).acquire_blocking().unwrap());
        sandbox.set_outage(true);
        a.refund();
        b.settle(3);
        c.settle(15);
        sandbox.advance(MINUTE);
        sandbox.set_outage(false);
        assert_eq!(remaining(&tokens, "acme"), 72, "{policy:?}");
    }
}

#[test]
fn a_pause_that_fails_holds_in_this_process_until_it_ends_or_is_lifted() {
    let (sandbox, tokens) = (Sandbox::new(), TOKENS.on_outage(OnOutage::Allow));
    let _entered = sandbox.enter();
    sandbox.set_outage(true);
    for subject in ["acme", "lifted"] {
        assert_eq!(
            tokens.pause_blocking(subject, MINUTE).unwrap_err().kind(),
            ErrorKind::Unavailable
        );
    }
    for is_down in [true, false] {
        sandbox.set_outage(is_down);
        let error = tokens.acquire_blocking("acme").unwrap_err();
        assert_eq!(
            (error.status().unwrap().reason(), error.retry_after()),
            (Some(Reason::Pause), Some(MINUTE))
        );
    }
    tokens.resume_blocking("lifted").unwrap();
    assert_eq!(admitted(&tokens, "lifted", 1), 1);
    sandbox.advance(MINUTE);
    assert_eq!(admitted(&tokens, "acme", 1), 1);
}

#[test]
fn a_call_that_a_waiting_refund_makes_room_for_is_not_told_to_wait_out_the_window() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let reserved = TOKENS.claim("acme").cost(80).acquire_blocking().unwrap();
    sandbox.set_outage(true);
    reserved.settle(10);
    assert_eq!(
        [80, 81].map(|cost| refusal(&TOKENS, cost)),
        [ErrorKind::Unavailable, ErrorKind::Exceeded]
    );
}
