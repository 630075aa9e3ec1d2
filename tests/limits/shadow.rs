use std::io::{Read, Seek};
use std::sync::Arc;

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Limiter, OnOutage, Quota, acquire_all_blocking};

use crate::children::{output, role, spawn};
use crate::stores::{HOUR, on_every_store, remaining};

#[test]
fn a_shadow_limit_counts_what_it_would_admit_and_refuses_nothing() {
    on_every_store(|store| {
        // Even the name is the same.
        let (enforcing, shadow) = (
            store.limiter("api", 4),
            store.limiter("api", 2).shadow(true),
        );
        let calls =
            [(); 5].map(|()| acquire_all_blocking([shadow.claim("a"), enforcing.claim("a")]).ok());
        let verdicts = calls.map(|permits| permits.map(|permits| permits[0].would_refuse()));
        assert_eq!(
            verdicts,
            [Some(false), Some(false), Some(true), Some(true), None]
        );
    });
}

#[test]
fn a_call_that_is_refused_costs_a_shadow_limit_nothing() {
    on_every_store(|store| {
        let (enforcing, shadow) = (
            store.limiter("old", 1),
            store.limiter("new", 9).shadow(true),
        );
        let passed = (0..5)
            .filter(|_| acquire_all_blocking([shadow.claim("a"), enforcing.claim("a")]).is_ok());
        assert_eq!((passed.count(), remaining(&shadow, "a")), (1, 8));
    });
}

#[test]
fn a_shadow_limit_refuses_nothing_for_any_reason() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let shadow = Limiter::new("trial", Quota::per_hour(1))
        .shadow(true)
        .on_outage(OnOutage::Deny);
    let would_refuse = |claim: ratelimit_runtime::Claim| {
        claim.wait(HOUR).acquire_blocking().unwrap().would_refuse()
    };
    assert!(!would_refuse(shadow.claim("a")));
    assert!(would_refuse(shadow.claim("a")));
    assert!(would_refuse(shadow.claim("b").cost(2)));
    assert!(would_refuse(
        shadow.with_quota(Quota::per_hour(u64::MAX)).claim("b")
    ));
    sandbox.set_outage(true);
    assert!(would_refuse(shadow.claim("b")));
}

#[test]
fn what_would_have_been_refused_is_logged_without_its_key() {
    if role().is_none() {
        return drop(output(spawn("log", &[])));
    }
    let log = Arc::new(tempfile::tempfile().unwrap());
    tracing_subscriber::fmt()
        .with_writer(Arc::clone(&log))
        .init();
    let _entered = Sandbox::new().enter();
    let shadow = Limiter::new("trial", Quota::per_hour(1)).shadow(true);
    (0..3).for_each(|_| drop(shadow.acquire_blocking("alice").unwrap()));

    let mut text = String::new();
    (&*log).rewind().unwrap();
    (&*log).read_to_string(&mut text).unwrap();
    assert_eq!(text.matches("would have refused").count(), 2, "{text}");
    assert!(text.contains("trial") && !text.contains("alice"), "{text}");
}
