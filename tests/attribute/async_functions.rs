//! `async fn`.

use std::cell::Cell;

use futures::executor::block_on;
use ratelimit_runtime::rate_limit;
use ratelimit_runtime::testing::Sandbox;

use crate::{Outcome, admitted, assert_send};

async fn look_up(id: u32) -> Outcome<u32> {
    Ok(id)
}

#[rate_limit(per = "day", limit = look_up(4).await?, key = "user:{id}", cost = look_up(2).await?)]
#[rate_limit(per = "day", limit = 9, key = ("user:{id}", look_up(id).await?), skip_if = look_up(id).await? == 0)]
async fn awaiting(id: u32) -> Outcome {
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn expressions_may_await_and_the_future_can_be_spawned() {
    let sandbox = Sandbox::new();
    let mut passed = Vec::new();
    for id in [1, 1, 1, 2] {
        passed.push(
            tokio::spawn(sandbox.scope(awaiting(id)))
                .await
                .unwrap()
                .is_ok(),
        );
    }
    assert_eq!(passed, [true, true, false, true]);
}

#[test]
fn a_future_that_is_never_polled_costs_nothing() {
    let _entered = Sandbox::new().enter();
    drop([awaiting(1), awaiting(1)]);
    assert_eq!(admitted(|| block_on(awaiting(1))), 2);
}

#[test]
fn a_key_need_not_be_sync() {
    #[rate_limit(per = "day", limit = 1, key = "request:{request:?}")]
    async fn call(request: Cell<u8>) -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(admitted(|| block_on(assert_send(call(Cell::new(1))))), 1);
}

/// A web handler may await any of these. None is polled here.
#[cfg(feature = "plans")]
#[test]
fn the_futures_of_an_admin_page_and_of_a_plan_are_send() {
    use ratelimit_runtime::control::{Control, NewPlans, Override, Subject};
    use ratelimit_runtime::{Limiter, alerts};

    fn send(_: impl Future + Send) {}
    let (control, subject, span) = (Control::new(), Subject::of("ann"), std::time::Duration::MAX);
    send(control.fleet(span));
    send(control.overrides());
    send(control.log());
    send(control.usage(&subject));
    send(control.usage_on_plan(&subject, "free"));
    send(control.plans());
    send(control.apply_plans(NewPlans::new("version = 1\na.b = '1/day'".parse().unwrap())));
    send(control.alerts());
    send(control.set(Override::limit("api", 1), span));
    send(control.unset("api", None));
    send(control.unblock(&subject));
    send(control.reset("api", None));
    send(control.diagnose());
    send(control.watch(span).refresh());
    send(alerts().next());

    let claim = || Limiter::planned("api").claim("ann").on_plan("free");
    send(claim().acquire());
    send(claim().peek());
    send(claim().reset());
}

#[test]
fn the_check_is_small_and_shares_its_room_with_the_body() {
    async fn large() -> Outcome {
        let buffer = [0_u8; 4096];
        async {}.await;
        std::hint::black_box(&buffer);
        Ok(())
    }

    #[rate_limit(per = "day", limit = 1, key = "user:{id}")]
    async fn empty(id: u64) -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "day", limit = 1, key = "user:{id}")]
    async fn around_large(id: u64) -> Outcome {
        large().await
    }

    assert!(
        size_of_val(&empty(1)) <= 512,
        "{} bytes",
        size_of_val(&empty(1))
    );
    assert!(size_of_val(&around_large(1)) <= size_of_val(&large()) + 64);
}

#[test]
fn instrument_may_stand_on_either_side() {
    #[tracing::instrument(skip(_guard), err)]
    #[rate_limit(per = "day", limit = 2, key = id)]
    async fn above(id: u32, _guard: &str) -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "day", limit = 2, key = id, refund_if = Result::is_err)]
    #[tracing::instrument(skip(_guard), err)]
    async fn below(id: u32, _guard: &str, _: Sandbox) -> Outcome {
        Ok(())
    }

    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    assert_eq!(admitted(|| block_on(assert_send(above(1, "")))), 2);
    assert_eq!(
        admitted(|| block_on(assert_send(below(1, "", sandbox.clone())))),
        2
    );
}
