//! What processes report of themselves, and what that costs Redis.

use std::thread;
use std::time::{Instant, UNIX_EPOCH};

use ratelimit_runtime::control::{Control, Counts, Override, Subject};
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{ErrorKind, Hashed, Limiter, Quota, Runtime, acquire_all_blocking};
use test_servers::{Server, wait_until};

use crate::scene::on_both_stores;
use crate::stores::{HOUR, SECOND, admitted, lasting, patient, process_on, scripts_run};

fn totals(control: &Control, name: &str) -> Counts {
    let limits = control.fleet_blocking(HOUR).unwrap().limits;
    let limit = limits.into_iter().filter(|limit| limit.name == name);
    limit.flat_map(|limit| limit.history).sum()
}

#[test]
fn counts_are_exact_and_include_calls_answered_in_the_process() {
    on_both_stores(|scene| {
        let limiter = scene.met(Limiter::new("a name\n*%", lasting(10)));
        let wider = limiter.with_quota(Quota::per_day(1_000));
        for round in 1..=3 {
            admitted(&limiter, "eve", 1_000);
            limiter
                .claim("eve")
                .cost(11)
                .acquire_blocking()
                .unwrap_err();
            acquire_all_blocking([limiter.claim(round), wider.claim(round)]).unwrap();
            wait_until("the calls have been reported", || {
                scene.runtime.flush_blocking().unwrap();
                let counts = totals(&scene.control, "a name\n*%");
                (
                    counts.admitted(),
                    counts.refused(),
                    counts.refused_as(ErrorKind::Never),
                ) == (11 + round, 1_001 * round - 10, round)
            });
        }
        let limit = scene.control.fleet_blocking(HOUR).unwrap().limits.remove(0);
        let quotas: Vec<_> = limit.quotas.iter().map(ToString::to_string).collect();
        assert_eq!(
            (quotas, limit.processes),
            (vec!["1000/day".into(), "10/300d".into()], 1)
        );
        assert_eq!(limit.most_refused[0].subject, Subject::of("eve"));
    });
}

#[test]
fn one_subject_in_a_hundred_is_listed_among_a_million_others_and_stays_a_digest() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let closed = Limiter::new("api", Quota::per_day(0));
    for call in 0..1_000_000 {
        let _ = match call % 100 {
            0 => closed.acquire_blocking(Hashed("secret")),
            _ => closed.acquire_blocking(call),
        };
        if call % 50_000 == 0 {
            sandbox.advance(SECOND);
        }
    }
    let heaviest = &Control::new().fleet_blocking(HOUR).unwrap().limits[0].most_refused[0];
    assert_eq!(heaviest.subject, Subject::of(Hashed("secret")));
    assert!(
        (5_000..20_000).contains(&heaviest.estimated_calls),
        "{heaviest:?}"
    );
}

#[test]
fn counts_are_kept_for_fifteen_minutes() {
    let sandbox = Sandbox::new();
    let (_entered, control) = (sandbox.enter(), Control::new());
    admitted(&Limiter::new("api", lasting(9)), "a", 4);
    sandbox.advance(SECOND);
    sandbox.advance(890 * SECOND);
    assert_eq!(totals(&control, "api").admitted(), 4);
    sandbox.advance(20 * SECOND);
    assert_eq!(totals(&control, "api").admitted(), 0);
}

#[test]
fn ten_thousand_processes_that_have_gone_are_neither_listed_nor_kept() {
    let server = Server::start();
    let earlier = (UNIX_EPOCH.elapsed().unwrap() - 10 * SECOND)
        .as_micros()
        .to_string();
    let gone: Vec<_> = (0..10_000).map(|id| format!("{id} gone/{id}")).collect();
    for key in [
        "ratelimit:{control}:processes",
        "ratelimit:{control}:revisions",
    ] {
        let mut command = vec!["ZADD", key];
        command.extend(gone.iter().flat_map(|process| [&*earlier, process]));
        server.run(&command);
    }
    let runtime = process_on(&server);
    admitted(
        &Limiter::new("api", lasting(9)).with_runtime(&runtime),
        "a",
        1,
    );
    let control = Control::new().with_runtime(&runtime);
    wait_until("only the live one is listed", || {
        control.fleet_blocking(HOUR).unwrap().processes.len() == 1
    });
    wait_until("the others are forgotten", || {
        server.query::<u64>(&["ZCARD", "ratelimit:{control}:revisions"]) == 1
    });
    assert!(
        server
            .query::<String>(&["GET", "ratelimit:{control}:news"])
            .ends_with(" 1 0")
    );
}

#[test]
fn the_released_acl_is_enough_and_every_control_key_expires() {
    let server = Server::start();
    let acl = "ACL SETUSER limiter on >pw ~ratelimit:* +eval +evalsha +time +mget +set +setrange \
               +del +zadd +zrem +zrange +pexpireat +select";
    server.run(&acl.split_whitespace().collect::<Vec<_>>());
    let runtime =
        Runtime::new(patient(&format!("redis://limiter:pw@{}", server.address()))).unwrap();
    let (limiter, control) = (
        Limiter::new("api", lasting(1)).with_runtime(&runtime),
        Control::new().with_runtime(&runtime),
    );
    admitted(&limiter, "a", 2);
    wait_until("it has reported", || totals(&control, "api").refused() == 1);
    control
        .set_blocking(Override::limit("api", 3), HOUR)
        .unwrap();
    wait_until("it obeys", || {
        limiter.peek_blocking("a").unwrap().limit() == 3
    });

    let keys = server.keys();
    assert_eq!(
        keys.iter().filter(|key| key.contains("{control}")).count(),
        13
    );
    assert!(
        keys.iter()
            .all(|key| server.query::<i64>(&["PTTL", key]) != -1)
    );
}

/// Makes one call, and then follows the scripts of three seconds.
fn assert_scripts_a_second(quota: Quota, scripts: u64) {
    let server = Server::start();
    let runtime = process_on(&server);
    thread::sleep(SECOND + SECOND / 2);
    assert_eq!(scripts_run(&server), 0);

    let began = Instant::now();
    admitted(&Limiter::new("api", quota).with_runtime(&runtime), "a", 1);
    let before = scripts_run(&server);
    wait_until("it has synced three times", || {
        let sent = scripts_run(&server) - before;
        assert!(sent <= scripts * began.elapsed().as_secs(), "{sent}");
        sent >= 3 * scripts
    });
}

#[test]
fn a_process_sends_nothing_before_its_first_call_and_then_a_script_a_second() {
    assert_scripts_a_second(Quota::per_minute(9), 1);
}

#[test]
fn usage_that_could_be_restored_is_checked_by_one_more_script_a_second() {
    assert_scripts_a_second(lasting(9), 2);
}

#[test]
fn a_runtime_that_is_dropped_reports_its_last_calls_and_is_no_longer_listed() {
    let server = Server::start();
    let control = Control::new().with_runtime(&process_on(&server));
    let limiter = Limiter::new("api", lasting(9)).with_runtime(&process_on(&server));
    admitted(&limiter, "a", 5);
    drop(limiter);
    wait_until("it has reported", || {
        totals(&control, "api").admitted() == 5
    });
    wait_until("it has left", || {
        // The callers outlast the test, so they have not just expired.
        let listed = |key| server.query::<u64>(&["ZCARD", key]);
        let totals_alone = listed("ratelimit:{control}:callers") == 1;
        listed("ratelimit:{control}:processes") == 0 && totals_alone
    });
}
