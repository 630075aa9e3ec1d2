//! Generated code trips no lint and silences none: an `#[allow]` under `forbid` is an error.

#![deny(clippy::pedantic, clippy::nursery)]
#![forbid(
    let_underscore_drop,
    redundant_semicolons,
    trivial_casts,
    unreachable_code,
    unsafe_code,
    unused_braces,
    unused_mut,
    unused_parens,
    unused_qualifications,
    unused_results,
    unused_variables,
    clippy::used_underscore_binding
)]

use futures::executor::block_on;
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Hashed, Limiter, Quota, RateLimitError, rate_limit};

use crate::Outcome;

static SHARED: Limiter = Limiter::new("shared", Quota::per_day(1));

#[rate_limit(per = "day", limit = 1)]
#[rustfmt::skip]
fn one_line() -> Outcome<u8> { "1".parse().or(Ok(0)) }

#[rate_limit(per = "day", limit = limit, key = (name, Hashed(name)), cost = name.len())]
#[rate_limit(limiter = &SHARED, key = "user:{name}", skip_if = limit > 9, lease, wait = "1s")]
fn starts_with_an_item(name: &str, limit: u64) -> Outcome<u8> {
    const ONE: u8 = 1;
    Ok(ONE)
}

fn nothing(error: RateLimitError) {
    drop(error);
}

#[rate_limit(name = "lints", quota = Quota::per_day(1), fallback = nothing, refund_if = |()| false)]
async fn wrapped(_guard: String, _: String, mut count: u8, seen: &mut Vec<u8>) {
    count += 1;
    seen.push(count);
}

#[rate_limit(per = "day", limit = 1, fallback = async |_| 0, permit = permit)]
async fn with_permit() -> u64 {
    permit.limit()
}

#[test]
fn lint_clean_functions_are_limited_like_any_other() {
    let _entered = Sandbox::new().enter();
    let mut seen = Vec::new();
    for admitted in [true, false] {
        assert_eq!(one_line().is_ok(), admitted);
        assert_eq!(starts_with_an_item("a", 1).is_ok(), admitted);
        assert_eq!(block_on(with_permit()), u64::from(admitted));
        block_on(wrapped(String::new(), String::new(), 0, &mut seen));
    }
    assert_eq!(seen, [1]);
}
