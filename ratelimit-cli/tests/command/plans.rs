//! `plans` and `alerts`, and the other commands on a plan.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;

use ratelimit_runtime::{Config, Limiter, PlanPermit, RateLimitError};
use serde_json::{Value, json};
use test_servers::{Server, wait_until};

use crate::scene::{App, Output, command, row};

const PLANS: &str = "version = 1

[\"Pro \\\"Plus\\\"\"]
requests = \"unlimited/year\"

[free]
exports = \"2 concurrent\"
requests = [\"50/hour\", \"10/year\"]
";

/// In the folder that Cargo gives tests.
fn file(name: &str, text: &str) -> String {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.toml"));
    std::fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}

fn call(app: &App, key: &str, cost: u64) -> Result<PlanPermit, RateLimitError> {
    let limiter = Limiter::planned("requests")
        .alert_at(&[80, 100])
        .with_runtime(&app.runtime);
    let outcome = limiter
        .claim(key)
        .cost(cost)
        .on_plan("free")
        .acquire_blocking();
    (0..6).for_each(|_| app.runtime.flush_blocking().unwrap());
    outcome
}

#[test]
fn check_needs_no_redis() {
    let check = |name, text| Output::of(command("plans check").arg(file(name, text)));
    let output = check("good", PLANS);
    assert!(
        output.err.contains(r#"lacks the limit "exports""#),
        "{output:?}"
    );
    assert_eq!(output.ok(), "Version 1 is valid, and has 2 plans.\n");
    check("bad", &PLANS.replace("50/hour", "50")).fails(1, "line 8: expected the form");
    Output::of(&mut command("plans check no-such-file")).fails(1, "cannot read");
}

#[test]
fn apply_changes_the_fleet_and_show_prints_a_file() {
    let server = Server::start();
    let app = App::on(&server.url());
    let apply = |text: &str, more: &str| {
        let mut command = command(format!("plans apply {more}").trim());
        Output::of(
            command
                .arg(file("applied", text))
                .env("RATELIMIT_REDIS_URL", server.url()),
        )
    };
    assert_eq!(app.run("plans show --json").json(), Value::Null);
    apply(PLANS, "").ok();
    assert_eq!(app.run("plans show").ok(), PLANS);
    assert_eq!(call(&app, "ann", 4).unwrap().limit(), 10);

    let second = PLANS
        .replace("version = 1", "version = 2")
        .replace("10/year", "20/year");
    apply(&second.replace("20/year", "20/yr?"), "").fails(1, "line 8");
    apply(&PLANS.replace("10/year", "11/year"), "").fails(1, "with other contents");
    apply(&second.replace("[free]", "[basic]"), "").fails(1, "--force");
    let output = apply(&second, "--reason spring").ok();
    assert_eq!(
        row(&output, "free"),
        "free requests 50/hour and 10/year 50/hour and 20/year"
    );
    wait_until("it is obeyed", || {
        call(&app, "ann", 0).unwrap().limit() == 20
    });
    assert!(
        app.run("log")
            .ok()
            .lines()
            .last()
            .unwrap()
            .contains("plans, version 2")
    );

    app.change("set requests --plan free --limit 30 --per year --for 1h");
    app.run("set requests --plan free --limit 30 --for 1h")
        .fails(1, "several windows");
    app.run("usage ann --plan gold")
        .fails(1, r#"no plan is called "gold""#);
    for arguments in ["usage ann --json", "usage ann --plan free --json"] {
        let rows = app.run(arguments).json();
        let rows = rows.as_array().unwrap().iter();
        assert_eq!(
            Value::from_iter(rows.map(|row| json!([
                row["plan"],
                row["quota"],
                row["used"],
                row["limit"]
            ]))),
            json!([
                ["free", "2 concurrent", 0, 2],
                ["free", "50/hour", 4, 50],
                ["free", "20/year", 4, 30]
            ])
        );
    }
}

#[test]
fn alerts_are_listed_consumed_and_followed() {
    let server = Server::start();
    let app = App::on(&server.url());
    Output::of(
        command("plans apply")
            .arg(file("alerts", PLANS))
            .env("RATELIMIT_REDIS_URL", server.url()),
    )
    .ok();
    assert_eq!(app.run("alerts --ack --json").json(), json!([]));
    call(&app, "a\u{1b}b", 10).unwrap();

    let listed = app.run("alerts --json").json();
    let fields = ["name", "subject", "percent", "used", "limit"];
    assert_eq!(
        json!(fields.map(|field| &listed[0][field])),
        json!(["requests", "a%1Bb", 80, 10, 10])
    );
    assert!(
        listed[1]["resets_at"]
            .as_str()
            .unwrap()
            .ends_with("-01-01T00:00:00Z")
    );
    assert!(
        app.run("alerts")
            .ok()
            .contains(listed[1]["id"].as_str().unwrap())
    );
    assert_eq!(app.run("alerts --ack --json").json(), listed);
    assert_eq!(app.run("alerts --json").json(), json!([]));

    for (arguments, key) in [
        ("alerts --follow --ack --json", "bob"),
        ("alerts --follow --json", "cy"),
    ] {
        let mut follow = command(arguments);
        let mut child = follow
            .env("RATELIMIT_REDIS_URL", server.url())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        call(&app, key, 8).unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap())
            .lines()
            .next();
        let left = usize::from(key == "cy");
        wait_until("only what is not acknowledged is left", || {
            app.run("alerts --json").json().as_array().unwrap().len() == left
        });
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&line.unwrap().unwrap()).unwrap()["subject"],
            key
        );
    }
}

/// A fleet with `PLANS`, where `ann` has raised two alerts.
fn with_two_alerts(server: &Server) -> App {
    let config = Config::new(server.url()).plans(PLANS.parse().unwrap());
    let app = App::with(&server.url(), config);
    call(&app, "ann", 10).unwrap();
    app
}

#[test]
fn alerts_can_be_consumed_from_a_full_redis() {
    let server = Server::start();
    let app = with_two_alerts(&server);
    let listed = app.run("alerts --json").json();
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(app.run("alerts --ack --json").json(), listed);
    assert_eq!(app.run("alerts --json").json(), json!([]));
}

#[test]
fn apply_says_when_an_override_hides_a_new_number() {
    let server = Server::start();
    let app = with_two_alerts(&server);
    app.change("set requests --plan free --per year --limit 20 --for 1h");
    let warns = |text: &str| {
        let output = app.run(&format!("plans apply {}", file("hidden", text)));
        let warns = output.err.contains(r#"an override of "requests""#);
        output.ok();
        warns
    };
    let others = PLANS.replace("unlimited", "99").replace("\"2 ", "\"3 ");
    assert!(!warns(&others.replace("= 1", "= 2")));
    assert!(warns(&others.replace("= 1", "= 3").replace("10/", "30/")));
}

#[test]
fn a_number_for_an_unlimited_plan_applies_and_raises_alerts() {
    for unlimited in [r#""unlimited/year""#, r#""unlimited""#] {
        let server = Server::start();
        let text = PLANS.replace(r#"["50/hour", "10/year"]"#, unlimited);
        let config = Config::new(server.url()).plans(text.parse().unwrap());
        let app = App::with(&server.url(), config);
        call(&app, "ann", 9).unwrap();
        assert_eq!(app.run("alerts --json").json(), json!([]));
        app.change("set requests --plan free --per year --limit 5 --for 1h");
        wait_until("it is obeyed", || call(&app, "ann", 1).is_err());
        assert_eq!(app.run("alerts --json").json()[1]["percent"], 100);
    }
}
