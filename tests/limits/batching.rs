//! The driver shares the test's one thread here, so which calls leave together is certain.

use futures::FutureExt;
use futures::future::join_all;
use ratelimit_runtime::{ErrorKind, Limiter, Runtime};
use test_servers::Server;
use tokio::runtime::Handle;
use tokio::task::unconstrained;

use crate::stores::{ALGORITHMS, Backend, lasting, patient, process_on, scripts_run};

async fn hosted(server: &Server) -> Runtime {
    let runtime = Runtime::new(
        patient(&server.url())
            .control(false)
            .spawn_on(Handle::current()),
    )
    .unwrap();
    runtime.ping().await.unwrap();
    server.run(&["CONFIG", "RESETSTAT"]);
    runtime
}

#[tokio::test]
async fn calls_on_one_key_merge_and_each_gets_its_own_answer() {
    let server = Server::start();
    for algorithm in ALGORITHMS {
        let limiter = Limiter::new("hot", lasting(600).algorithm(algorithm))
            .with_runtime(&hosted(&server).await);
        let results = unconstrained(join_all((0..1_000).map(|_| limiter.acquire("a")))).await;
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
    let limiter = Limiter::new("wide", lasting(5)).with_runtime(&hosted(&server).await);
    let calls = (0..500).map(|key| {
        limiter
            .claim(key)
            .cost(if key == 7 { u64::MAX } else { 1 })
            .acquire()
    });
    let mut results = unconstrained(join_all(calls)).await;
    assert_eq!(results.remove(7).unwrap_err().kind(), ErrorKind::Never);
    assert!(
        results
            .into_iter()
            .all(|result| result.unwrap().remaining() == 4)
    );
    assert_eq!(scripts_run(&server), 4);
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
    let limiter = Limiter::new("dropped", lasting(5)).with_runtime(&hosted(&server).await);
    // Before it is sent, while Redis has it, and once its answer has come.
    for turns in 0..3 {
        let mut call = Box::pin(limiter.acquire("a"));
        assert!((&mut call).now_or_never().is_none());
        match turns {
            0 => {}
            1 => tokio::task::yield_now().await,
            _ => assert_eq!(limiter.peek("a").await.unwrap().remaining(), 4),
        }
        drop(call);
        limiter.peek("a").await.unwrap();
        assert_eq!(
            limiter.peek("a").await.unwrap().remaining(),
            5,
            "after {turns}"
        );
    }
}
