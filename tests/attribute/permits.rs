//! `permit` and `refund_if`.

use std::cell::Cell;
use std::fmt::Display;

use futures::executor::block_on;
use ratelimit_runtime::rate_limit;
use ratelimit_runtime::testing::Sandbox;

use crate::{Outcome, admitted, assert_send};

#[test]
fn the_body_settles_what_it_really_used() {
    #[rate_limit(per = "day", limit = 100, cost = 50, permit = tokens)]
    #[rate_limit(per = "day", limit = 10, permit = calls)]
    fn complete(used: u64) -> Outcome<(u64, u64)> {
        let remaining = (tokens.remaining(), calls.remaining());
        tokens.settle(used);
        Ok(remaining)
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(complete(10).unwrap(), (50, 9));
    assert_eq!(complete(60).unwrap(), (40, 8));
    assert!(complete(1).is_err());
}

#[test]
fn only_failed_logins_count_however_the_body_leaves() {
    #[rate_limit(per = "hour", limit = 3, refund_if = Result::is_ok)]
    fn login(pin: &str) -> anyhow::Result<()> {
        if pin.parse::<u32>()? == 1234 {
            return Ok(());
        }
        anyhow::bail!("wrong pin")
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(admitted(|| login("1234")), 100);
    for wrong in ["1", "letters", "2"] {
        assert!(
            !login(wrong)
                .unwrap_err()
                .is::<ratelimit_runtime::RateLimitError>()
        );
    }
    assert_eq!(admitted(|| login("1234")), 0);
}

#[test]
fn a_refund_goes_to_its_own_limit() {
    #[rate_limit(per = "day", limit = 5, permit = all)]
    #[rate_limit(per = "hour", limit = 2, refund_if = |hit| matches!(hit, Ok((true, _))))]
    async fn fetch(cached: bool) -> Outcome<(bool, u64)> {
        Ok((cached, all.remaining()))
    }

    let _entered = Sandbox::new().enter();
    let outcomes = [true, true, false, false, true].map(|cached| block_on(fetch(cached)).ok());
    let remaining = outcomes.map(|outcome| outcome.map(|(_, remaining)| remaining));
    assert_eq!(remaining, [Some(4), Some(3), Some(2), Some(1), None]);
}

#[test]
fn a_cancelled_or_panicking_body_keeps_its_charge() {
    use futures::FutureExt;

    #[rate_limit(per = "day", limit = 2, refund_if = |_| true)]
    async fn call(panics: bool) -> Outcome {
        assert!(!panics, "the body panics");
        std::future::pending().await
    }

    let _entered = Sandbox::new().enter();
    assert!(call(false).now_or_never().is_none());
    assert!(std::panic::catch_unwind(|| block_on(call(true))).is_err());
    assert!(call(false).now_or_never().unwrap().is_err());
}

#[test]
fn a_wrapped_body_still_borrows_coerces_and_infers() {
    struct Store(Vec<u8>);

    impl Store {
        #[rate_limit(per = "day", limit = 1, refund_if = Result::is_ok)]
        fn first(&mut self) -> Outcome<&mut u8> {
            Ok(&mut self.0[0])
        }

        #[rate_limit(per = "day", limit = 1, refund_if = Result::is_ok)]
        async fn shown(
            &self,
            mut at: usize,
            #[cfg(not(test))] absent: u8,
        ) -> Outcome<Box<dyn Display>> {
            if at == 0 {
                return Ok(Box::new("none"));
            }
            at -= 1;
            Ok(Box::new(self.0[at]))
        }

        #[rate_limit(per = "day", limit = 1, refund_if = Result::is_ok)]
        async fn adder(self) -> Outcome<impl Fn(u8) -> u8> {
            Ok(move |other| self.0[0] + other)
        }
    }

    let _entered = Sandbox::new().enter();
    let mut store = Store(vec![1]);
    *store.first().unwrap() += 1;
    assert_eq!(
        [0, 1].map(|at| block_on(store.shown(at)).unwrap().to_string()),
        ["none", "2"]
    );
    assert_eq!(block_on(store.adder()).unwrap()(3), 5);
}

#[test]
fn a_wrapped_future_is_send_without_its_arguments_being_sync() {
    #[rate_limit(per = "day", limit = 1, key = request.get(), refund_if = Result::is_ok)]
    async fn call(request: Cell<u8>) -> Outcome<u8> {
        async {}.await;
        Ok(request.get())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(admitted(|| block_on(assert_send(call(Cell::new(1))))), 100);
}
