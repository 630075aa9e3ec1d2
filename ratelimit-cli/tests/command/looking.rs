//! `limits`, `usage`, `top --once`, and the shapes of `--json`.

use std::collections::BTreeSet;

use ratelimit_runtime::{Limiter, Quota};
use serde_json::{Value, json};
use test_servers::{Server, wait_until};

use crate::scene::{App, HOUR, admitted, row, run};

#[test]
fn limits_adds_up_the_fleet_in_an_aligned_table() {
    let server = Server::start();
    let apps = [App::on(&server.url()), App::on(&server.url())];
    for app in &apps {
        admitted(&app.limit("app::search", 5), "eve", 1_000);
    }
    let dark = Limiter::new("dark", Quota::per_hour(1)).shadow(true);
    admitted(&apps[0].met(dark, "first"), "eve", 3);

    let mut table = String::new();
    wait_until("every call is counted", || {
        table = apps[0].run("limits --last 15m").ok();
        row(&table, "app::search") == "app::search 5/hour 2 7 1,995 0"
            && row(&table, "dark") == "dark 1/hour (shadow) 1 4 0 2"
    });
    let expected = "\
LIMIT        QUOTA            PROCESSES  ADMITTED  REFUSED  WOULD REFUSE  OVERRIDES
app::search  5/hour                   2         7    1,995             0
dark         1/hour (shadow)          1         4        0             2
";
    assert!(table.ends_with(expected), "{table}");
    let calls = &apps[0].run("limits --last 15m --json").json()["limits"][0]["calls"];
    assert_eq!([&calls["admitted"], &calls["refused"]], [7, 1_995]);
}

#[test]
fn usage_says_what_is_left_and_why_a_subject_is_refused() {
    let server = Server::start();
    let app = App::on(&server.url());
    admitted(&app.limit("full", 3), "acme", 5);
    admitted(&app.limit("roomy", 2_000), "acme", 5);
    let paused = app.limit("paused", 3);
    paused.pause_blocking("acme", HOUR).unwrap();
    let dark = Limiter::new("dark", Quota::per_hour(1)).shadow(true);
    admitted(&app.met(dark, "first"), "acme", 1);
    let _ = app.met(Limiter::new("free", Quota::unlimited()), "first");
    let _ = app.limit("barred", 3);
    app.change("block acme --name barred --for 1h");

    let table = app.run("usage acme").ok();
    for (start, state) in [
        ("full 3/hour 3 0", "refused: usage, for "),
        ("roomy 2000/hour 5 1,995", "ok"),
        ("paused 3/hour 0 0", "refused: pause, for "),
        ("dark 1/hour (shadow) 1 0", "would refuse: usage"),
        ("barred 3/hour 0 0", "refused: block, for "),
        ("free unlimited - - -", "ok"),
    ] {
        assert!(row(&table, start).contains(state), "{table}");
    }
    let usage = app.run("usage acme --json").json();
    let reasons: Value = (0..6).map(|at| usage[at]["reason"].clone()).collect();
    assert_eq!(
        reasons,
        json!(["block", "usage", null, "usage", "pause", null])
    );
    for field in [
        "limit",
        "remaining",
        "window_seconds",
        "reset_after_seconds",
    ] {
        assert_eq!(usage[2][field], Value::Null);
    }
}

#[test]
fn with_no_process_it_says_what_to_check() {
    let server = Server::start();
    let _ = App::with_prefix(&server.url(), "shop").limit("search", 5);
    for arguments in [
        "limits",
        "top",
        "usage a",
        "overrides",
        "log",
        "block a --for 1h",
    ] {
        let output = run(&server.url(), arguments);
        assert_eq!(output.code, 0);
        assert!(output.err.contains("No process is running"), "{output:?}");
        assert!(output.err.contains("--prefix"));
    }
    run(&server.url(), "set search --limit 1 --for 1h").fails(1, "No process is running");
    row(&run(&server.url(), "limits --prefix shop").ok(), "search");
}

#[test]
fn json_has_the_fields_that_the_manual_lists() {
    let server = Server::start();
    let app = App::on(&server.url());
    let search = app.limit("search", 5);
    admitted(&search, "eve", 1);
    let applied = app.run("set search eve --limit 2 --for 1h --json").json();
    let mut top = Value::Null;
    wait_until("a subject and a process are listed", || {
        admitted(&search, "eve", 100);
        top = app.run("top --json").json();
        top["limits"][0]["most_refused"][0].is_object() && top["processes"][0].is_object()
    });
    let overrides = top.as_object_mut().unwrap().remove("overrides").unwrap();
    let limit = &top["limits"][0];
    for (shape, value) in [
        ("Fleet", &top),
        ("Fleet", &app.run("limits --json").json()),
        ("Process", &top["processes"][0]),
        ("Limit", limit),
        ("Quota", &limit["quotas"][0]),
        ("Counts", &limit["calls"]),
        ("Counts", &limit["history"][0]),
        ("Heavy", &limit["most_refused"][0]),
        ("Usage", &app.run("usage eve --json").json()[0]),
        ("Change", &overrides[0]),
        ("Change", &app.run("overrides --json").json()[0]),
        ("Change", &app.run("log --json").json()[0]),
        ("Applied", &applied),
        ("Finding", &app.run("doctor --json").json()[0]),
    ] {
        let row = row(include_str!("../../README.md"), &format!("| {shape} |"));
        let fields = row.split('|').nth(2).unwrap().split('`').skip(1).step_by(2);
        let keys = value.as_object().unwrap().keys().map(String::as_str);
        assert_eq!(BTreeSet::from_iter(keys), BTreeSet::from_iter(fields));
    }
    let change = &overrides[0];
    assert_eq!(
        json!([
            change["effect"],
            change["limit"],
            change["name"],
            change["subject"]
        ]),
        json!(["limit", 2, "search", "eve"])
    );
    let moment = |field: &str| humantime::parse_rfc3339(change[field].as_str().unwrap()).unwrap();
    assert_eq!(moment("at") + HOUR, moment("until"));
}
