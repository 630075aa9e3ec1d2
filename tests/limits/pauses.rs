use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{ErrorKind, Limiter, Quota};
use test_servers::Server;

use crate::stores::{ALGORITHMS, HOUR, SECOND, admitted, on_every_store, process_on};

#[test]
fn resume_lifts_a_pause_and_reset_does_not() {
    on_every_store(|store| {
        let limiter = store.limiter("pause", 5);
        assert_eq!(admitted(&limiter, "a", 2), 2);
        limiter.pause_blocking("a", HOUR).unwrap();
        assert_eq!(
            (admitted(&limiter, "a", 2), admitted(&limiter, "b", 2)),
            (0, 2)
        );
        limiter.resume_blocking("a").unwrap();
        assert_eq!(admitted(&limiter, "a", 5), 3);

        limiter.pause_blocking("a", HOUR).unwrap();
        limiter.reset_blocking("a").unwrap();
        assert_eq!(admitted(&limiter, "a", 2), 0);
        limiter.resume_blocking("a").unwrap();
        assert_eq!(admitted(&limiter, "a", 9), 5);
    });
}

#[test]
fn another_process_obeys_a_pause_that_outlasts_the_window() {
    let server = Server::start();
    for algorithm in ALGORITHMS {
        let limiter = Limiter::new("upstream", Quota::per_second(5).algorithm(algorithm));
        limiter
            .with_runtime(&process_on(&server))
            .pause_blocking((), HOUR)
            .unwrap();
        let wait = limiter
            .with_runtime(&process_on(&server))
            .acquire_blocking(())
            .unwrap_err()
            .retry_after();
        assert!((HOUR - 120 * SECOND..=HOUR).contains(&wait.unwrap()));
    }
    assert!(
        server
            .budgets()
            .iter()
            .all(|key| server.query::<i64>(&["TTL", key]) > 3_000)
    );
}

#[test]
fn a_pause_ends_exactly_when_it_said_and_is_never_shortened() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let limiter = Limiter::new("locked", Quota::per_second(5));
    limiter.pause_blocking("a", 30 * SECOND).unwrap();
    limiter.pause_blocking("a", SECOND).unwrap();
    sandbox.advance(29 * SECOND);
    assert_eq!(
        limiter.acquire_blocking("a").unwrap_err().retry_after(),
        Some(SECOND)
    );
    sandbox.advance(SECOND);
    assert_eq!(admitted(&limiter, "a", 6), 5);
}

#[test]
fn a_pause_made_here_holds_through_an_outage_but_none_can_be_made_in_one() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let limiter = Limiter::new("locked", Quota::per_second(5));
    limiter.pause_blocking("a", HOUR).unwrap();
    sandbox.set_outage(true);
    assert_eq!(admitted(&limiter, "a", 1), 0);
    let failures = [
        limiter.pause_blocking("b", HOUR),
        limiter.resume_blocking("a"),
        limiter.reset_blocking("a"),
        limiter.peek_blocking("a").map(drop),
    ];
    assert!(
        failures
            .into_iter()
            .all(|result| result.unwrap_err().kind() == ErrorKind::Unavailable)
    );
}
