//! Callers may use any executor, or none.

use ratelimit_runtime::{DecidedBy, Limiter, Runtime};
use test_servers::{Server, wait_until};
use tokio::runtime::Builder;

use crate::stores::{lasting, process_on};

fn limiter_on(runtime: &Runtime) -> Limiter {
    Limiter::new("executors", lasting(1_000)).with_runtime(runtime)
}

fn clients(server: &Server) -> usize {
    let list: String = server.query(&["CLIENT", "LIST"]);
    list.lines()
        .filter(|client| client.contains("cmd=eval"))
        .count()
}

#[test]
fn one_connection_serves_threads_other_executors_and_short_lived_runtimes() {
    let server = Server::start();
    let limiter = limiter_on(&process_on(&server));
    for _ in 0..20 {
        let bare = Builder::new_current_thread().build().unwrap();
        bare.block_on(limiter.acquire("a")).unwrap();
    }
    futures::executor::block_on(limiter.acquire("a")).unwrap();
    let last = std::thread::scope(|scope| scope.spawn(|| limiter.acquire_blocking("a")).join())
        .unwrap()
        .unwrap();
    assert_eq!(
        (last.remaining(), last.decided_by(), clients(&server)),
        (978, DecidedBy::Redis, 1)
    );

    drop((last, limiter));
    wait_until("the connection closes with the runtime", || {
        clients(&server) == 0
    });
}

#[tokio::test]
async fn blocking_calls_work_inside_an_async_task() {
    let server = Server::start();
    let limiter = limiter_on(&process_on(&server));
    // More than a task's budget of cooperative steps.
    for _ in 0..300 {
        limiter.acquire_blocking("a").unwrap();
    }
    assert_eq!(limiter.acquire("a").await.unwrap().remaining(), 699);
}
