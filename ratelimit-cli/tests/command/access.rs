//! The manual's read-only user, TLS, and passwords.

use ratelimit_runtime::{Algorithm, Limiter, Quota};
use test_servers::{Certificates, Server};

use crate::scene::{App, MANUAL, Output, admitted, command, row, run};

#[test]
fn the_read_only_user_of_the_manual_can_look_and_cannot_change() {
    let server = Server::start();
    let acl = row(MANUAL, "ACL SETUSER viewer").replace("PASSWORD", "pw");
    let acl: Vec<_> = acl.split(' ').collect();
    if server.info("redis_version").unwrap().starts_with("6.") {
        let refusal = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| server.run(&acl)));
        return assert!(
            refusal.is_err(),
            "the manual says that Redis 6.2 has no selectors"
        );
    }
    server.run(&acl);

    let app = App::on(&server.url());
    for (name, algorithm) in [
        ("a", Algorithm::Counter),
        ("b", Algorithm::FixedWindow),
        ("c", Algorithm::SlidingWindow),
        ("d", Algorithm::SlidingLog),
        ("e", Algorithm::TokenBucket),
    ] {
        let limiter = Limiter::new(name, Quota::per_day(3).algorithm(algorithm));
        admitted(&app.met(limiter, "first"), "acme", 3);
    }
    admitted(
        &Limiter::new("a", Quota::per_day(3)).with_runtime(&app.runtime),
        "bob",
        1,
    );
    app.change("set a bob --limit 9 --for 1h");

    let url = format!("redis://viewer:pw@{}", server.address());
    for (arguments, start) in [
        ("limits", "a 3/day"),
        ("top --once", "a bob limit 9"),
        ("usage first", "e 3/day"),
        ("overrides", "a bob limit 9"),
        ("log", "WHEN"),
        (
            "doctor",
            "permissions warning this user can look, but cannot write",
        ),
    ] {
        row(&run(&url, arguments).ok(), start);
    }
    let used = || row(&run(&url, "usage acme").ok(), "a 3/day 3 0");
    used();
    for arguments in [
        "set a acme --limit 9 --for 1h",
        "reset a acme",
        "reset a nobody",
        "unset a bob",
        "block acme --for 1h",
    ] {
        run(&url, arguments).fails(3, "lacks an ACL permission");
    }
    used();
    assert_eq!(app.run("log").ok().lines().count(), 2);
}

#[test]
fn tls_is_built_in() {
    let certificates = Certificates::for_host("127.0.0.1");
    let server = Server::with_args(&certificates.server_args());
    let url = format!("{}?tls_ca={}", server.url(), certificates.authority());
    run(&url, "block eve --for 1h").ok();
    assert!(row(&run(&url, "overrides").ok(), "(all) sha256~").contains(" block "));
    run(&server.url(), "limits").fails(3, "certificate");
}

#[test]
fn a_password_never_prints() {
    let server = Server::with_args(&["--requirepass", "right"]);
    let url = format!("redis://:hunter2@{}", server.address());
    let right = url.replace("hunter2", "right");
    let outputs = [
        (0, run(&url, "--help")),
        (0, run(&url, "limits --help")),
        (3, run(&url, "limits")),
        (1, run(&url, "doctor")),
        (2, run(&format!("{url}:x/y"), "limits")),
        (2, run(&right, &format!("limits {url}"))),
        (2, run(&right, &format!("{url} limits"))),
        (2, run(&right, &format!("block a --for {url}"))),
        (1, run(&right, &format!("unset {url}"))),
        (3, Output::of(&mut command(&format!("--url {url} log")))),
    ];
    for (code, output) in outputs {
        assert_eq!(output.code, code, "{output:?}");
        assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
    }
}
