use std::time::Instant;

use ratelimit_runtime::{Limiter, Runtime};
use test_servers::{Server, wait_until};

use crate::stores::{Backend, admitted, lasting, patient, process_on, scripts_run};

const ONCE: Limiter = Limiter::new("denials", ratelimit_runtime::Quota::per_day(1));

#[test]
fn a_flood_asks_redis_at_most_every_tenth_of_a_second() {
    let server = Server::start();
    let limiter = ONCE.with_runtime(&process_on(&server));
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
    let limiter =
        ONCE.with_runtime(&Runtime::new(patient(&server.url()).remember_denials(false)).unwrap());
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
