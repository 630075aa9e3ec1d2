//! Slots and lockouts where the keys are spread over several servers.

use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::{ConcurrencyLimiter, Limiter, Quota, Reason, Runtime, acquire_all};
use test_servers::{Cluster, Nutcracker};

use crate::caller::*;

const STEPS: [Duration; 2] = [Duration::from_secs(7_200), Duration::from_secs(86_400)];

/// Enough subjects that some stacks span two servers.
const SUBJECTS: [&str; 6] = ["ann", "bob", "cy", "di", "ed", "flo"];

fn assert_slots_stack_exactly(runtime: &Runtime) {
    let slots = ConcurrencyLimiter::new("streams", 3).with_runtime(runtime);
    let rate = Limiter::new("site", Quota::per_hour(4)).with_runtime(runtime);
    for (subject, other) in SUBJECTS.into_iter().zip(["ann", "u", "v", "w", "x", "y"]) {
        let call = || slots.claim(subject).and(rate.claim(other));
        let state = || {
            runtime.flush_blocking().unwrap();
            let held = slots.peek_blocking(subject).unwrap().used();
            (held, rate.peek_blocking(other).unwrap().used())
        };
        let taken = Vec::from_iter((0..9).flat_map(|_| call().acquire_blocking()));
        assert_eq!((taken.len(), state()), (3, (3, 3)));
        drop(taken);
        let burst = block_on(join_all((0..30).map(|_| call().acquire())));
        assert_eq!((burst.iter().flatten().count(), state()), (1, (1, 4)));
        drop(burst);
        assert_eq!(state(), (0, 4));
    }
}

fn assert_one_strike_each(runtime: &Runtime) {
    let login = Limiter::new("login", Quota::per_hour(5)).lockout(&STEPS);
    let login = login.with_runtime(runtime);
    let site = Limiter::new("logins", Quota::per_hour(10_000)).with_runtime(runtime);
    for subject in SUBJECTS {
        for _ in 0..2 {
            let guesses = (0..50).map(|_| acquire_all([site.claim(()), login.claim(subject)]));
            assert_eq!(block_on(join_all(guesses)).iter().flatten().count(), 5);
            let status = login.peek_blocking(subject).unwrap();
            assert_eq!(status.reason(), Some(Reason::Lockout));
            assert!((STEPS[0] / 2..=STEPS[0]).contains(&status.retry_after().unwrap()));
            login.reset_blocking(subject).unwrap();
        }
    }
    runtime.flush_blocking().unwrap();
    assert_eq!(site.peek_blocking(()).unwrap().used(), 60);
}

fn assert_both(url: String) {
    let runtime = runtime(patient(url));
    assert_slots_stack_exactly(&runtime);
    assert_one_strike_each(&runtime);
}

#[test]
fn on_a_cluster() {
    assert_both(Cluster::start().url());
}

#[test]
fn behind_a_proxy_that_shards_by_hash_tag() {
    assert_both(Nutcracker::start(3, true).url());
}

#[test]
fn behind_a_proxy_that_shards_by_the_whole_key() {
    assert_both(Nutcracker::start(3, false).url());
}
