//! Lockouts that grow, on Redis and in process.

use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::control::{Control, Mode, Override, Subject};
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{ErrorKind, Limiter, OnOutage, Quota, Reason, Runtime, acquire_all};
use test_servers::{Proxy, Server, wait_until};

use crate::scene::{Scene, on_both_stores};
use crate::stores::{
    ALGORITHMS, HOUR, SECOND, admitted, lasting, on_every_store, patient, process_on,
};

const fn days(count: u64) -> Duration {
    Duration::from_secs(count * 86_400)
}

const STEPS: [Duration; 3] = [Duration::from_secs(300), HOUR, days(2)];
const LOGIN: Limiter = Limiter::new("login", Quota::per_minute(5)).lockout(&STEPS);

/// Both outlast the window of `lasting`.
const LONG_STEPS: [Duration; 2] = [days(310), days(360)];
const FIRST_STEP: Option<(Reason, u64)> = Some((Reason::Lockout, 310));

fn lasting_login(runtime: &Runtime) -> Limiter {
    let limiter = Limiter::new("login", lasting(5)).lockout(&LONG_STEPS);
    limiter.with_runtime(runtime)
}

/// Why a call would be refused, and for how many days.
fn obstacle(limiter: &Limiter, key: &str) -> Option<(Reason, u64)> {
    let status = limiter.peek_blocking(key).unwrap();
    let wait = status.retry_after()?.as_secs();
    Some((status.reason()?, (wait + 43_200) / 86_400))
}

/// Uses the budget up, and returns the length of the lockout that one more call earns.
#[track_caller]
fn offend(limiter: &Limiter) -> Duration {
    assert_eq!(admitted(limiter, "a", 5), 5);
    let error = limiter.acquire_blocking("a").unwrap_err();
    assert_eq!(
        (error.kind(), error.reason()),
        (ErrorKind::Exceeded, Some(Reason::Lockout))
    );
    error.retry_after().unwrap()
}

#[test]
fn each_lockout_takes_the_next_step_and_calls_during_one_are_no_strike() {
    for algorithm in ALGORITHMS {
        let sandbox = Sandbox::new();
        let _entered = sandbox.enter();
        let login = LOGIN.with_quota(Quota::per_minute(5).algorithm(algorithm));
        for step in [STEPS[0], STEPS[1], STEPS[2], STEPS[2]] {
            assert_eq!(offend(&login), step, "{algorithm:?}");
            sandbox.advance(step - SECOND);
            assert_eq!([admitted(&login, "a", 9), admitted(&login, "b", 1)], [0, 1]);
            sandbox.advance(SECOND);
        }
    }
}

#[test]
fn strikes_are_forgotten_after_a_day_or_the_last_step_whichever_is_longer() {
    for (steps, memory) in [(&STEPS[..2], days(1)), (&STEPS[..], days(2))] {
        for (quiet, next) in [(memory - SECOND, STEPS[1]), (memory, STEPS[0])] {
            let sandbox = Sandbox::new();
            let _entered = sandbox.enter();
            let login = LOGIN.lockout(steps);
            sandbox.advance(offend(&login) + quiet);
            assert_eq!(offend(&login), next, "after {quiet:?}");
        }
    }
}

#[test]
fn a_lockout_never_shortens_the_windows_own_wait() {
    let _entered = Sandbox::new().enter();
    assert_eq!(offend(&LOGIN.with_quota(Quota::per_hour(5))), HOUR);
}

#[test]
fn a_peek_or_a_call_that_could_never_pass_is_no_strike_and_a_reset_forgets_them() {
    on_every_store(|store| {
        let login = store.limiter("login", 5).lockout(&LONG_STEPS);
        assert_eq!(admitted(&login, "a", 5), 5);
        let error = login.claim("a").cost(6).acquire_blocking().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Never);
        assert_eq!(obstacle(&login, "a").unwrap().0, Reason::Usage);
        for _ in 0..2 {
            login.reset_blocking("a").unwrap();
            offend(&login);
            assert_eq!(obstacle(&login, "a"), FIRST_STEP);
        }
        login.resume_blocking("a").unwrap();
        assert_eq!(admitted(&login, "a", 1), 0);
        assert_eq!(obstacle(&login, "a"), Some((Reason::Lockout, 360)));
    });
}

#[test]
fn fifty_parallel_guesses_from_five_processes_are_one_strike() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    proxy.set_round_trip(Duration::from_millis(20));
    let logins = [(); 5].map(|()| lasting_login(&Runtime::new(patient(&proxy.url())).unwrap()));
    let guesses = logins.iter().cycle().take(50);
    let results = block_on(join_all(guesses.map(|login| login.acquire("a"))));
    assert_eq!(results.iter().flatten().count(), 5);
    for error in results.into_iter().filter_map(Result::err) {
        assert_eq!(error.reason(), Some(Reason::Lockout));
    }
    assert_eq!(obstacle(&logins[0], "a"), FIRST_STEP);
    let expires = |key: &String| server.query::<i64>(&["TTL", key]) > 0;
    assert!(server.budgets().iter().all(expires));
}

#[test]
fn a_burst_that_another_limit_refuses_is_no_strike() {
    on_both_stores(|scene| {
        let login = scene.met(lasting_login(&scene.runtime));
        let site = Limiter::new("site", lasting(2)).with_runtime(&scene.runtime);
        let calls = (0..200).map(|_| acquire_all([login.claim("a"), site.claim("a")]));
        assert_eq!(block_on(join_all(calls)).iter().flatten().count(), 2);
        assert_eq!(obstacle(&login, "a"), None);
        assert_eq!(admitted(&login, "a", 9), 3);
    });
}

#[test]
fn the_first_call_of_a_process_earns_no_strike_under_a_limit_that_has_been_raised() {
    let server = Server::start();
    let runtime = process_on(&server);
    let control = Control::new().with_runtime(&runtime);
    let scene = Scene { runtime, control };
    let login = scene.met(lasting_login(&scene.runtime));
    scene.set(Override::limit("login", 20));
    assert_eq!(admitted(&login, "a", 10), 10);

    let proxy = Proxy::start(&server);
    proxy.set_round_trip(Duration::from_millis(50));
    let newcomer = lasting_login(&Runtime::new(patient(&proxy.url())).unwrap());
    assert_eq!(newcomer.acquire_blocking("a").unwrap().remaining(), 9);
}

#[test]
fn a_shadow_locks_nobody_out() {
    on_both_stores(|scene| {
        let login = scene.met(lasting_login(&scene.runtime));
        assert_eq!(admitted(&login.clone().shadow(true), "a", 9), 9);
        assert_eq!(obstacle(&login, "a"), None);
        scene.set(Override::mode("login", Mode::Shadow));
        assert_eq!(admitted(&login, "a", 9), 9);
        assert_eq!(obstacle(&login, "a").unwrap().0, Reason::Usage);
    });
}

#[test]
fn a_lockout_holds_when_redis_fails() {
    for policy in [OnOutage::Local, OnOutage::Allow] {
        let mut server = Server::start();
        let login = lasting_login(&process_on(&server)).on_outage(policy);
        offend(&login);
        server.kill();
        // Long enough for a remembered denial to be asked again.
        thread::sleep(3 * SECOND / 2);
        assert_eq!(admitted(&login, "b", 1), 1);
        let error = login.acquire_blocking("a").unwrap_err();
        assert_eq!(error.reason(), Some(Reason::Lockout));
        assert!(error.retry_after().unwrap() > days(309));
    }
}

#[test]
fn a_process_that_is_on_its_own_still_locks_a_guesser_out() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    sandbox.set_outage(true);
    for step in STEPS {
        assert_eq!(offend(&LOGIN), step);
        sandbox.advance(step);
    }
}

#[test]
fn the_operator_sees_a_lockout_and_lifts_it_with_its_strikes() {
    on_both_stores(|scene| {
        let (login, subject) = (scene.met(lasting_login(&scene.runtime)), Subject::of("a"));
        offend(&login);
        let usage = scene.control.usage_blocking(&subject).unwrap();
        assert_eq!(usage[0].status.reason(), Some(Reason::Lockout));

        scene
            .control
            .reset_blocking("login", Some(&subject))
            .unwrap();
        wait_until("the lockout is lifted", || admitted(&login, "a", 1) == 1);
        assert_eq!(admitted(&login, "a", 9), 4);
        assert_eq!(obstacle(&login, "a"), FIRST_STEP);
    });
}

#[test]
fn steps_out_of_range_and_a_lease_are_invalid() {
    const TOO_LONG: [Duration; 1] = [days(367)];
    let _entered = Sandbox::new().enter();
    for (limiter, cause) in [
        (LOGIN.lockout(&[Duration::ZERO]), "lockout"),
        (LOGIN.lockout(&TOO_LONG), "lockout"),
        (LOGIN.lockout(&[HOUR; 17]), "lockout"),
        (LOGIN.lease(true), "lease"),
    ] {
        let error = limiter.acquire_blocking("a").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn calls_that_wait_all_pass_and_only_one_that_gives_up_is_a_strike() {
    use ratelimit_runtime::{Config, Runtime};
    const STEPS: &[Duration] = &[Duration::from_secs(300)];
    let server = test_servers::Server::start();
    for url in [server.url(), "memory://".to_owned()] {
        let runtime = Runtime::new(Config::new(url).timeout(Duration::from_secs(30))).unwrap();
        let limiter = Limiter::new("api", Quota::per_second(5))
            .lockout(STEPS)
            .with_runtime(&runtime);
        let calls = (0..8).map(|_| limiter.claim("ann").wait(Duration::from_secs(60)).acquire());
        let calls = futures::executor::block_on(futures::future::join_all(calls));
        assert!(calls.iter().all(Result::is_ok), "{calls:?}");
        assert_ne!(
            limiter.peek_blocking("ann").unwrap().reason(),
            Some(Reason::Lockout)
        );

        let slow = limiter.with_quota(Quota::per_minute(1));
        let call = || {
            slow.claim("eve")
                .wait(Duration::from_secs(1))
                .acquire_blocking()
        };
        call().unwrap();
        for _ in 0..2 {
            let error = call().unwrap_err();
            assert_eq!(error.reason(), Some(Reason::Lockout));
            assert!(error.retry_after().unwrap() > Duration::from_secs(240));
        }
    }
}
