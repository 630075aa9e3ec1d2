//! `OnOutage::Share`, and the refunds, debts and pauses of an outage, on a sandbox's clock.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use ratelimit_runtime::control::{Control, Override, Subject};
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{
    ConcurrencyLimiter, Config, ErrorKind, Limiter, OnOutage, Quota, Reason, acquire_all_blocking,
};

use crate::stores::{ALGORITHMS, admitted, remaining};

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
    for algorithm in ALGORITHMS {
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

const MONTH: Limiter = Limiter::new("month", Quota::per_month(1_000));

#[test]
fn old_knowledge_of_a_long_window_is_paced_and_never_beyond_the_part() {
    let sandbox = Sandbox::with_config(Config::new("memory://").instances(4));
    let _entered = sandbox.enter();
    assert_eq!(
        [admitted(&MONTH, "acme", 800), admitted(&MONTH, "costly", 1)],
        [800, 1]
    );
    sandbox.advance(MINUTE + Duration::from_secs(1));
    sandbox.set_outage(true);
    assert_eq!(
        [admitted(&MONTH, "acme", 99), admitted(&MONTH, "unseen", 99)],
        [25, 25]
    );
    assert_eq!(refusal(&MONTH, 1), ErrorKind::Unavailable);

    // The last call may overdraw the pace.
    let costly = |cost| MONTH.claim("costly").cost(cost).acquire_blocking().is_ok();
    assert_eq!([24, 251, 200, 1].map(costly), [true, false, true, false]);

    // A fifth of the window brings a fifth of the other 225.
    sandbox.advance(31 * 24 * 12 * MINUTE);
    assert_eq!(
        [admitted(&MONTH, "acme", 99), admitted(&MONTH, "unseen", 99)],
        [25, 45]
    );
}

#[test]
fn a_single_process_with_a_steady_load_notices_no_outage() {
    for algorithm in ALGORITHMS {
        let (sandbox, api) = (
            Sandbox::new(),
            Limiter::new("api", Quota::per_minute(100).algorithm(algorithm)),
        );
        let _entered = sandbox.enter();
        for is_down in [false, true, false] {
            sandbox.set_outage(is_down);
            for second in 0..200 {
                assert_eq!(
                    admitted(&api, "acme", 1),
                    1,
                    "{algorithm:?}, {is_down}, {second}"
                );
                sandbox.advance(Duration::from_millis(750));
            }
        }
    }
}

#[test]
fn a_single_process_is_refused_as_the_algorithm_would_and_can_wait() {
    for algorithm in ALGORITHMS {
        let (sandbox, api) = (
            Sandbox::new(),
            Limiter::new("api", Quota::per_second(5).algorithm(algorithm)),
        );
        let _entered = sandbox.enter();
        assert_eq!(admitted(&api, "acme", 2), 2);
        sandbox.set_outage(true);
        assert_eq!(admitted(&api, "acme", 9), 3, "{algorithm:?}");
        let wait = api
            .acquire_blocking("acme")
            .unwrap_err()
            .retry_after()
            .unwrap();
        let mut waiter = pin!(api.claim("acme").wait(MINUTE).acquire());
        assert!(waiter.as_mut().now_or_never().is_none());
        sandbox.advance(wait - Duration::from_millis(1));
        assert!(waiter.as_mut().now_or_never().is_none(), "{algorithm:?}");
        sandbox.advance(Duration::from_millis(1));
        assert!(
            waiter.now_or_never().is_some_and(|one| one.is_ok()),
            "{algorithm:?}"
        );
    }
}

#[test]
fn a_call_beyond_the_part_waits_for_the_store_to_return() {
    let sandbox = one_of_three();
    let _entered = sandbox.enter();
    sandbox.set_outage(true);
    assert_eq!(admitted(&TOKENS, "acme", 90), 30);
    let mut waiter = pin!(TOKENS.claim("acme").wait(MINUTE).acquire());
    assert!(waiter.as_mut().now_or_never().is_none());
    sandbox.set_outage(false);
    sandbox.advance(Duration::from_secs(1));
    assert_eq!(waiter.now_or_never().unwrap().unwrap().remaining(), 59);
}

#[test]
fn each_process_keeps_to_its_part_of_the_slots_once_what_it_heard_is_old() {
    let (sandbox, slots) = (one_of_three(), ConcurrencyLimiter::new("streams", 6));
    let _entered = sandbox.enter();
    let fill = || Vec::from_iter((0..9).flat_map(|_| slots.acquire_blocking("acme")));
    let held = fill();
    sandbox.set_outage(true);
    drop(held);
    assert_eq!(fill().len(), 6);
    sandbox.advance(MINUTE);
    assert_eq!(fill().len(), 2);
}

#[test]
fn what_a_sandbox_forgets_is_put_back_unless_restoring_is_off() {
    const LOGIN: Limiter = Limiter::new("login", Quota::per_second(1)).lockout(&[MINUTE]);
    for (restores, is_down) in [(true, false), (true, true), (false, false)] {
        let sandbox = Sandbox::with_config(Config::new("memory://").restore(restores));
        let _entered = sandbox.enter();
        let limiters = ALGORITHMS.map(|one| TOKENS.with_quota(Quota::per_day(90).algorithm(one)));
        for limiter in &limiters {
            assert_eq!(
                [
                    admitted(limiter, "acme", 40),
                    admitted(limiter, "reset", 40)
                ],
                [40, 40]
            );
            limiter.reset_blocking("reset").unwrap();
        }
        TOKENS.pause_blocking("paused", 60 * MINUTE).unwrap();
        admitted(&LOGIN, "eve", 2);
        let block = Override::block(Subject::of("mallory"));
        Control::new().set_blocking(block, 60 * MINUTE).unwrap();
        sandbox.advance(Duration::from_secs(30));
        let ends = limiters[0].peek_blocking("acme").unwrap().reset_after();

        sandbox.set_outage(is_down);
        sandbox.forget();
        sandbox.set_outage(false);
        let overrides = Control::new().overrides_blocking().unwrap().len();
        let left = |limiter| [remaining(limiter, "acme"), remaining(limiter, "reset")];
        assert_eq!(
            limiters.each_ref().map(left),
            [[if restores { 50 } else { 90 }, 90]; 5]
        );
        let refused = [(&TOKENS, "paused"), (&LOGIN, "eve"), (&TOKENS, "mallory")];
        let reasons = refused.map(|(limiter, one)| limiter.acquire_blocking(one).err()?.reason());
        let expected = [Reason::Pause, Reason::Lockout, Reason::Block];
        assert_eq!(
            (reasons, overrides),
            (expected.map(|one| restores.then_some(one)), restores.into())
        );
        assert!(!restores || limiters[0].peek_blocking("acme").unwrap().reset_after() == ends);
    }
}

#[test]
fn a_refund_that_empties_a_budget_is_no_loss() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    for algorithm in ALGORITHMS {
        let limiter = TOKENS.with_quota(Quota::per_hour(90).algorithm(algorithm));
        let claim = limiter.claim("acme").cost(30);
        let permit = claim.acquire_blocking().unwrap();
        // Too soon for the process to check the budget by itself.
        sandbox.advance(Duration::from_millis(100));
        permit.refund();
        sandbox.advance(Duration::from_secs(5));
        assert_eq!(remaining(&limiter, "acme"), 90, "{algorithm:?}");
    }
}

#[test]
fn a_check_that_fails_in_an_outage_is_made_again_with_the_rest() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    (0..500).for_each(|subject| drop(MONTH.acquire_blocking(subject).unwrap()));
    sandbox.set_outage(true);
    sandbox.forget();
    sandbox.set_outage(false);
    let used = |subject| MONTH.peek_blocking(subject).unwrap().used();
    assert_eq!((0..500).map(used).sum::<u64>(), 500);
}

#[test]
fn a_full_table_keeps_pauses_and_the_most_used_budgets() {
    let sandbox = Sandbox::with_config(Config::new("memory://").max_local_keys(100));
    let _entered = sandbox.enter();
    MONTH.pause_blocking("paused", 60 * MINUTE).unwrap();
    assert_eq!(admitted(&MONTH, "heavy", 900), 900);
    (0..2_000).for_each(|subject| drop(MONTH.acquire_blocking(subject).unwrap()));
    sandbox.forget();
    assert_eq!(
        [remaining(&MONTH, "paused"), remaining(&MONTH, "heavy")],
        [0, 100]
    );
}
