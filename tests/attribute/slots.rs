//! `concurrent`.

use std::future::pending;
use std::panic;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{ErrorKind, Slot, rate_limit};

use crate::{Outcome, admitted, assert_send};

#[test]
fn a_function_holds_its_slot_until_it_returns_or_panics() {
    /// Calls itself until it is refused, and says how deep it came.
    #[rate_limit(concurrent = 3)]
    fn nest(panics: bool) -> Outcome<u8> {
        match nest(panics) {
            Ok(depth) => Ok(depth + 1),
            Err(_) if panics => panic::resume_unwind(Box::new(())),
            Err(_) => Ok(1),
        }
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(nest(false).unwrap(), 3);
    assert!(panic::catch_unwind(|| nest(true)).is_err());
    assert_eq!(nest(false).unwrap(), 3);
}

#[test]
fn a_future_of_any_shape_holds_its_slot_until_it_is_dropped() {
    #[rate_limit(concurrent = 1)]
    async fn plain() -> Outcome {
        pending().await
    }
    #[rate_limit(concurrent = 1)]
    fn boxed() -> BoxFuture<'static, Outcome> {
        Box::pin(async { pending().await })
    }
    #[rate_limit(concurrent = 1)]
    #[expect(clippy::manual_async_fn)]
    fn opaque() -> impl Future<Output = Outcome> {
        async { pending().await }
    }
    #[async_trait]
    trait Service {
        #[rate_limit(concurrent = 1)]
        async fn call(&self) -> Outcome {
            pending().await
        }
    }
    impl Service for () {}

    let _entered = Sandbox::new().enter();
    let shapes: [fn() -> BoxFuture<'static, Outcome>; 4] = [
        || assert_send(plain()).boxed(),
        boxed,
        || opaque().boxed(),
        || ().call(),
    ];
    for (shape, call) in shapes.into_iter().enumerate() {
        for _ in 0..2 {
            let mut running = call();
            assert!((&mut running).now_or_never().is_none(), "shape {shape}");
            let refused = call()
                .now_or_never()
                .map(|result| result.unwrap_err().kind());
            assert_eq!(refused, Some(ErrorKind::Busy), "shape {shape}");
        }
    }
}

#[test]
fn a_bound_slot_goes_where_it_is_moved_and_takes_expressions() {
    #[rate_limit(concurrent = slots, key = tenant, cost = cost, skip_if = tenant == "staff", permit = slot)]
    fn open(tenant: &str, slots: usize, cost: u8) -> Outcome<Slot> {
        Ok(slot)
    }

    let _entered = Sandbox::new().enter();
    let fill = |tenant, slots, cost| Vec::from_iter((0..9).flat_map(|_| open(tenant, slots, cost)));
    let taken = fill("a", 5, 2);
    assert_eq!((taken.len(), taken[1].remaining()), (2, 1));
    assert_eq!(fill("a", 5, 1).len(), 1);
    assert_eq!(fill("a", 7, 1).len(), 3);
    assert_eq!([fill("b", 5, 1).len(), fill("staff", 5, 1).len()], [5, 9]);
    drop(taken);
    assert_eq!(fill("a", 5, 1).len(), 5);
}

#[test]
fn a_busy_call_falls_back_and_is_not_charged_to_the_rate() {
    #[rate_limit(concurrent = 1, fallback = |error| Err(error.kind()))]
    #[rate_limit(per = "minute", limit = 3)]
    fn run(inside: &dyn Fn()) -> Result<(), ErrorKind> {
        inside();
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    run(&|| assert_eq!(run(&|| ()), Err(ErrorKind::Busy))).unwrap();
    assert_eq!(admitted(|| run(&|| ())), 2);
    assert_eq!(run(&|| ()), Err(ErrorKind::Exceeded));
}

#[test]
fn a_call_waits_for_a_slot() {
    #[rate_limit(concurrent = 1, wait = "1m", permit = slot)]
    async fn open() -> Outcome<Slot> {
        Ok(slot)
    }

    let _entered = Sandbox::new().enter();
    let first = open().now_or_never().unwrap().unwrap();
    let mut second = open().boxed();
    assert!((&mut second).now_or_never().is_none());
    drop(first);
    assert!(second.now_or_never().unwrap().is_ok());
}

#[test]
fn busy_slots_are_named_wherever_they_stand_in_a_stack() {
    #[rate_limit(name = "rate", per = "hour", limit = 100)]
    #[rate_limit(name = "roomy", concurrent = 5)]
    #[rate_limit(name = "narrow", concurrent = 1)]
    fn nest(depth: u8) -> Outcome {
        if depth == 0 { Ok(()) } else { nest(depth - 1) }
    }

    let _sandbox = Sandbox::new().enter();
    let error = nest(1).unwrap_err();
    assert_eq!((error.kind(), error.name()), (ErrorKind::Busy, "narrow"));
}
