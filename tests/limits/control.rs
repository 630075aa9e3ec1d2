//! Overrides and blocks, on Redis and in process.

use std::time::Duration;

use futures::FutureExt;
use ratelimit_runtime::control::{Control, ControlErrorKind, Effect, Mode, Override, Subject};
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{
    Algorithm, Config, DecidedBy, ErrorKind, Hashed, Limiter, OnOutage, Quota, Reason, Runtime,
    peek_all_blocking,
};
use test_servers::{Server, wait_until};

use crate::children::{output, role, spawn};
use crate::scene::{Scene, on_both_stores};
use crate::stores::{ALGORITHMS, HOUR, SECOND, admitted, lasting, patient, process_on};

fn subject(text: &str) -> Subject {
    text.parse().unwrap()
}

#[test]
fn an_override_keeps_the_usage_so_a_raise_from_10_to_20_passes_exactly_10_more() {
    on_both_stores(|scene| {
        for (name, algorithm) in ["a", "b", "c", "d", "e"].into_iter().zip(ALGORITHMS) {
            let limiter = scene.met(Limiter::new(name, lasting(10).algorithm(algorithm)));
            assert_eq!(admitted(&limiter, "acme", 50), 10);
            scene.set(Override::limit(name, 20).subject(subject("acme")));
            assert_eq!(admitted(&limiter, "acme", 50), 10, "{algorithm:?}");
            assert_eq!(admitted(&limiter, "other", 50), 10);
        }
    });
}

#[test]
fn a_reset_that_cannot_be_logged_forgets_nothing() {
    on_both_stores(|scene| {
        let limiter = scene.met(Limiter::new("api", lasting(10)));
        assert_eq!(admitted(&limiter, "acme", 4), 4);
        let control = scene.control.clone().author("a".repeat(257));
        let error = control.reset_blocking("api", Some(&subject("acme")));
        assert_eq!(error.unwrap_err().kind(), ControlErrorKind::Invalid);
        assert_eq!(limiter.peek_blocking("acme").unwrap().used(), 4);
    });
}

#[test]
fn a_block_beats_a_subject_which_beats_the_limit_which_beats_the_code() {
    on_both_stores(|scene| {
        let limiter = scene.met(Limiter::new("app::search", lasting(1)));
        let limit = |key| limiter.peek_blocking(key).unwrap().limit();
        scene.set(Override::limit("search", 7).subject(subject("acme")));
        scene.set(Override::limit(" Search", 3));
        assert_eq!([limit("acme"), limit("other")], [7, 3]);
        limiter.claim("acme").cost(5).acquire_blocking().unwrap();

        scene.set(Override::block(subject("acme")));
        let error = limiter.acquire_blocking("acme").unwrap_err();
        assert_eq!(
            (error.kind(), error.reason()),
            (ErrorKind::Exceeded, Some(Reason::Block))
        );
        assert!((HOUR - 60 * SECOND..HOUR + SECOND).contains(&error.retry_after().unwrap()));

        let applied = scene.control.unblock_blocking(&subject("acme")).unwrap();
        assert_eq!(applied.limits, ["app::search"]);
        scene
            .control
            .unset_blocking("search", Some(&subject("acme")))
            .unwrap();
        scene.wait_until_obeyed();
        let error = limiter.acquire_blocking("acme").unwrap_err();
        assert_eq!((limit("acme"), error.reason()), (3, Some(Reason::Usage)));
        assert_eq!(error.status().unwrap().used(), 5);

        let log = scene.control.log_blocking().unwrap();
        let log: Vec<_> = log
            .iter()
            .map(|one| (one.effect, one.until.is_some(), &*one.author))
            .collect();
        let [seven, three, block] = [Effect::Limit(7), Effect::Limit(3), Effect::Block];
        let expected = [
            (seven, true),
            (three, true),
            (block, true),
            (block, false),
            (seven, false),
        ];
        assert_eq!(
            log,
            expected.map(|(effect, is_set)| (effect, is_set, "ann"))
        );
        assert_eq!(scene.control.overrides_blocking().unwrap().len(), 1);
    });
}

#[test]
fn a_mode_changes_whether_a_limit_refuses_and_not_where_it_counts() {
    on_both_stores(|scene| {
        let live = scene.met(Limiter::new("live", lasting(3)));
        let dark = scene.met(Limiter::new("dark", lasting(3)).shadow(true));
        admitted(&live, "a", 1);
        admitted(&dark, "a", 1);

        scene.set(Override::mode("live", Mode::Off));
        assert_eq!(
            live.acquire_blocking("a").unwrap().decided_by(),
            DecidedBy::Unlimited
        );
        scene.set(Override::mode("live", Mode::Shadow));
        let would_refuse = [(); 3].map(|()| live.acquire_blocking("a").unwrap().would_refuse());
        assert_eq!(would_refuse, [false, false, true]);
        scene.control.unset_blocking("live", None).unwrap();
        scene.set(Override::mode("dark", Mode::Enforce));
        assert_eq!([admitted(&live, "a", 9), admitted(&dark, "a", 9)], [0, 2]);
    });
}

#[test]
fn a_block_holds_whatever_the_quota_or_mode_in_clear_or_hashed() {
    on_both_stores(|scene| {
        let limiters = [
            Limiter::new("unlimited", Quota::unlimited()),
            Limiter::new("shadow", lasting(9)).shadow(true),
            Limiter::new("off", lasting(9)),
            Limiter::new("leased", lasting(1_000_000)).lease(true),
        ]
        .map(|limiter| scene.met(limiter));
        scene.set(Override::mode("off", Mode::Off));
        admitted(&limiters[3], "eve", 500);
        scene.set(Override::block(subject("eve")));
        scene.set(Override::block(subject("bob")).name("off"));
        for (index, limiter) in limiters.iter().enumerate() {
            assert_eq!(admitted(limiter, "eve", 9), 0);
            assert!(limiter.acquire_blocking(Hashed("eve")).is_err());
            assert_eq!(limiter.acquire_blocking("bob").is_err(), index == 2);
        }
    });
}

#[test]
fn a_secret_typed_in_clear_is_recorded_as_its_digest_and_still_blocks_both_forms() {
    on_both_stores(|scene| {
        let clear = scene.met(Limiter::new("clear", lasting(9)));
        let hashed = Limiter::new("hashed", lasting(9)).with_runtime(&scene.runtime);
        hashed.acquire_blocking(Hashed("hunter2")).unwrap();
        scene.wait_until_known("hashed", 1);

        scene.set(Override::block(subject("hunter2")));
        assert!(hashed.acquire_blocking(Hashed("hunter2")).is_err());
        assert_eq!(
            [
                admitted(&clear, "hunter2", 1),
                admitted(&clear, "hunter3", 1)
            ],
            [0, 1]
        );
        let recorded = scene.control.log_blocking().unwrap().remove(0).subject;
        assert_eq!(recorded, Some(Subject::of(Hashed("hunter2"))));
        scene.control.unblock_blocking(&subject("hunter2")).unwrap();
        assert_eq!(scene.control.overrides_blocking().unwrap(), []);
    });
}

#[test]
fn a_wrong_name_window_or_value_is_refused_with_the_candidates() {
    use ControlErrorKind::{Ambiguous, Invalid, NotFound};
    on_both_stores(|scene| {
        let search = scene.met(Limiter::new("a::search", Quota::per_day(5)));
        let by_the_hour = scene.met(search.with_quota(Quota::per_hour(5)));
        let _ = scene.met(Limiter::new("b::search", Quota::per_day(5)));
        scene.wait_until_known("a::search", 2);
        let (names, windows) = (["a::search", "b::search"], ["5/day", "5/hour"]);
        for (change, span, kind, candidates) in [
            (Override::limit("serch", 1), HOUR, NotFound, &names[..]),
            (Override::limit("search", 1), HOUR, Ambiguous, &names),
            (Override::limit("a::search", 1), HOUR, Ambiguous, &windows),
            (
                Override::limit("a::search", 1).per("week"),
                HOUR,
                NotFound,
                &windows,
            ),
            (Override::limit("b::search", u64::MAX), HOUR, Invalid, &[]),
            (
                Override::limit("b::search", 1),
                367 * 24 * HOUR,
                Invalid,
                &[],
            ),
            (
                Override::limit("b::search", 1),
                Duration::ZERO,
                Invalid,
                &[],
            ),
        ] {
            let error = scene.control.set_blocking(change, span).unwrap_err();
            assert_eq!(error.kind(), kind, "{error}");
            assert_eq!(error.candidates(), candidates);
        }
        scene.set(Override::limit("a::search", 1).per("1h"));
        let limits = peek_all_blocking([search.claim("a"), by_the_hour.claim("a")]).unwrap();
        assert_eq!([limits[0].limit(), limits[1].limit()], [5, 1]);
    });
}

#[test]
fn usage_says_why_a_subject_is_refused_and_a_reset_forgets_it() {
    on_both_stores(|scene| {
        let full = scene.met(Limiter::new("full", lasting(3)));
        let paused = scene.met(Limiter::new("paused", lasting(3)));
        (0..3).for_each(|_| drop(full.acquire_blocking(("acme", Hashed(7))).unwrap()));
        paused.pause_blocking("acme:7", HOUR).unwrap();

        let usage = || {
            let usage = scene.control.usage_blocking(&subject("acme:7")).unwrap();
            let usage = usage
                .iter()
                .map(|one| (one.status.used(), one.status.reason()));
            usage.collect::<Vec<_>>()
        };
        assert_eq!(
            usage(),
            [(3, Some(Reason::Usage)), (0, Some(Reason::Pause))]
        );
        scene
            .control
            .reset_blocking("full", Some(&subject("acme:7")))
            .unwrap();
        assert_eq!(usage(), [(0, None), (0, Some(Reason::Pause))]);
    });
}

#[test]
fn an_override_scales_a_burst_wakes_waiters_ends_and_outlasts_an_outage() {
    let sandbox = Sandbox::with_config(Config::new("memory://").on_outage(OnOutage::Allow));
    let (_entered, control) = (sandbox.enter(), Control::new());
    let bucket = Quota::per_day(2)
        .algorithm(Algorithm::TokenBucket)
        .burst(10);
    let limiter = Limiter::new("bucket", bucket);
    assert_eq!(admitted(&limiter, "a", 50), 10);
    let mut waiter = Box::pin(limiter.claim("a").wait(24 * HOUR).acquire());
    assert!((&mut waiter).now_or_never().is_none());

    control
        .set_blocking(Override::limit("bucket", 4), HOUR)
        .unwrap();
    assert_eq!(waiter.now_or_never().unwrap().unwrap().remaining(), 9);
    control
        .set_blocking(Override::block(subject("eve")), 2 * HOUR)
        .unwrap();

    sandbox.set_outage(true);
    assert_eq!(
        control.overrides_blocking().unwrap_err().kind(),
        ControlErrorKind::Unavailable
    );
    assert_eq!(
        peek_all_blocking([limiter.claim("a")]).unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    sandbox.advance(HOUR);
    assert_eq!(limiter.acquire_blocking("b").unwrap().limit(), 2);
    assert_eq!(
        limiter.acquire_blocking("eve").unwrap_err().retry_after(),
        Some(HOUR)
    );
    sandbox.advance(HOUR);
    assert_eq!(admitted(&limiter, "eve", 1), 1);
}

#[test]
fn the_first_call_of_a_process_obeys_unless_control_is_off() {
    if let Some(expected) = role() {
        let limiter = Limiter::new("api", Quota::unlimited());
        wait_until("it is connected", || {
            ratelimit_runtime::ping_blocking().is_ok()
        });
        return assert_eq!(admitted(&limiter, "eve", 1).to_string(), expected);
    }
    let server = Server::start();
    let control = Control::new().with_runtime(&process_on(&server));
    let applied = control
        .set_blocking(Override::block(subject("eve")), HOUR)
        .unwrap();
    assert_eq!((applied.obeying, applied.limits.len()), (0, 0));

    let limiter = Limiter::new("api", lasting(9));
    for (is_on, passing) in [(true, 0), (false, 1)] {
        let runtime = Runtime::new(patient(&server.url()).control(is_on)).unwrap();
        assert_eq!(admitted(&limiter.with_runtime(&runtime), "eve", 1), passing);
    }
    output(spawn(
        "1",
        &[("REDIS_URL", &server.url()), ("RATELIMIT_CONTROL", " OFF")],
    ));
}

#[test]
fn a_change_names_the_process_that_lags_and_a_block_outlasts_redis() {
    let mut server = Server::start();
    let runtime = Runtime::new(patient(&server.url()).on_outage(OnOutage::Allow)).unwrap();
    let control = Control::new().with_runtime(&process_on(&server));
    let scene = Scene { runtime, control };
    let limiter = scene.met(Limiter::new("api", lasting(9)));

    // A process whose heartbeats are dated ahead stays live, and never obeys.
    let ahead = (std::time::UNIX_EPOCH.elapsed().unwrap() + HOUR)
        .as_micros()
        .to_string();
    server.run(&["ZADD", "ratelimit:{control}:processes", &ahead, "0 stuck/1"]);
    let applied = scene
        .control
        .set_blocking(Override::block(subject("eve")), HOUR)
        .unwrap();
    assert!(
        applied
            .lagging
            .iter()
            .any(|process| process.name == "stuck/1")
    );
    scene.wait_until_obeyed();

    server.kill();
    assert_eq!(
        [admitted(&limiter, "eve", 5), admitted(&limiter, "bob", 5)],
        [0, 5]
    );
}

#[test]
fn the_ten_thousand_and_first_override_is_refused_unless_one_has_ended() {
    let server = Server::start();
    let ends = (std::time::UNIX_EPOCH.elapsed().unwrap() + HOUR).as_micros();
    let record = |n: usize| {
        format!(
            "block * * s{n}\t{}\t1\t\t\t\t",
            if n == 0 { 1 } else { ends }
        )
    };
    let records: Vec<_> = (0..10_000).map(record).collect();
    let mut command = vec!["ZADD", "ratelimit:{control}:overrides"];
    command.extend(records.iter().flat_map(|record| ["0", record]));
    server.run(&command);

    let control = Control::new().with_runtime(&process_on(&server));
    let block = |name| control.set_blocking(Override::block(subject(name)), HOUR);
    block("one").unwrap();
    assert_eq!(block("two").unwrap_err().kind(), ControlErrorKind::Full);
    block("s7").unwrap();

    let limiter = Limiter::new("api", lasting(1)).with_runtime(&process_on(&server));
    let passing = ["s0", "s9999", "one", "two"].map(|key| admitted(&limiter, key, 1));
    assert_eq!(passing, [1, 0, 0, 1]);
}
