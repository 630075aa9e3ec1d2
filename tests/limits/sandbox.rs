use std::thread;

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Config, DecidedBy, ErrorKind, Limiter, OnOutage, Quota, ping_blocking};

use crate::stores::{HOUR, admitted, remaining};

const LIMITER: Limiter = Limiter::new("sandbox", Quota::per_hour(10));

#[test]
fn sandboxes_are_separate_and_nest_in_any_order() {
    let (outer, inner) = (Sandbox::new(), Sandbox::new());
    let in_outer = outer.enter();
    let permit = LIMITER.claim("a").cost(4).acquire_blocking().unwrap();
    let in_inner = inner.enter();
    admitted(&LIMITER, "a", 1);
    drop(in_outer);
    permit.settle(3);
    assert_eq!(remaining(&LIMITER, "a"), 9);
    drop(in_inner);
    let _in_outer = outer.enter();
    assert_eq!(remaining(&LIMITER, "a"), 7);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sandbox_can_be_carried_into_tasks_and_threads() {
    let sandbox = Sandbox::new();
    let task = sandbox.scope(async {
        tokio::task::yield_now().await;
        LIMITER.acquire("a").await
    });
    tokio::spawn(task).await.unwrap().unwrap();
    let left = thread::spawn(move || {
        let _entered = sandbox.enter();
        LIMITER.acquire_blocking("a").unwrap().remaining()
    });
    assert_eq!(left.join().unwrap(), 8);
}

#[test]
fn a_simulated_outage_follows_each_policy_and_the_store_keeps_its_counts() {
    let sandbox = Sandbox::with_config(
        Config::new("redis://unused")
            .on_outage(OnOutage::Local)
            .instances(3),
    );
    let _entered = sandbox.enter();
    admitted(&LIMITER, "a", 2);

    sandbox.set_outage(true);
    assert!(ping_blocking().is_err());
    let permit = LIMITER.acquire_blocking("a").unwrap();
    assert_eq!(permit.decided_by(), DecidedBy::Outage);
    permit.refund();
    assert_eq!(admitted(&LIMITER, "a", 20), 4);
    assert_eq!(admitted(&LIMITER.on_outage(OnOutage::Allow), "a", 20), 20);
    assert_eq!(
        LIMITER
            .on_outage(OnOutage::Deny)
            .acquire_blocking("a")
            .unwrap_err()
            .kind(),
        ErrorKind::Unavailable
    );
    assert_eq!(
        LIMITER
            .claim("b")
            .cost(5)
            .acquire_blocking()
            .unwrap_err()
            .kind(),
        ErrorKind::Unavailable
    );

    sandbox.set_outage(false);
    assert_eq!(remaining(&LIMITER, "a"), 8);
}

#[test]
fn what_was_refused_or_paused_stays_so_in_a_simulated_outage() {
    for policy in [OnOutage::Local, OnOutage::Allow] {
        let sandbox = Sandbox::with_config(Config::new("memory://").on_outage(policy));
        let _entered = sandbox.enter();
        assert_eq!(admitted(&LIMITER, "exhausted", 11), 10);
        LIMITER.pause_blocking("paused", HOUR).unwrap();

        sandbox.set_outage(true);
        let passing = || ["exhausted", "paused", "new"].map(|key| admitted(&LIMITER, key, 1));
        assert_eq!(passing(), [0, 0, 1]);
        sandbox.advance(HOUR);
        assert_eq!(passing(), [1, 1, 1]);
    }
}
