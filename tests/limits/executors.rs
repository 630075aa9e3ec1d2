//! Callers may use any executor, or none.

use ratelimit_runtime::{DecidedBy, Limiter, Runtime};
use test_servers::{Server, wait_until};
use tokio::runtime::{Builder, Handle};

use crate::stores::{lasting, patient, process_on};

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
    for config in [
        patient(&server.url()),
        patient(&server.url()).spawn_on(Handle::current()),
    ] {
        let limiter = limiter_on(&Runtime::new(config).unwrap());
        limiter.reset("a").await.unwrap();
        // More than a task's budget of cooperative steps.
        for _ in 0..300 {
            limiter.acquire_blocking("a").unwrap();
        }
        assert_eq!(limiter.acquire("a").await.unwrap().remaining(), 699);
    }
}

#[test]
fn spawn_on_survives_a_runtime_that_is_idle_and_then_gone() {
    let server = Server::start();
    let host = Builder::new_current_thread().enable_all().build().unwrap();
    let limiter = limiter_on(
        &Runtime::new(
            patient(&server.url())
                .control(false)
                .spawn_on(host.handle().clone()),
        )
        .unwrap(),
    );

    host.block_on(limiter.acquire("a")).unwrap();
    assert_eq!((host.metrics().num_alive_tasks(), clients(&server)), (1, 1));
    let permit = host.block_on(limiter.acquire("a")).unwrap();
    assert_eq!(
        futures::executor::block_on(limiter.acquire("a"))
            .unwrap()
            .remaining(),
        997
    );

    drop(host);
    permit.refund();
    assert_eq!(
        futures::executor::block_on(limiter.acquire("a"))
            .unwrap()
            .remaining(),
        997
    );
}
