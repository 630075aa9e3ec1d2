use std::time::Instant;

use ratelimit_runtime::{Algorithm, Limiter, Runtime};
use test_servers::{Server, wait_until};

use crate::stores::{
    Backend, SECOND, admitted, lasting, patient, process_on, scripts_run, uncontrolled_process_on,
};

const ONCE: Limiter = Limiter::new("denials", ratelimit_runtime::Quota::per_day(1));

#[test]
fn a_flood_asks_redis_at_most_every_tenth_of_a_second() {
    let server = Server::start();
    let limiter = ONCE.with_runtime(&uncontrolled_process_on(&server));
    assert_eq!(admitted(&limiter, "a", 1), 1);

    let (before, began) = (scripts_run(&server), Instant::now());
    let first = limiter
        .acquire_blocking("a")
        .unwrap_err()
        .retry_after()
        .unwrap();
    assert_eq!(admitted(&limiter, "a", 20_000), 0);
    let last = limiter
        .acquire_blocking("a")
        .unwrap_err()
        .retry_after()
        .unwrap();
    assert!(u128::from(scripts_run(&server) - before) <= 1 + began.elapsed().as_millis() / 100);
    assert!(first.abs_diff(last) <= began.elapsed());
}

#[test]
fn it_can_be_turned_off() {
    let server = Server::start();
    let limiter = ONCE.with_runtime(
        &Runtime::new(
            patient(&server.url())
                .control(false)
                .remember_denials(false),
        )
        .unwrap(),
    );
    admitted(&limiter, "a", 1);
    let before = scripts_run(&server);
    assert_eq!(
        (admitted(&limiter, "a", 50), scripts_run(&server) - before),
        (0, 50)
    );
}

#[test]
fn a_reset_in_another_process_is_seen_and_ends_the_denial() {
    let server = Backend::start();
    let [here, there] = [(); 2].map(|()| {
        ONCE.with_quota(lasting(3))
            .with_runtime(&process_on(&server))
    });
    assert_eq!(admitted(&here, "a", 5), 3);
    there.reset_blocking("a").unwrap();
    wait_until("the reset is seen", || here.acquire_blocking("a").is_ok());
    assert_eq!(admitted(&here, "a", 5), 2);
}

#[test]
fn refusals_of_many_large_costs_on_a_log_are_worked_out_in_process_and_are_true() {
    let server = Server::start();
    let log = Limiter::new("log", lasting(100_000).algorithm(Algorithm::SlidingLog));
    let here = log.with_runtime(&process_on(&server));
    let asking = Runtime::new(patient(&server.url()).remember_denials(false)).unwrap();
    let permit = here.claim("a").cost(90_000).acquire_blocking().unwrap();
    let wait = |limiter: &Limiter, cost| {
        let error = limiter
            .claim("a")
            .cost(cost)
            .acquire_blocking()
            .unwrap_err();
        error.retry_after().unwrap()
    };

    let mut costs = 10_001..;
    wait_until("most denials need no script", || {
        let before = scripts_run(&server);
        costs
            .by_ref()
            .take(200)
            .for_each(|cost| _ = wait(&here, cost));
        scripts_run(&server) - before < 20
    });
    let (began, local) = (Instant::now(), wait(&here, 99_000));
    let true_wait = wait(&log.with_runtime(&asking), 99_000);
    assert!(true_wait <= local && local <= true_wait + began.elapsed() + SECOND);

    here.claim("a").cost(10_000).acquire_blocking().unwrap();
    permit.refund();
    here.claim("a").cost(90_000).acquire_blocking().unwrap();
}
