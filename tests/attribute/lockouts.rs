//! `lockout` and `reset_if`.

use futures::executor::block_on;
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Hashed, Limiter, Quota, rate_limit};

use crate::{MINUTE, Outcome, admitted, refusal};

fn is_right(result: &Outcome<bool>) -> bool {
    matches!(result, Ok(true))
}

#[rate_limit(per = "minute", limit = 3, key = Hashed(account), lockout = ["5m", "1h"], reset_if = is_right)]
fn blocking(account: &str, password: &str) -> Outcome<bool> {
    Ok(password == "right")
}

#[rate_limit(per = "minute", limit = 3, key = Hashed(account), lockout = ["5m", "1h"], reset_if = is_right)]
async fn awaited(account: &str, password: &str) -> Outcome<bool> {
    Ok(password == "right")
}

#[test]
fn lockouts_grow_until_a_success_clears_the_usage_and_the_strikes() {
    for log_in in [blocking, |account: &str, password: &str| {
        block_on(awaited(account, password))
    }] {
        let sandbox = Sandbox::new();
        let _entered = sandbox.enter();
        let offend = || {
            assert_eq!(admitted(|| log_in("ann", "wrong")), 3);
            assert!(log_in("bob", "right").unwrap());
            let wait = log_in("ann", "right").unwrap_err().retry_after().unwrap();
            sandbox.advance(wait);
            wait.as_secs() / 60
        };
        assert_eq!([offend(), offend(), offend()], [5, 60, 60]);
        for password in ["wrong", "wrong", "right"] {
            log_in("ann", password).unwrap();
        }
        assert_eq!([offend(), offend()], [5, 60]);
    }
}

#[test]
fn a_skipped_call_passes_a_lockout_and_does_not_lift_it() {
    #[rate_limit(per = "minute", limit = 1, lockout = "1h", skip_if = is_staff, reset_if = is_right)]
    fn log_in(is_staff: bool) -> Outcome<bool> {
        Ok(is_staff)
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(
        [admitted(|| log_in(false)), admitted(|| log_in(true))],
        [1, 100]
    );
    assert_eq!(refusal(|| log_in(false)).retry_after(), Some(60 * MINUTE));
}

#[test]
fn a_success_clears_only_its_own_limit_and_a_fallback_clears_nothing() {
    static GUESSES: Limiter = Limiter::new("guesses", Quota::per_minute(2));

    #[rate_limit(limiter = GUESSES, lockout = ["1h"], reset_if = Result::is_ok, fallback = |_| Ok("refused"))]
    #[rate_limit(per = "minute", limit = 5)]
    fn log_in(is_right: bool) -> Result<&'static str, ()> {
        is_right.then_some("welcome").ok_or(())
    }

    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    assert_eq!((0..9).filter(|_| log_in(true) == Ok("welcome")).count(), 5);
    sandbox.advance(MINUTE);
    assert_eq!(
        [false, false, true].map(log_in),
        [Err(()), Err(()), Ok("refused")]
    );
    sandbox.advance(59 * MINUTE);
    assert_eq!(log_in(true), Ok("refused"));
}
