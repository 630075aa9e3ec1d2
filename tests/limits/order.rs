//! Calls that wait are served by priority and then by arrival, in one process and over several.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt, stream};
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{
    Algorithm, Claim, ConcurrencyLimiter, ErrorKind, Limiter, Quota, acquire_all,
};
use test_servers::{Cluster, Server, wait_until};
use tokio::time::{sleep, timeout};

use crate::stores::{
    ALGORITHMS, Backend, HOUR, SECOND, lasting, patient, process_on, scripts_run,
    uncontrolled_process_on,
};

const MILLISECOND: Duration = Duration::from_millis(1);

fn bucket(per_second: u64, burst: u64) -> Limiter {
    let quota = Quota::per_second(per_second).algorithm(Algorithm::TokenBucket);
    Limiter::new("bucket", quota.burst(burst))
}

/// A call that has been polled once, and is asleep.
fn asleep(claims: impl IntoIterator<Item = Claim>) -> BoxFuture<'static, ()> {
    let claims = Vec::from_iter(claims.into_iter().map(|claim| claim.wait(HOUR)));
    let mut call = acquire_all(claims).map(|end| drop(end.unwrap())).boxed();
    assert!(!is_served(&mut call));
    call
}

fn is_served(call: &mut BoxFuture<'static, ()>) -> bool {
    call.now_or_never().is_some()
}

/// The size of the tickets in Redis.
fn tickets(server: &Server) -> usize {
    let queues = server
        .keys()
        .into_iter()
        .filter(|key| key.ends_with(":queue"));
    (queues.map(|key| server.query::<usize>(&["STRLEN", &key]).saturating_sub(2))).sum()
}

async fn until_tickets(server: &Server, count: usize) {
    let deadline = Instant::now() + 30 * SECOND;
    while tickets(server) < count * 57 {
        assert!(Instant::now() < deadline, "no ticket was posted");
        sleep(5 * MILLISECOND).await;
    }
}

#[test]
fn a_higher_priority_goes_first_even_from_another_stack() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let (shared, own) = (bucket(1, 1), Limiter::new("own", lasting(9)));
    shared.acquire_blocking(()).unwrap();
    let mut line = Vec::from_iter([-1, 0, 5, 0, i32::MAX].into_iter().enumerate().map(
        |(user, priority)| {
            (
                user,
                asleep([own.claim(user), shared.claim(()).priority(priority)]),
            )
        },
    ));
    for expected in [4, 2, 1, 3, 0] {
        sandbox.advance(SECOND);
        let mut served = Vec::new();
        line.retain_mut(|(user, call)| !is_served(call) || (served.push(*user), false).1);
        assert_eq!(served, [expected]);
    }
}

#[test]
fn a_stack_that_waits_for_its_own_limit_keeps_nobody_from_a_shared_one() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let (shared, own) = (bucket(1, 1), Limiter::new("own", Quota::per_minute(1)));
    own.acquire_blocking(()).unwrap();
    let _stack = asleep([own.claim(()).priority(9), shared.claim(())]);
    shared.claim(()).wait(HOUR).acquire_blocking().unwrap();
}

#[test]
fn a_stack_is_not_starved_by_the_queues_of_its_two_budgets() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let limiter = bucket(1, 1);
    limiter.acquire_blocking("a").unwrap();
    sandbox.advance(SECOND / 2);
    limiter.acquire_blocking("b").unwrap();
    let mut stack = asleep([limiter.claim("a"), limiter.claim("b")]);
    let mut others = Vec::new();
    let is_served_soon = (0..8).any(|_| {
        for key in ["a", "b"] {
            others.push(limiter.claim(key).wait(HOUR).acquire().map(drop).boxed());
        }
        others.retain_mut(|call| !is_served(call));
        sandbox.advance(SECOND / 2);
        is_served(&mut stack)
    });
    assert!(is_served_soon);
}

#[tokio::test]
async fn processes_are_served_by_priority_and_then_by_arrival() {
    let server = Server::start();
    let fleet = [(); 3].map(|()| process_on(&server));
    for algorithm in ALGORITHMS {
        let limiter = Limiter::new("order", lasting(100).algorithm(algorithm));
        let on = |process: usize| limiter.with_runtime(&fleet[process]);
        let mut held = Vec::new();
        for _ in 0..4 {
            held.push(on(0).claim(()).cost(25).acquire().await.unwrap());
        }
        let (sender, mut served) = tokio::sync::mpsc::unbounded_channel();
        for (index, (process, priority)) in [(0, 0), (1, 0), (2, 1), (0, 0)].into_iter().enumerate()
        {
            let (claim, sender) = (on(process).claim(()).cost(24), sender.clone());
            let call = claim.priority(priority).wait(Duration::MAX).acquire();
            tokio::spawn(async move { sender.send((index, call.await.is_ok())) });
            until_tickets(&server, (index + 1).min(3)).await;
            sleep(50 * MILLISECOND).await;
        }
        for expected in [2, 0, 1, 3] {
            held.pop().unwrap().refund();
            assert_eq!(served.recv().await, Some((expected, true)), "{algorithm:?}");
        }
        assert_eq!(tickets(&server), 0);
    }
}

#[tokio::test]
async fn a_call_that_needs_two_slots_gets_its_turn() {
    let backend = Backend::start();
    let slots = ConcurrencyLimiter::new("slots", 2);
    let [ours, theirs] = [(); 2].map(|()| slots.with_runtime(&process_on(&backend)));
    let turns = Mutex::new(0);
    let busy = join_all([0, 50].map(async |offset| {
        sleep(offset * MILLISECOND).await;
        loop {
            let _slot = theirs.claim(()).wait(HOUR).acquire().await.unwrap();
            *turns.lock().unwrap() += 1;
            sleep(100 * MILLISECOND).await;
        }
    }));
    let large = async {
        ours.peek(()).await.unwrap();
        sleep(200 * MILLISECOND).await;
        let before = *turns.lock().unwrap();
        let _slots = ours
            .claim(())
            .cost(2)
            .wait(15 * SECOND)
            .acquire()
            .await
            .unwrap();
        *turns.lock().unwrap() - before
    };
    tokio::select! {
        _ = busy => unreachable!(),
        overtaken = large => assert!(overtaken <= 4, "{overtaken}"),
    }
}

#[tokio::test]
async fn a_large_cost_is_not_starved_by_other_processes_on_a_cluster() {
    let cluster = Cluster::start();
    let [ours, theirs] = [(); 2].map(|()| {
        let runtime = ratelimit_runtime::Runtime::new(patient(&cluster.url())).unwrap();
        [bucket(100, 40), Limiter::new("apart", lasting(1 << 30))]
            .map(|one| one.with_runtime(&runtime))
    });
    ours[0].peek(()).await.unwrap();
    let small = stream::repeat(()).for_each_concurrent(30, async |()| {
        theirs[0].claim(()).wait(HOUR).acquire().await.unwrap();
    });
    let large = async {
        sleep(300 * MILLISECOND).await;
        acquire_all([
            ours[0].claim(()).cost(35).wait(5 * SECOND),
            ours[1].claim(7),
        ])
        .await
    };
    tokio::select! {
        () = small => unreachable!(),
        permits = large => drop(permits.unwrap()),
    }
}

#[tokio::test]
async fn a_waiter_holds_back_only_waiters_and_only_while_it_lives() {
    let server = Server::start();
    let limiter = Limiter::new("order", lasting(1_000)).lease(true);
    let [ours, theirs] = [(); 2].map(|()| limiter.with_runtime(&process_on(&server)));
    ours.claim(()).cost(1).acquire().await.unwrap();
    let large = || theirs.claim(()).cost(1_000).wait(Duration::MAX).acquire();

    let cancelled = tokio::spawn(large());
    until_tickets(&server, 1).await;
    let error = ours
        .claim(())
        .cost(100)
        .wait(HOUR)
        .acquire()
        .await
        .unwrap_err();
    assert_eq!(
        error.kind(),
        ErrorKind::Exceeded,
        "it cannot be served in time"
    );
    ours.claim(()).cost(100).acquire().await.unwrap();
    ours.claim(())
        .cost(100)
        .wait(HOUR)
        .priority(1)
        .acquire()
        .await
        .unwrap();
    cancelled.abort();
    cancelled.await.unwrap_err();
    wait_until("the ticket is withdrawn", || tickets(&server) == 0);

    // One that is no longer polled is as good as stopped.
    let mut stopped = Box::pin(large());
    tokio::select! {
        _ = &mut stopped => unreachable!(),
        () = until_tickets(&server, 1) => {}
    }
    let behind = ours.claim(()).cost(100).wait(Duration::MAX).acquire();
    timeout(10 * SECOND, behind).await.unwrap().unwrap();
}

#[tokio::test]
async fn many_waiters_cost_few_scripts_and_outlast_a_loss() {
    let server = Server::start();
    let runtime = uncontrolled_process_on(&server);
    let shared = ConcurrencyLimiter::new("slots", 1).with_runtime(&runtime);
    let own = Limiter::new("own", lasting(9)).with_runtime(&runtime);
    let holder = shared.with_runtime(&uncontrolled_process_on(&server));
    let slot = holder.acquire(()).await.unwrap();
    let calls = (0..100).map(|user| shared.claim(()).and(own.claim(user)).wait(HOUR).acquire());
    let calls = tokio::spawn(join_all(calls.map(|call| call.map(|slot| slot.is_ok()))));
    until_tickets(&server, 1).await;
    sleep(200 * MILLISECOND).await;

    let (before, began) = (scripts_run(&server), Instant::now());
    sleep(SECOND).await;
    let rate = (scripts_run(&server) - before) as f64 / began.elapsed().as_secs_f64();
    assert!(rate <= 20.0, "{rate} scripts a second");

    let queue = server
        .keys()
        .into_iter()
        .find(|key| key.ends_with(":queue"));
    server.run(&["DEL", &queue.unwrap()]);
    until_tickets(&server, 1).await;
    drop(slot);
    assert_eq!(calls.await.unwrap(), [true; 100]);
}

#[tokio::test]
async fn the_operator_sees_how_many_calls_wait() {
    let server = Server::start();
    let fleet = [(); 2].map(|()| process_on(&server));
    let slots = fleet
        .each_ref()
        .map(|one| ConcurrencyLimiter::new("slots", 1).with_runtime(one));
    let _slot = slots[0].acquire(()).await.unwrap();
    let calls = (0..5).map(|call| slots[call % 2].claim(()).wait(HOUR).acquire());
    let calls = tokio::spawn(join_all(calls));
    let control = ratelimit_runtime::control::Control::new().with_runtime(&fleet[0]);
    let until_waiting = async |calls| {
        while !(control.fleet(HOUR).await.unwrap().limits.iter()).any(|one| one.waiting == calls) {
            sleep(50 * MILLISECOND).await;
        }
    };
    timeout(30 * SECOND, until_waiting(5)).await.unwrap();
    calls.abort();
    timeout(30 * SECOND, until_waiting(0)).await.unwrap();
}
