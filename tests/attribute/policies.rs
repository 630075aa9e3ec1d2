//! `skip_if`, `shadow`, `on_outage`, `lease` and `wait`.

use std::pin::pin;
use std::thread;
use std::time::Duration;

use futures::FutureExt;
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{DecidedBy, ErrorKind, Limiter, Quota, rate_limit};

use crate::{MINUTE, Outcome, SECOND, admitted, refusal};

#[test]
fn nothing_of_a_skipped_limit_is_evaluated() {
    fn untouched<T>() -> T {
        panic!("evaluated");
    }

    #[rate_limit(
        skip_if = skip,
        limiter = untouched::<Limiter>(),
        quota = untouched::<Quota>(),
        key = untouched::<u8>(),
        cost = untouched::<u8>(),
        refund_if = untouched::<fn(&Outcome<DecidedBy>) -> bool>()
    )]
    #[rate_limit(skip_if = skip, per = "day", limit = untouched::<u8>(), permit = permit)]
    fn call(skip: bool) -> Outcome<DecidedBy> {
        Ok(permit.decided_by())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(call(true).unwrap(), DecidedBy::Unlimited);
}

#[test]
fn skipping_one_limit_leaves_the_others_in_force() {
    #[rate_limit(per = "day", limit = 2, skip_if = admin)]
    #[rate_limit(per = "hour", limit = 5)]
    fn call(admin: bool) -> Outcome {
        Ok(())
    }

    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    assert_eq!(admitted(|| call(true)), 5);
    sandbox.advance(60 * MINUTE);
    assert_eq!(admitted(|| call(false)), 2);
}

#[test]
fn a_shadow_limit_reports_and_never_refuses() {
    static SHARED: Limiter = Limiter::new("shared", Quota::per_day(1));

    #[rate_limit(per = "day", limit = 2, shadow = true, permit = trial)]
    #[rate_limit(limiter = SHARED, shadow)]
    #[rate_limit(per = "day", limit = 4, shadow = false)]
    fn call() -> Outcome<bool> {
        Ok(trial.would_refuse())
    }

    let _entered = Sandbox::new().enter();
    let outcomes = [(); 5].map(|()| call().ok());
    assert_eq!(
        outcomes,
        [Some(false), Some(false), Some(true), Some(true), None]
    );
    assert!(SHARED.acquire_blocking(()).is_ok());
}

#[test]
fn each_limit_has_its_own_outage_policy() {
    #[rate_limit(per = "day", limit = 2, on_outage = "local", permit = permit)]
    fn local() -> Outcome<DecidedBy> {
        Ok(permit.decided_by())
    }
    #[rate_limit(per = "day", limit = 2, on_outage = "allow")]
    fn allow() -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "day", limit = 2, on_outage = "allow")]
    #[rate_limit(per = "hour", limit = 2, on_outage = "Deny")]
    fn deny() -> Outcome {
        Ok(())
    }

    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    sandbox.set_outage(true);
    assert_eq!(local().unwrap(), DecidedBy::Outage);
    assert_eq!((admitted(local), admitted(allow)), (1, 100));
    assert_eq!(deny().unwrap_err().kind(), ErrorKind::Unavailable);
    sandbox.set_outage(false);
    assert_eq!(admitted(deny), 2);
}

#[test]
fn a_leased_limit_is_spent_locally() {
    let server = test_servers::Server::start();
    let config = ratelimit_runtime::Config::new(server.url()).timeout(MINUTE);
    let runtime = ratelimit_runtime::Runtime::new(config).unwrap();
    let limiter = Limiter::new("busy", Quota::per_hour(1_000_000)).with_runtime(&runtime);

    #[rate_limit(limiter = limiter, lease = true, permit = permit)]
    fn leased(limiter: &Limiter) -> Outcome<DecidedBy> {
        Ok(permit.decided_by())
    }
    #[rate_limit(limiter = limiter, lease = false, key = 1, permit = permit)]
    fn exact(limiter: &Limiter) -> Outcome<DecidedBy> {
        Ok(permit.decided_by())
    }

    assert!((0..10_000).any(|_| leased(&limiter).unwrap() == DecidedBy::Lease));
    let limiter = limiter.lease(true);
    assert!((0..200).all(|_| exact(&limiter).unwrap() == DecidedBy::Redis));
}

#[test]
fn an_async_call_waits_for_its_permit() {
    #[rate_limit(per = "minute", limit = 1, skip_if = true)]
    #[rate_limit(per = "minute", limit = 1, wait = "90s")]
    async fn call() -> Outcome {
        Ok(())
    }

    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    call().now_or_never().unwrap().unwrap();
    let mut waiter = pin!(call());
    assert!(waiter.as_mut().now_or_never().is_none());
    sandbox.advance(59 * SECOND);
    assert!(waiter.as_mut().now_or_never().is_none());
    sandbox.advance(SECOND);
    futures::executor::block_on(waiter).unwrap();
}

#[test]
fn a_blocking_call_waits_only_if_that_could_help() {
    #[rate_limit(per = "minute", limit = 1, wait = patience)]
    fn call(patience: Duration) -> Outcome {
        Ok(())
    }

    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    assert_eq!(refusal(|| call(SECOND)).retry_after(), Some(MINUTE));
    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            let _entered = sandbox.enter();
            call(2 * MINUTE)
        });
        while sandbox.waiting() == 0 && !waiter.is_finished() {
            thread::yield_now();
        }
        sandbox.advance(MINUTE);
        waiter.join().unwrap().unwrap();
    });
}
