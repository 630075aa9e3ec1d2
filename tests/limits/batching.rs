//! Calls that are made while the driver is busy leave together.

use std::pin::pin;
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};

use futures::FutureExt;
use futures::future::join_all;
use ratelimit_runtime::{Algorithm, ErrorKind, Limiter, Runtime};
use test_servers::{Server, wait_until};
use tokio::task::unconstrained;

use crate::stores::{
    ALGORITHMS, Backend, lasting, process_on, scripts_run, uncontrolled_process_on,
};

/// The driver wakes a caller on its own thread, so this waker holds it up.
struct Obstacle(Barrier);

impl Wake for Obstacle {
    fn wake(self: Arc<Self>) {
        self.0.wait();
        self.0.wait();
    }
}

/// Runs `work` while the driver stands still, and counts scripts from there.
fn with_driver_held<T>(server: &Server, runtime: &Runtime, work: impl FnOnce() -> T) -> T {
    let obstacle = Arc::new(Obstacle(Barrier::new(2)));
    let waker = Waker::from(Arc::clone(&obstacle));
    let limiter = Limiter::new("obstacle", lasting(1)).with_runtime(runtime);
    let mut peek = pin!(limiter.peek("a"));
    server.freeze();
    assert!((peek.as_mut().poll(&mut Context::from_waker(&waker))).is_pending());
    server.thaw();
    obstacle.0.wait();
    server.run(&["CONFIG", "RESETSTAT"]);
    let result = work();
    obstacle.0.wait();
    result
}

async fn together<F: Future>(
    server: &Server,
    runtime: &Runtime,
    calls: impl Iterator<Item = F>,
) -> Vec<F::Output> {
    let mut all = pin!(unconstrained(join_all(calls)));
    assert!(with_driver_held(server, runtime, || all.as_mut().now_or_never()).is_none());
    all.await
}

#[tokio::test]
async fn calls_on_one_key_merge_and_each_gets_its_own_answer() {
    let server = Server::start();
    for algorithm in ALGORITHMS {
        let runtime = uncontrolled_process_on(&server);
        let limiter = Limiter::new("hot", lasting(600).algorithm(algorithm)).with_runtime(&runtime);
        let results = together(&server, &runtime, (0..1_000).map(|_| limiter.acquire("a"))).await;
        let left: Vec<_> = results
            .iter()
            .flatten()
            .map(|permit| permit.remaining())
            .collect();
        assert_eq!(left, Vec::from_iter((0..600).rev()));
        assert_eq!(scripts_run(&server), 1);
    }
}

#[tokio::test]
async fn calls_on_many_keys_share_scripts_and_a_bad_one_fails_alone() {
    let server = Server::start();
    let runtime = uncontrolled_process_on(&server);
    let limiter = Limiter::new("wide", lasting(5)).with_runtime(&runtime);
    let calls = (0..500).map(|key| {
        limiter
            .claim(key)
            .cost(if key == 7 { u64::MAX } else { 1 })
            .acquire()
    });
    let mut results = together(&server, &runtime, calls).await;
    assert_eq!(results.remove(7).unwrap_err().kind(), ErrorKind::Never);
    assert!(
        results
            .into_iter()
            .all(|result| result.unwrap().remaining() == 4)
    );
    assert_eq!(scripts_run(&server), 8);
}

#[tokio::test]
async fn a_key_has_one_budget_whichever_keys_it_travels_with() {
    let backend = Backend::start();
    for algorithm in ALGORITHMS {
        let limiter = Limiter::new("mixed", lasting(5).algorithm(algorithm));
        let processes = [(); 2].map(|()| limiter.with_runtime(&process_on(&backend)));
        let mut admitted = [0; 40];
        for round in 0..12 {
            // A sharding proxy goes by a script's first key, so each round starts with another.
            let keys = (0..40).map(|key| (key + 7 * round) % 40);
            let calls = keys.clone().map(|key| processes[round % 2].acquire(key));
            for (key, result) in keys.zip(unconstrained(join_all(calls)).await) {
                match result {
                    Ok(_) => admitted[key] += 1,
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Exceeded),
                }
            }
        }
        assert_eq!(admitted, [5; 40], "{algorithm:?}");
    }
}

#[tokio::test]
async fn a_call_dropped_at_any_point_costs_nothing() {
    let server = Server::start();
    let runtime = uncontrolled_process_on(&server);
    let limiter = Limiter::new("dropped", lasting(5)).with_runtime(&runtime);
    let start = || {
        let mut call = Box::pin(limiter.acquire("a"));
        assert!((&mut call).now_or_never().is_none());
        call
    };
    for moment in ["before it is sent", "while Redis has it", "once answered"] {
        match moment {
            "before it is sent" => with_driver_held(&server, &runtime, || drop(start())),
            "while Redis has it" => {
                server.run(&["CLIENT", "PAUSE", "30000", "WRITE"]);
                let call = start();
                wait_until("the server has the call", || {
                    server.info("blocked_clients").as_deref() == Some("1")
                });
                drop(call);
                server.run(&["CLIENT", "UNPAUSE"]);
            }
            _ => {
                let _call = with_driver_held(&server, &runtime, start);
                assert_eq!(limiter.peek("a").await.unwrap().remaining(), 4);
            }
        }
        runtime.flush().await.unwrap();
        assert_eq!(limiter.peek("a").await.unwrap().remaining(), 5, "{moment}");
    }
}

#[tokio::test]
async fn the_calls_of_a_group_that_are_dropped_cost_nothing_and_the_others_keep_their_answers() {
    let server = Server::start();
    for algorithm in ALGORITHMS {
        let runtime = uncontrolled_process_on(&server);
        let limiter = Limiter::new("hot", lasting(500).algorithm(algorithm)).with_runtime(&runtime);
        let drop_some = |calls: &mut Vec<_>| calls.retain(|_| fastrand::u8(..4) > 0);
        let mut calls = with_driver_held(&server, &runtime, || {
            let mut calls = Vec::from_iter((0..1_000).map(|_| Box::pin(limiter.acquire("a"))));
            (calls.iter_mut()).for_each(|call| assert!(call.now_or_never().is_none()));
            drop_some(&mut calls);
            server.run(&["CLIENT", "PAUSE", "30000", "WRITE"]);
            calls
        });
        wait_until("the server has the calls", || {
            server.info("blocked_clients").as_deref() == Some("1")
        });
        drop_some(&mut calls);
        server.run(&["CLIENT", "UNPAUSE"]);
        limiter.peek("a").await.unwrap();
        drop_some(&mut calls);

        let results = join_all(calls).await;
        let left = Vec::from_iter(results.iter().flatten().map(|one| one.remaining()));
        assert!(
            left.len() > 100 && left.is_sorted_by(|a, b| a > b),
            "{left:?}"
        );
        runtime.flush().await.unwrap();
        let used = limiter.peek("a").await.unwrap().used();
        // A bucket does not refund what has refilled since the grant, and rounds its usage up.
        let most = left.len() as u64 + u64::from(algorithm == Algorithm::TokenBucket);
        assert!(
            (left.len() as u64..=most).contains(&used),
            "{algorithm:?}: {used} of {most}"
        );
    }
}
