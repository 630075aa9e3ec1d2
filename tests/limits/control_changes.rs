//! What a change is recorded as, and how all of them reach a process.

use std::time::UNIX_EPOCH;

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::control::{Control, Override, Subject};
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Algorithm, ErrorKind, Hashed, Key, Limiter, Quota};
use test_servers::{Proxy, Server, wait_until};

use crate::scene::{Scene, on_both_stores};
use crate::stores::{ALGORITHMS, HOUR, SECOND, admitted, lasting, patient, process_on};

fn subject(text: &str) -> Subject {
    text.parse().unwrap()
}

#[test]
fn the_first_calls_of_a_process_are_charged_once_under_an_override() {
    let server = Server::start();
    let runtime = process_on(&server);
    let control = Control::new().with_runtime(&runtime);
    let scene = Scene { runtime, control };
    let proxy = Proxy::start(&server);
    proxy.set_round_trip(SECOND / 50);
    for (name, algorithm) in ["a", "b", "c", "d", "e"].into_iter().zip(ALGORITHMS) {
        let near = scene.met(Limiter::new(name, lasting(100).algorithm(algorithm)));
        for (key, limit) in [("raised", 120), ("lowered", 60)] {
            scene.set(Override::limit(name, limit).subject(subject(key)));
            let runtime = ratelimit_runtime::Runtime::new(patient(&proxy.url())).unwrap();
            let far = near.with_runtime(&runtime);
            let calls = block_on(join_all((0..50).map(|_| far.acquire(key))));
            runtime.flush_blocking().unwrap();
            let used = near.peek_blocking(key).unwrap().used();
            let passed = calls.iter().flatten().count();
            assert_eq!((passed, used), (50, 50), "{algorithm:?}, {key}");
        }
    }
}

#[test]
fn a_block_of_an_idle_tuple_holds_wherever_it_is_hashed_and_records_no_part_of_it() {
    on_both_stores(|scene| {
        let clear = scene.met(Limiter::new("clear", lasting(9)));
        let [part, whole] = ["part", "whole"]
            .map(|name| Limiter::new(name, lasting(9)).with_runtime(&scene.runtime));
        let passing = |key| {
            [
                clear.acquire_blocking(("acme", key)).is_ok(),
                part.acquire_blocking(("acme", Hashed(key))).is_ok(),
                whole.acquire_blocking(Hashed(("acme", key))).is_ok(),
            ]
        };
        assert_eq!(passing("used"), [true; 3]);
        scene.wait_until_known("part", 1);
        scene.wait_until_known("whole", 1);

        scene.set(Override::block(subject("acme:secret")));
        assert_eq!(passing("secret"), [false; 3]);
        let log = format!("{:?}", scene.control.log_blocking().unwrap());
        assert!(!log.contains("secret"), "{log}");
        scene.set(Override::block(subject("acme:used")));
        assert_eq!((passing("used"), passing("else")), ([false; 3], [true; 3]));

        let pasted = Subject::of(("acme", Hashed("secret")));
        scene.control.unblock_blocking(&pasted).unwrap();
        scene.wait_until_obeyed();
        assert_eq!(passing("secret"), [true; 3]);
    });
}

#[test]
fn an_idle_secret_is_never_stored_and_a_second_block_replaces_the_first() {
    let server = Server::start();
    let runtime = process_on(&server);
    let control = Control::new().with_runtime(&runtime);
    let scene = Scene { runtime, control };
    let _ = scene.met(Limiter::new("clear", lasting(9)));
    let hashed = Limiter::new("hashed", lasting(9)).with_runtime(&scene.runtime);
    let call = |key| hashed.acquire_blocking(("acme", Hashed(key)));
    call("other").unwrap();
    scene.wait_until_known("hashed", 1);

    scene.set(Override::block(subject("acme:sk-live")));
    assert!(call("sk-live").unwrap_err().retry_after().unwrap() > HOUR / 2);
    scene.wait_until_obeyed();
    let block = Override::block(subject("acme:sk-live"));
    scene.control.set_blocking(block, HOUR / 4).unwrap();
    scene.wait_until_obeyed();
    assert!(call("sk-live").unwrap_err().retry_after().unwrap() < HOUR / 2);
    assert_eq!(scene.control.overrides_blocking().unwrap().len(), 1);

    // A key that is in use in clear is no secret.
    scene.set(Override::block(subject("first")));
    let log: Vec<String> = server.query(&["ZRANGE", "ratelimit:{control}:log", "0", "-1"]);
    assert!(!log.concat().contains("sk-live"), "{log:?}");
    assert!(log.concat().contains("block * * first\t"), "{log:?}");
}

#[test]
fn a_number_leaves_alone_a_window_that_had_not_been_reported() {
    on_both_stores(|scene| {
        let daily = scene.met(Limiter::new("api", Quota::per_day(1)));
        scene.set(Override::limit("api", 5_000));
        let limit = |limiter: &Limiter| limiter.peek_blocking("a").unwrap().limit();
        let by_the_second = daily.with_quota(Quota::per_second(2));
        assert_eq!([limit(&daily), limit(&by_the_second)], [5_000, 2]);
    });
}

#[test]
fn a_refusal_under_a_lowered_limit_ends_with_the_override() {
    let sandbox = Sandbox::new();
    let (_entered, control) = (sandbox.enter(), Control::new());
    let limiter = Limiter::new("api", lasting(10).algorithm(Algorithm::Counter));
    let refusal = |key| {
        let error = limiter.acquire_blocking(key).unwrap_err();
        (error.kind(), error.retry_after().unwrap())
    };
    assert_eq!(admitted(&limiter, "full", 11), 10);
    admitted(&limiter, "a", 1);

    for limit in [1, 0] {
        let lower = Override::limit("api", limit);
        control.set_blocking(lower, HOUR).unwrap();
        assert_eq!(refusal("a"), (ErrorKind::Exceeded, HOUR));
        if limit > 0 {
            assert!(refusal("full").1 > 24 * HOUR);
        }
        let mut waiter = Box::pin(limiter.claim("a").wait(2 * HOUR).acquire());
        assert!((&mut waiter).now_or_never().is_none());
        sandbox.advance(HOUR);
        waiter.now_or_never().unwrap().unwrap();
    }

    let closed = Override::limit("api", 0);
    let for_one = closed.clone().subject(subject("a"));
    control.set_blocking(for_one, HOUR).unwrap();
    control.set_blocking(closed, 2 * HOUR).unwrap();
    assert_eq!(refusal("a"), (ErrorKind::Exceeded, 2 * HOUR));
    let too_large = limiter.claim("a").cost(11).acquire_blocking();
    assert_eq!(too_large.unwrap_err().kind(), ErrorKind::Never);
}

#[test]
fn many_overrides_come_in_small_replies_without_their_reasons() {
    let server = Server::start();
    let now = UNIX_EPOCH.elapsed().unwrap().as_micros();
    let (ends, reason) = (now + HOUR.as_micros(), "x".repeat(1_000));
    let record =
        |name: &str, n: u128| format!("block * * {name}{n}\t{ends}\t{n}\t\tann\t{reason}\t");
    let add = |key: &str, records: Vec<[String; 2]>| {
        let mut command = vec!["ZADD", key];
        command.extend(records.iter().flatten().map(String::as_str));
        server.run(&command);
    };
    let log = "ratelimit:{control}:log";
    let all = (1..=10_000).map(|n| ["0".to_owned(), record("s", n)]);
    add("ratelimit:{control}:overrides", all.collect());
    add(log, vec![["10000".to_owned(), record("s", 10_000)]]);

    let sent = || -> u64 {
        let bytes = server.info("total_net_output_bytes");
        bytes.unwrap().parse().unwrap()
    };
    let before = sent();
    let limiter = Limiter::new("api", Quota::unlimited()).with_runtime(&process_on(&server));
    let passes = |key: &String| limiter.acquire_blocking(key).is_ok();
    let passing = (0..=10_000).map(|n| format!("s{n}")).filter(passes);
    assert_eq!(passing.collect::<Vec<_>>(), ["s0"]);
    assert!(sent() - before < 600_000);
    assert!(crate::stores::scripts_run(&server) >= 10);

    // More changes than one reply holds.
    let long = "t".repeat(100);
    let changes = || 10_001..=10_900;
    let records = changes().map(|n| [n.to_string(), record(&long, n)]);
    add(log, records.collect());
    wait_until("it obeys them all", || {
        !changes().any(|n| passes(&format!("{long}{n}")))
    });
}

#[test]
fn a_block_covers_the_tuples_that_begin_with_its_subject() {
    fn passed<S>(limiter: &Limiter, key: impl Key<S> + Copy, calls: usize) -> usize {
        (0..calls)
            .filter(|_| limiter.acquire_blocking(key).is_ok())
            .count()
    }
    on_both_stores(|scene| {
        let limiter = scene.met(Limiter::new("api", lasting(99)));
        let (uuid, long) = ("u".repeat(36), "l".repeat(80));
        // Seen in clear or not, and of each length that a subject keeps in another way.
        for head in [
            "first",
            "acme",
            &uuid,
            &"m".repeat(50),
            &"e".repeat(63),
            &long,
        ] {
            let passing = || {
                [
                    passed(&limiter, (head, 7), 1),
                    passed(&limiter, (head, 7, "x"), 1),
                    passed(&limiter, (head, &uuid, &long), 1),
                    passed(&limiter, (head, Hashed(7)), 1),
                    passed(&limiter, (Hashed(head), &long), 1),
                ]
            };
            scene.set(Override::block(subject(head)));
            assert_eq!(passing(), [0; 5], "{head}");
            let longer = format!("{head}x");
            assert_eq!(passed(&limiter, (&longer, &long), 1), 1, "{head}");
            assert_eq!(passed(&limiter, (7, head), 1), 1, "{head}");
            scene.control.unblock_blocking(&subject(head)).unwrap();
            scene.wait_until_obeyed();
            assert_eq!(passing(), [1; 5], "{head}");
        }
        scene.set(Override::block(subject("shop:7")));
        let passing = [7, 8].map(|user| passed(&limiter, ("shop", user, &long), 1));
        assert_eq!((passing, passed(&limiter, "shop", 1)), ([0, 1], 1));

        // A long tuple is one budget, whether it is called or its digest is pasted.
        let usage = scene
            .control
            .usage_blocking(&Subject::of(("shop", 8, &long)));
        assert_eq!(usage.unwrap()[0].status.used(), 1);
        scene.set(Override::limit("api", 1).subject(subject("shop")));
        assert_eq!(passed(&limiter, ("shop", 9), 3), 3);
    });
}

#[test]
fn a_number_for_an_unlimited_quota_charges_a_stack_once() {
    on_both_stores(|scene| {
        let daily = scene.met(Limiter::new("api", Quota::per_day(99)));
        let free = scene.met(daily.with_quota(Quota::unlimited()));
        scene.wait_until_known("api", 2);
        scene.set(Override::limit("api", 4).subject(subject("acme")));
        let claims = || [free.claim("acme"), daily.claim("acme"), free.claim("acme")];
        let passes = |_: &u8| ratelimit_runtime::acquire_all_blocking(claims()).is_ok();
        assert_eq!((0..9).filter(passes).count(), 4);
        let error = free.acquire_blocking("acme").unwrap_err();
        assert!(error.retry_after().unwrap() <= HOUR);
    });
}

#[test]
fn a_digest_holds_for_the_key_in_clear_in_the_records_of_either_version() {
    let server = Server::start();
    let runtime = process_on(&server);
    let control = Control::new().with_runtime(&runtime);
    control
        .set_blocking(Override::block(subject("eve")), HOUR)
        .unwrap();
    let key = "ratelimit:{control}:overrides";
    let record = server
        .query::<Vec<String>>(&["ZRANGE", key, "0", "-1"])
        .remove(0);
    // The hint is part of the stored format. Version 0.1 reads it modulo 64, as the length.
    let hint: u64 = record.split('\t').nth(6).unwrap().parse().unwrap();
    assert_eq!((hint, hint % 64), (907_076, 4));

    let ends = (UNIX_EPOCH.elapsed().unwrap() + HOUR).as_micros();
    let digest = Subject::of(Hashed("mallory"));
    let record = format!("block * * {digest}\t{ends}\t1\t\t\t\t8\t{digest}");
    server.run(&["ZADD", key, "0", &record]);
    let limiter = Limiter::new("api", lasting(9)).with_runtime(&process_on(&server));
    let passing = ["eve", "ann", "mallory", "melanie"].map(|key| admitted(&limiter, key, 1));
    assert_eq!(passing, [0, 1, 0, 1]);
}
