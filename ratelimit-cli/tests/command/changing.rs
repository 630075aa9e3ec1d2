//! `set`, `unset`, `reset`, `block` and `unblock`, as the application feels them.

use std::time::UNIX_EPOCH;

use ratelimit_runtime::control::Subject;
use ratelimit_runtime::{Hashed, Limiter, Quota};
use test_servers::{Cluster, Nutcracker, Server, wait_until};

use crate::scene::{App, HOUR, admitted, row, run};

#[test]
fn each_change_is_obeyed_listed_and_logged() {
    let server = Server::start();
    let app = App::on(&server.url());
    let (search, export) = (app.limit("app::search", 10), app.limit("export", 10));
    assert_eq!(admitted(&search, "acme", 50), 10);

    let said = app.change("set search acme --limit 0.02k --for 24h --reason migration");
    assert!(said.starts_with("Set limit 20 on app::search for acme, for 1d.\n"));
    assert_eq!(admitted(&search, "acme", 50), 10);
    let author = format!(
        "{}@{}",
        whoami::username().unwrap(),
        whoami::hostname().unwrap()
    );
    let listed = row(&app.run("overrides").ok(), "app::search acme limit 20");
    assert!(listed.ends_with(&format!("{author} migration")), "{listed}");
    row(
        &app.run("usage acme").ok(),
        "app::search 10/hour, set to 20 20 0",
    );

    app.change("unset search acme");
    app.change("reset search acme");
    assert_eq!(admitted(&search, "acme", 50), 10);
    app.change("set search --mode Shadow --for 30m");
    assert_eq!(admitted(&search, "acme", 50), 50);

    admitted(&export, "203.0.113.7", 1);
    let said = app.change("block 203.0.113.7 --for 1h");
    assert!(said.starts_with("Blocked 203.0.113.7 for 1h, on app::search, export.\n"));
    let passing = || [&search, &export].map(|limit| admitted(limit, "203.0.113.7", 1));
    assert_eq!(passing(), [0, 0]);
    app.change("unblock 203.0.113.7");
    assert_eq!(passing(), [1, 1]);

    let log = app.run("log").ok();
    let expected = [
        "limit 20 per hour for 1d",
        "ended limit 20",
        "reset",
        "mode shadow for 30m",
        "block for 1h",
        "ended block",
    ];
    assert_eq!(log.lines().count(), 7);
    for (line, change) in log.lines().skip(1).zip(expected) {
        assert!(line.contains(change), "{log}");
    }
}

#[test]
fn a_wrong_name_or_window_gets_a_suggestion() {
    let server = Server::start();
    let app = App::on(&server.url());
    let tokens = app.limit("app::tokens", 10);
    let _ = app.met(tokens.with_quota(Quota::per_day(100)), "first");
    let _ = app.limit("a::search", 10);
    let _ = app.limit("b::search", 10);

    for arguments in [
        "set tokns --mode off --for 1h",
        "unset Toekns",
        "reset token a",
    ] {
        app.run(arguments).fails(1, "Did you mean \"app::tokens\"?");
    }
    let error = app.run("unset zebra").fails(1, "\"a::search\"");
    assert!(!error.contains("Did you mean"));
    app.run("unset search").fails(1, "Give the whole name");
    app.run("set tokens --limit 1 --for 1h").fails(1, "--per");
    app.run("set tokens --mode off --for 400d")
        .fails(1, "366 days");
    app.run("unblock nobody").fails(1, "not blocked");
    app.change("set tokens --limit 1 --per 60min --for 1h");
    assert_eq!(admitted(&tokens, "acme", 5), 1);
}

#[test]
fn a_secret_typed_in_clear_is_neither_printed_nor_logged() {
    let server = Server::start();
    let app = App::on(&server.url());
    let api = app.met(Limiter::new("api", Quota::per_hour(9)), Hashed("hunter2"));
    let said = app.change("block hunter2 --for 1h");
    assert_eq!(admitted(&api, Hashed("hunter2"), 1), 0);
    for output in [said, app.run("log").ok(), app.change("unblock hunter2")] {
        assert!(output.contains(&Subject::of(Hashed("hunter2")).to_string()));
        assert!(!output.contains("hunter2"));
    }
}

#[test]
fn a_change_counts_those_that_obey_and_names_one_that_lags() {
    let server = Server::start();
    let app = App::on(&server.url());
    let _ = app.limit("api", 5);
    wait_until("it obeys in time", || {
        app.change("block eve --for 1h")
            .ends_with("1 process obeys it.\n")
    });
    // A process whose heartbeat is dated ahead stays live, and never obeys.
    let ahead = (UNIX_EPOCH.elapsed().unwrap() + HOUR)
        .as_micros()
        .to_string();
    server.run(&[
        "ZADD",
        "ratelimit:{control}:processes",
        &ahead,
        "0 stuck%1B/1",
    ]);
    let output = run(&server.url(), "unblock eve");
    assert!(output.err.contains(r"stuck\u{1b}/1"), "{output:?}");
    assert_eq!(output.code, 0);
}

fn set_and_list(url: &str, topology: &str) {
    let app = App::on(url);
    let search = app.limit("search", 3);
    app.change("set search --limit 7 --for 1h");
    assert_eq!(admitted(&search, "acme", 20), 7);
    wait_until("the calls are listed", || {
        row(&app.run("limits --last 15m").ok(), "search")
            == "search 3/hour 1 8 13 0 limit 7 per hour"
    });
    row(&app.run("usage acme").ok(), "search 3/hour, set to 7 7 0");
    row(&app.run("doctor").ok(), &format!("topology ok {topology}"));
}

#[test]
fn it_steers_a_fleet_on_a_cluster() {
    set_and_list(&Cluster::start().url(), "a Cluster");
}

#[test]
fn it_steers_a_fleet_behind_a_sharding_proxy() {
    set_and_list(
        &Nutcracker::start(3, true).url(),
        "a proxy that shards by hash tag",
    );
    set_and_list(
        &Nutcracker::start(3, false).url(),
        "a proxy that shards by the whole key",
    );
}
