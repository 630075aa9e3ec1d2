//! Calls in flight and lockouts, as the command shows and changes them.

use std::time::Duration;

use ratelimit_runtime::{ConcurrencyLimiter, ErrorKind, Limiter, Quota, Reason};
use test_servers::{Server, wait_until};

use crate::scene::{App, HOUR, admitted, row};

fn wait_until_listed(app: &App, start: &str) {
    for arguments in ["limits", "top --once"] {
        wait_until(start, || {
            let table = app.run(arguments).ok();
            let words: Vec<_> = table.split_whitespace().collect();
            words.join(" ").contains(start)
        });
    }
}

#[test]
fn slots_are_listed_and_their_number_can_be_set() {
    let server = Server::start();
    let app = App::on(&server.url());
    let exports = ConcurrencyLimiter::new("export", 2).with_runtime(&app.runtime);
    let take = || exports.acquire_blocking("acme");
    let _held = [take().unwrap(), take().unwrap()];
    assert_eq!(take().unwrap_err().kind(), ErrorKind::Busy);
    wait_until_listed(&app, "export 2 concurrent 1 2 1 0");
    assert_eq!(
        row(&app.run("usage acme").ok(), "export"),
        "export 2 concurrent 2 0 - refused: none left"
    );

    app.change("set export acme --limit 3 --for 1h");
    let _third = take().unwrap();
    assert_eq!(take().unwrap_err().kind(), ErrorKind::Busy);
    row(&app.run("overrides").ok(), "export acme limit 3 concurrent");
    row(
        &app.run("usage acme").ok(),
        "export 2 concurrent, set to 3 3 0",
    );
}

#[test]
fn a_lockout_is_shown_and_a_reset_lifts_it() {
    const STEPS: &[Duration] = &[Duration::from_secs(5 * HOUR.as_secs())];
    let server = Server::start();
    let app = App::on(&server.url());
    let login = Limiter::new("login", Quota::per_hour(2)).lockout(STEPS);
    let login = app.met(login, "first");
    assert_eq!(admitted(&login, "eve", 3), 2);
    let error = login.acquire_blocking("eve").unwrap_err();
    assert_eq!(error.reason(), Some(Reason::Lockout));
    wait_until_listed(&app, "login 2/hour 1 3 2 0");
    let usage = row(&app.run("usage eve").ok(), "login");
    assert!(usage.contains("refused: lockout, for "), "{usage}");

    app.change("reset login eve");
    assert!(row(&app.run("usage eve").ok(), "login").ends_with(" ok"));
    assert_eq!(admitted(&login, "eve", 3), 2);
}
