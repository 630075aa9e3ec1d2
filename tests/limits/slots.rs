//! Limits on calls in flight, on Redis and in process.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{panic, thread};

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::control::{Mode, Override, Subject};
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{
    ConcurrencyLimiter, Config, DecidedBy, ErrorKind, Limiter, OnOutage, Runtime, Slot,
};
use test_servers::{Proxy, Server, wait_until};

use crate::scene::on_both_stores;
use crate::stores::{Backend, HOUR, SECOND, lasting, patient, process_on, remaining};

const THREE: ConcurrencyLimiter = ConcurrencyLimiter::new("exports", 3);

/// The slots that 20 calls in a row are given.
fn fill(slots: &ConcurrencyLimiter, key: &str) -> Vec<Slot> {
    Vec::from_iter((0..20).flat_map(|_| slots.acquire_blocking(key)))
}

fn held(slots: &ConcurrencyLimiter, key: &str) -> u64 {
    slots.peek_blocking(key).unwrap().used()
}

#[test]
fn each_key_has_its_slots_and_a_dropped_one_is_free_for_the_next_call() {
    on_both_stores(|scene| {
        let slots = THREE.with_runtime(&scene.runtime);
        let mut taken = fill(&slots, "a");
        let left = Vec::from_iter(taken.iter().map(|slot| slot.remaining()));
        assert_eq!((left, fill(&slots, "b").len()), (vec![2, 1, 0], 3));

        let error = slots.acquire_blocking("a").unwrap_err();
        assert_eq!((error.kind(), error.retry_after()), (ErrorKind::Busy, None));
        drop(taken.remove(1));
        assert_eq!(fill(&slots, "a").len(), 1);
        drop(taken);
        assert_eq!([held(&slots, "a"), held(&slots, "b")], [0, 0]);
    });
}

#[test]
fn a_panic_frees_its_slot() {
    on_both_stores(|scene| {
        let slots = THREE.with_runtime(&scene.runtime);
        let slot = slots.acquire_blocking("a").unwrap();
        let failed = thread::spawn(move || {
            let _slot = slot;
            panic::resume_unwind(Box::new(()))
        });
        assert!(failed.join().is_err());
        assert_eq!(held(&slots, "a"), 0);
    });
}

#[test]
fn a_call_holds_as_many_slots_as_it_costs() {
    on_both_stores(|scene| {
        let slots = THREE.with_runtime(&scene.runtime);
        let take = |cost| slots.claim("a").cost(cost).acquire_blocking();
        let kind = |cost| take(cost).unwrap_err().kind();
        let (two, one) = (take(2).unwrap(), take(1).unwrap());
        drop(take(0).unwrap());
        assert_eq!([kind(1), kind(4)], [ErrorKind::Busy, ErrorKind::Never]);
        drop(two);
        assert_eq!((held(&slots, "a"), kind(3)), (1, ErrorKind::Busy));

        let twice = slots.claim("a").and_slots(slots.claim("a"));
        let twice = twice.acquire_blocking().unwrap();
        assert_eq!(held(&slots, "a"), 3);
        drop(twice);
        assert_eq!(held(&slots, "a"), 1);
        drop(one);
    });
}

#[test]
fn a_call_cancelled_on_its_way_leaks_no_slot_and_frees_no_other() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let runtime = Runtime::new(patient(&proxy.url())).unwrap();
    let slots = THREE.with_runtime(&runtime);
    let _kept = slots.acquire_blocking("a").unwrap();
    proxy.set_round_trip(Duration::from_millis(40));
    for patience in (0..60).step_by(5) {
        let mut call = slots.acquire("a").boxed();
        let _ = (&mut call).now_or_never();
        thread::sleep(Duration::from_millis(patience));
        drop(call);
        runtime.flush_blocking().unwrap();
        assert_eq!(held(&slots, "a"), 1, "cancelled after {patience} ms");
    }
}

#[test]
fn a_stack_takes_its_slots_and_its_permits_or_neither() {
    on_both_stores(|scene| {
        let slots = THREE.with_slots(1).with_runtime(&scene.runtime);
        let rate = Limiter::new("exports", lasting(2)).with_runtime(&scene.runtime);
        let call = || slots.claim("a").and(rate.claim("a")).acquire_blocking();

        let mut slot = call().unwrap();
        assert_eq!(call().unwrap_err().kind(), ErrorKind::Busy);
        assert_eq!(remaining(&rate, "a"), 1);
        slot.take_permits().pop().unwrap().refund();
        assert_eq!((held(&slots, "a"), remaining(&rate, "a")), (1, 2));
        drop(slot);

        (0..2).for_each(|_| drop(call().unwrap()));
        assert_eq!(call().unwrap_err().kind(), ErrorKind::Exceeded);
        assert_eq!((held(&slots, "a"), remaining(&rate, "a")), (0, 0));
    });
}

#[test]
fn a_shadow_refuses_nothing_and_its_excess_frees_nothing() {
    on_both_stores(|scene| {
        let shadow = THREE.shadow(true).with_runtime(&scene.runtime);
        let mut taken = fill(&shadow, "a");
        assert_eq!(taken.len(), 20);
        assert_eq!(fill(&THREE.with_runtime(&scene.runtime), "a").len(), 3);
        taken.truncate(3);
        assert_eq!(held(&shadow, "a"), 3);
        drop(taken);
        assert_eq!(held(&shadow, "a"), 0);
    });
}

#[test]
fn an_override_keeps_the_slots_that_are_held() {
    on_both_stores(|scene| {
        let slots = THREE.with_runtime(&scene.runtime);
        let three = fill(&slots, "a");
        scene.wait_until_known("exports", 1);
        scene.set(Override::limit("exports", 5));
        let two = fill(&slots, "a");
        let usage = scene.control.usage_blocking(&Subject::of("a")).unwrap();
        assert_eq!(usage[0].quota.to_string(), "3 concurrent");
        assert_eq!((usage[0].status.used(), usage[0].status.limit()), (5, 5));

        scene.set(Override::limit("exports", 2).per("concurrent"));
        drop(three);
        assert_eq!(fill(&slots, "a").len(), 0);
        scene.set(Override::mode("exports", Mode::Off));
        assert_eq!((fill(&slots, "a").len(), held(&slots, "a")), (20, 2));
        drop(two);
        assert_eq!(held(&slots, "a"), 0);
    });
}

#[test]
fn a_slot_freed_here_serves_the_first_waiter_with_no_time_passing() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let mut taken = fill(&THREE, "a");
    let mut waiters = [(); 3].map(|()| THREE.claim("a").wait(HOUR).acquire().boxed());
    assert!(waiters.iter_mut().all(|one| one.now_or_never().is_none()));
    let [first, mut second, mut third] = waiters;

    taken.pop();
    assert!((&mut second).now_or_never().is_none());
    let _served = first.now_or_never().unwrap().unwrap();
    assert!((&mut second).now_or_never().is_none());
    assert!((&mut third).now_or_never().is_none());

    sandbox.advance(HOUR);
    for waiter in [second, third] {
        let error = waiter.now_or_never().unwrap().unwrap_err();
        assert_eq!((error.kind(), error.retry_after()), (ErrorKind::Busy, None));
    }
}

#[test]
fn a_waiter_notices_a_slot_freed_elsewhere() {
    let server = Backend::start();
    let [here, there] = [(); 2].map(|()| THREE.with_runtime(&process_on(&server)));
    let mut taken = fill(&there, "a");
    let hasty = here.claim("a").wait(SECOND / 5).acquire_blocking();
    assert_eq!(hasty.unwrap_err().kind(), ErrorKind::Busy);

    let waiter = thread::spawn(move || here.claim("a").wait(HOUR).acquire_blocking());
    thread::sleep(SECOND / 4);
    assert!(!waiter.is_finished());
    taken.pop();
    wait_until("the waiter is served", || waiter.is_finished());
    assert_eq!(waiter.join().unwrap().unwrap().remaining(), 0);
}

#[test]
fn waiters_in_distant_processes_are_all_served_and_never_too_many_at_once() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    proxy.set_round_trip(Duration::from_millis(10));
    let runtimes = [(); 4].map(|()| Runtime::new(patient(&proxy.url())).unwrap());
    let running = AtomicU64::new(0);
    thread::scope(|scope| {
        for (runtime, cost) in runtimes.iter().flat_map(|one| [1, 1, 2].map(|n| (one, n))) {
            let (slots, running) = (THREE.with_runtime(runtime), &running);
            scope.spawn(move || {
                for _ in 0..8 {
                    let claim = slots.claim("a").cost(cost).wait(60 * SECOND);
                    let _slot = claim.acquire_blocking().unwrap();
                    assert!(running.fetch_add(cost, SeqCst) + cost <= 3);
                    thread::sleep(Duration::from_millis(10));
                    running.fetch_sub(cost, SeqCst);
                }
            });
        }
    });
    runtimes
        .iter()
        .for_each(|one| one.flush_blocking().unwrap());
    assert_eq!(held(&THREE.with_runtime(&runtimes[0]), "a"), 0);
}

#[test]
fn a_burst_at_a_distance_is_given_exactly_the_slots_and_leaves_no_key() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    proxy.set_round_trip(Duration::from_millis(30));
    let runtime = Runtime::new(patient(&proxy.url())).unwrap();
    let slots = THREE.with_runtime(&runtime);
    for _ in 0..3 {
        let results = block_on(join_all((0..2_000).map(|call| slots.acquire(call % 50))));
        let refusals = results.iter().filter_map(|result| result.as_ref().err());
        let busy = refusals.filter(|error| error.kind() == ErrorKind::Busy);
        assert_eq!(
            (results.iter().flatten().count(), busy.count()),
            (150, 1_850)
        );
        drop(results);
        runtime.flush_blocking().unwrap();
        assert_eq!(server.budgets(), [""; 0]);
    }
}

#[test]
fn a_holder_keeps_its_slot_however_far_a_sandbox_advances() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let taken = fill(&THREE, "a");
    for step in [SECOND, 4 * SECOND, 9 * SECOND, HOUR, 1_000 * HOUR] {
        sandbox.advance(step);
        assert_eq!(fill(&THREE, "a").len(), 0, "after {step:?}");
    }
    drop(taken);
    assert_eq!(fill(&THREE, "a").len(), 3);
}

#[test]
fn an_outage_follows_each_policy_and_what_it_admitted_is_counted_afterwards() {
    let sandbox = Sandbox::with_config(
        Config::new("memory://")
            .on_outage(OnOutage::Local)
            .instances(2),
    );
    let _entered = sandbox.enter();
    let slots = THREE.with_slots(6);
    let before = slots.acquire_blocking("a").unwrap();

    sandbox.set_outage(true);
    let denied = slots
        .clone()
        .on_outage(OnOutage::Deny)
        .acquire_blocking("a");
    assert_eq!(denied.unwrap_err().kind(), ErrorKind::Unavailable);
    let mut local = fill(&slots, "a");
    assert_eq!((local.len(), local[0].decided_by()), (2, DecidedBy::Outage));
    assert_eq!(
        slots.acquire_blocking("a").unwrap_err().kind(),
        ErrorKind::Busy
    );
    local.pop();
    assert_eq!(fill(&slots, "a").len(), 1);
    let allowed = fill(&slots.clone().on_outage(OnOutage::Allow), "a");

    sandbox.set_outage(false);
    sandbox.advance(SECOND);
    assert_eq!(held(&slots, "a"), 22);
    drop((before, local, allowed));
    assert_eq!(held(&slots, "a"), 0);
}

#[test]
fn a_waiter_sleeps_through_an_outage_until_a_slot_is_freed() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    sandbox.set_outage(true);
    let mut taken = fill(&THREE, "a");
    let waiter = sandbox.scope(async { THREE.claim("a").wait(HOUR).acquire().await });
    let waiter = thread::spawn(|| block_on(waiter));
    wait_until("the waiter sleeps", || sandbox.waiting() == 1);
    taken.pop();
    assert_eq!(
        waiter.join().unwrap().unwrap().decided_by(),
        DecidedBy::Outage
    );
}

#[test]
fn holders_restate_their_slots_to_a_redis_that_has_restarted() {
    let mut server = Server::start();
    let runtime = process_on(&server);
    let taken = fill(&THREE.with_runtime(&runtime), "a");
    server.restart();
    let other = THREE.with_runtime(&process_on(&server));
    wait_until("the slots are restated", || held(&other, "a") == 3);
    assert_eq!(fill(&other, "a").len(), 0);
    drop(taken);
    runtime.flush_blocking().unwrap();
    assert_eq!(held(&other, "a"), 0);
}
