//! `per`, `limit`, `quota`, `limiter`, `algorithm`, `burst`, `slices` and `cost`.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{ErrorKind, Limiter, Quota, rate_limit};

use crate::{MINUTE, Outcome, SECOND, admitted, refusal};

#[test]
fn the_body_runs_only_for_admitted_calls() {
    #[rate_limit(per = "1h 30 Minutes", limit = 3)]
    fn count(runs: &mut u32) -> Outcome {
        *runs += 1;
        Ok(())
    }

    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let mut runs = 0;
    let error = refusal(|| count(&mut runs));
    assert_eq!((runs, error.kind()), (3, ErrorKind::Exceeded));
    assert_eq!(error.retry_after(), Some(90 * MINUTE));
    sandbox.advance(90 * MINUTE);
    assert_eq!(admitted(|| count(&mut runs)), 3);
}

#[test]
fn a_limit_is_an_integer_of_any_type() {
    const SMALL: u8 = 2;

    #[rate_limit(per = "day", limit = SMALL)]
    fn constant() -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "day", limit = if paying { 7 } else { 1 }, key = paying)]
    fn untyped(paying: bool) -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "day", limit = limit)]
    fn borrowed(limit: &NonZeroU16) -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(admitted(constant), 2);
    assert_eq!(
        (admitted(|| untyped(true)), admitted(|| untyped(false))),
        (7, 1)
    );
    assert_eq!(admitted(|| borrowed(&NonZeroU16::new(4).unwrap())), 4);
}

#[test]
fn a_computed_limit_out_of_range_never_wraps_into_range() {
    #[rate_limit(per = "day", limit = limit)]
    fn call(limit: i128) -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    for none in [0, -1, i128::MIN] {
        assert_eq!(call(none).unwrap_err().kind(), ErrorKind::Never, "{none}");
    }
    for absurd in [1_000_000_000_001, u64::MAX.into(), (1 << 64) + 5, i128::MAX] {
        assert_eq!(
            call(absurd).unwrap_err().kind(),
            ErrorKind::Invalid,
            "{absurd}"
        );
    }
    assert!(call(1_000_000_000_000).is_ok());
}

#[test]
fn a_cost_is_charged_whole_or_not_at_all() {
    #[rate_limit(per = "minute", limit = 10, cost = cost)]
    fn call(cost: i64) -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "minute", limit = 10, cost = 3)]
    fn fixed() -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(call(100).unwrap_err().kind(), ErrorKind::Never);
    assert!(call(8).is_ok());
    assert_eq!(call(-5).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(call(5).unwrap_err().kind(), ErrorKind::Exceeded);
    assert_eq!(admitted(|| call(1)), 2);
    assert_eq!(admitted(|| call(0)), 100);
    assert_eq!(admitted(fixed), 3);
}

#[test]
fn each_algorithm_gives_permits_back_in_its_own_way() {
    /// How many calls pass at 60 s, after one at 0 s and all that fit at 30 s.
    macro_rules! regained {
        ($($argument:tt)*) => {{
            #[rate_limit(limit = 4, $($argument)*)]
            fn call() -> Outcome {
                Ok(())
            }
            let sandbox = Sandbox::new();
            let _entered = sandbox.enter();
            call().unwrap();
            sandbox.advance(30 * SECOND);
            admitted(call);
            sandbox.advance(30 * SECOND + Duration::from_millis(1));
            admitted(call)
        }};
    }

    assert_eq!(regained!(per = "60s", algorithm = "counter"), 4);
    assert_eq!(regained!(per = "60s", algorithm = "Sliding Log"), 1);
    assert_eq!(regained!(per = "60s", algorithm = "token-bucket"), 2);
    assert_eq!(regained!(per = "60s"), 4, "a counter from a minute up");
    assert_eq!(regained!(per = "59s"), 1, "a sliding log below that");
}

#[test]
fn the_attribute_spells_the_same_quota_as_the_builder() {
    use ratelimit_runtime::Algorithm::{FixedWindow, SlidingWindow};

    #[rate_limit(per = "hour", limit = 3, algorithm = "fixed_window", name = "fixed")]
    fn fixed() -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "hour", limit = 3, algorithm = "sliding_window", slices = slices)]
    fn sliced(slices: i64) -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    let twin = Limiter::new("fixed", Quota::per_hour(3).algorithm(FixedWindow));
    twin.acquire_blocking(()).unwrap();
    assert_eq!(admitted(fixed), 2);

    let twin = Limiter::new(
        "sliced",
        Quota::per_hour(3).algorithm(SlidingWindow).slices(2),
    );
    let expected = refusal(|| twin.acquire_blocking(())).retry_after();
    assert_eq!(refusal(|| sliced(2)).retry_after(), expected);
    for absurd in [-1, 0, (1 << 32) + 2] {
        assert_eq!(
            sliced(absurd).unwrap_err().kind(),
            ErrorKind::Invalid,
            "{absurd}"
        );
    }
}

#[test]
fn burst_is_the_capacity_of_the_bucket() {
    #[rate_limit(per = "second", limit = 2, algorithm = "token_bucket", burst = burst, key = burst)]
    fn call(burst: i32) -> Outcome {
        Ok(())
    }

    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    assert_eq!(admitted(|| call(15)), 15);
    sandbox.advance(SECOND);
    assert_eq!(admitted(|| call(15)), 2);
    assert_eq!((admitted(|| call(0)), admitted(|| call(-3))), (0, 0));
}

#[test]
fn a_quota_may_come_from_the_arguments() {
    #[rate_limit(name = "plan", quota = plan, key = org)]
    fn call(org: u32, plan: &Quota) -> Outcome {
        Ok(())
    }
    #[rate_limit(name = "bucket", quota = plan, algorithm = "token_bucket", burst = 9)]
    fn bursting(plan: Quota) -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(admitted(|| call(1, &Quota::per_day(3))), 3);
    assert_eq!(
        admitted(|| call(1, &Quota::per_day(5))),
        2,
        "an upgrade keeps what was used"
    );
    assert_eq!(admitted(|| call(2, &Quota::unlimited())), 100);
    assert_eq!(admitted(|| bursting(Quota::per_day(3))), 9);
}

#[test]
fn a_limiter_is_shared_with_code_that_has_no_attribute() {
    static API: Limiter = Limiter::new("api", Quota::per_minute(3));

    struct State {
        api: Arc<Limiter>,
    }

    #[rate_limit(limiter = API, key = user)]
    fn from_static(user: u32) -> Outcome {
        Ok(())
    }
    #[rate_limit(limiter = state.api, key = user)]
    fn from_field(state: &State, user: u32) -> Outcome {
        Ok(())
    }
    #[rate_limit(limiter = &API, quota = Quota::per_minute(5), key = user)]
    fn raised(user: u32) -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    let state = State {
        api: Arc::new(API.clone()),
    };
    API.acquire_blocking(7).unwrap();
    from_static(7).unwrap();
    assert_eq!(admitted(|| from_field(&state, 7)), 1);
    assert_eq!(admitted(|| raised(7)), 2);
    API.reset_blocking(7).unwrap();
    assert_eq!(admitted(|| from_static(7)), 3);
}
