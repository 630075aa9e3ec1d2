//! Several attributes on one function.

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Quota, rate_limit};

use crate::{MINUTE, Outcome, admitted, refusal};

#[test]
fn a_refusal_by_one_limit_charges_none() {
    #[rate_limit(per = "30min", limit = 30, permit = long)]
    #[rate_limit(per = "minute", limit = 10)]
    fn call() -> Outcome<u64> {
        Ok(long.remaining())
    }

    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    assert_eq!(admitted(call), 10);
    sandbox.advance(MINUTE);
    assert_eq!(call().unwrap(), 19);
}

#[test]
fn the_wait_is_the_longest_of_the_stack() {
    #[rate_limit(per = "second", limit = 1)]
    #[rate_limit(per = "hour", limit = 1, name = "hourly")]
    #[rate_limit(per = "minute", limit = 1)]
    fn call() -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    let error = refusal(call);
    assert_eq!(
        (error.name(), error.retry_after()),
        ("hourly", Some(60 * MINUTE))
    );
}

#[test]
fn user_seven_and_organisation_seven_are_different_budgets() {
    #[rate_limit(per = "minute", limit = 2, key = user)]
    #[rate_limit(name = "org", quota = Quota::per_minute(5), key = org)]
    fn call(user: u32, org: u32) -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!([7, 8, 9].map(|user| admitted(|| call(user, 7))), [2, 2, 1]);
}

#[test]
fn attributes_fuse_across_others_and_under_any_path() {
    #[rate_limit(per = "day", limit = 5, permit = outer)]
    #[inline]
    /// A comment in between.
    #[cfg_attr(test, ratelimit_runtime::rate_limit(per = "hour", limit = 2))]
    #[cfg_attr(not(test), rate_limit(per = "hour", limit = 1))]
    fn call() -> Outcome<u64> {
        Ok(outer.remaining())
    }

    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    assert_eq!(admitted(call), 2);
    sandbox.advance(60 * MINUTE);
    assert_eq!(call().unwrap(), 2);
}

#[test]
fn expressions_run_once_from_top_to_bottom_before_the_body() {
    fn note<T>(log: &mut Vec<&'static str>, step: &'static str, value: T) -> T {
        log.push(step);
        value
    }

    #[rate_limit(
        cost = note(log, "cost", 1),
        key = note(log, "key", 1),
        per = "day",
        limit = note(log, "limit", 5),
        skip_if = note(log, "skip_if", false)
    )]
    #[rate_limit(name = "noted", quota = note(log, "quota", Quota::per_hour(5)))]
    fn call(log: &mut Vec<&'static str>) -> Outcome {
        note(log, "body", Ok(()))
    }

    let _entered = Sandbox::new().enter();
    let mut log = Vec::new();
    call(&mut log).unwrap();
    assert_eq!(log, ["skip_if", "limit", "key", "cost", "quota", "body"]);
}
