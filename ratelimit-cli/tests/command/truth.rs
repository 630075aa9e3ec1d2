//! A change that would do nothing, or more than it seems to, is refused or says so. `usage` gives
//! one true answer for each budget.

use ratelimit_runtime::control::{Control, Subject};
use ratelimit_runtime::{Hashed, Limiter, Quota, acquire_all_blocking};
use serde_json::{Value, json};
use test_servers::{Server, wait_until};

use crate::scene::{App, HOUR, admitted, row};

fn forget(server: &Server, parts: &[&str]) {
    for part in parts {
        server.run(&["DEL", &format!("ratelimit:{{control}}:{part}")]);
    }
}

/// Waits until so many quotas have been reported in all.
fn wait_for_quotas(server: &Server, quotas: u64) {
    wait_until("the quotas have been reported", || {
        server.query::<u64>(&["ZCARD", "ratelimit:{control}:quotas"]) >= quotas
    });
}

#[test]
fn text_that_redis_has_not_seen_is_stored_as_a_digest() {
    let server = Server::start();
    let app = App::on(&server.url());
    let said = app.change("block sk-live-1 --for 1h");
    assert!(said.contains(&Subject::of(Hashed("sk-live-1")).to_string()));
    let api = app.limit("api", 5);
    for arguments in [
        "set api sk-live-2 --limit 1 --for 1h",
        "reset api sk-live-3",
    ] {
        assert!(!app.change(arguments).contains("sk-live"));
    }
    for part in ["log", "overrides"] {
        let key = format!("ratelimit:{{control}}:{part}");
        let records: Vec<String> = server.query(&["ZRANGE", &key, "0", "-1"]);
        assert!(!records.is_empty() && !records.concat().contains("sk-live"));
    }
    assert!(!server.keys().concat().contains("sk-live"));
    assert_eq!(admitted(&api, Hashed("sk-live-1"), 1), 0);
    assert_eq!(
        [
            admitted(&api, "sk-live-1", 9),
            admitted(&api, "sk-live-2", 9)
        ],
        [0, 1]
    );
    assert!(
        app.change("block first --for 1h")
            .starts_with("Blocked first ")
    );
}

#[test]
fn a_subject_that_was_never_seen_is_called_unknown() {
    let server = Server::start();
    let app = App::on(&server.url());
    let _ = app.limit("api", 5);
    let usage = app.run("usage acne");
    assert!(
        usage.out.is_empty() && usage.err.contains("unknown"),
        "{usage:?}"
    );
    assert_eq!(app.run("usage acne --json").json()[0]["seen"], false);
    assert!(
        app.run("set api acne --limit 9 --for 1h")
            .err
            .contains("unknown")
    );
    assert!(app.run("reset api acne").err.contains("no usage to forget"));
    for arguments in ["usage first", "set api first --limit 9 --for 1h"] {
        assert!(!app.run(arguments).err.contains("unknown"));
    }
}

#[test]
fn a_change_without_effect_says_why() {
    let server = Server::start();
    let app = App::on(&server.url());
    let api = app.limit("api", 5);
    let warns = |arguments, why| {
        let output = app.run(arguments);
        assert!(output.code == 0 && output.err.contains(why), "{output:?}");
    };
    warns("set api --mode enforce --for 1h", "that mode already");
    app.change("set api --mode off --for 1h");
    warns("set api --limit 1 --for 1h", "the limit is off");
    app.change("block first --for 1h");
    warns("set api first --limit 9 --for 1h", "is blocked");
    warns("set api first:7 --limit 9 --for 1h", "is blocked");
    let _pair = app.met(Limiter::new("pair", Quota::per_hour(5)), ("other", 7));
    warns("set pair other --limit 9 --for 1h", "all parts of a tuple");
    warns("block other:8 --name pair --for 1h", "unknown");
    warns("block 2001:db8:0:1::7 --for 1h", "by its network");
    warns("block 203.0.113.0/24 --for 1h", "not a range");
    app.run("unblock first:7").fails(1, "first parts");
    api.pause_blocking("first", crate::scene::HOUR).unwrap();
    warns("reset api first", "has paused");
}

#[test]
fn usage_has_one_row_for_a_budget_and_a_verdict_only_if_the_plan_is_known() {
    let server = Server::start();
    let app = App::on(&server.url());
    let api = app.limit("api", 50);
    for limit in [100, 150, 500] {
        admitted(&api.with_quota(Quota::per_hour(limit)), limit, 1);
    }
    admitted(&api.with_quota(Quota::per_hour(200)), "acme", 101);
    wait_for_quotas(&server, 5);
    wait_until("its plan is known", || {
        let table = app.run("usage acme").ok();
        assert_eq!(table.lines().count(), 2, "{table}");
        row(&table, "api").starts_with("api 200/hour 101 99") && table.ends_with(" ok\n")
    });

    let url = server.url();
    drop((api, app));
    wait_until("nobody knows its plan", || {
        forget(&server, &["subjects"]);
        crate::scene::run(&url, "usage acme")
            .ok()
            .contains("one of 5")
    });
    let table = crate::scene::run(&url, "usage acme").ok();
    assert!(row(&table, "api one of 5 101 - ").ends_with("plan unknown"));
    let usage = crate::scene::run(&url, "usage acme --json").json();
    let fields = [
        "used",
        "limit_known",
        "quota",
        "limit",
        "remaining",
        "reason",
    ];
    let fields = Value::from_iter(fields.map(|field| usage[0][field].clone()));
    assert_eq!(fields, json!([101, false, null, null, null, null]));
}

#[test]
fn usage_shows_the_refusals_of_a_cost_that_does_not_fit() {
    let server = Server::start();
    let app = App::on(&server.url());
    let api = app.limit("api", 100);
    (0..20).for_each(|_| drop(api.claim("acme").cost(7).acquire_blocking()));
    wait_until("the refusals are shown", || {
        let row = row(&app.run("usage acme").ok(), "api 100/hour 98 2");
        row.ends_with("refused: a cost of 7 does not fit; ~6 refused in the last minute")
    });
}

#[test]
fn each_cause_has_its_own_time() {
    let server = Server::start();
    let app = App::on(&server.url());
    let span = std::time::Duration::from_secs(18 * 86_400);
    let api = app.met(Limiter::new("api", Quota::new(1, span)), "acme");
    api.pause_blocking("acme", 48 * crate::scene::HOUR).unwrap();
    app.change("block acme --for 2d4h");
    let row = row(&app.run("usage acme").ok(), "api");
    assert!(
        row.ends_with("refused: block, for 2d4h; pause, for 2d; usage, for 18d"),
        "{row}"
    );
}

#[test]
fn a_blocked_call_is_not_held_against_the_first_limit() {
    let server = Server::start();
    let app = App::on(&server.url());
    let (a, b) = (app.limit("a", 5), app.limit("b", 5));
    app.change("block first --for 1h");
    for _ in 0..3 {
        acquire_all_blocking([a.claim("first"), b.claim("first")]).unwrap_err();
    }
    wait_until("they are shown as blocked", || {
        let table = app.run("top --once").ok();
        row(&table, "a 5/hour") == "a 5/hour 1 1 0 0 blocked calls: 3"
            && table.contains("first (blocked)")
    });
    let calls = &app.run("limits --json").json()["limits"][0]["calls"];
    assert_eq!([&calls["refused"], &calls["blocked"]], [3, 3]);
}

#[test]
fn a_number_for_several_plans_has_to_say_which() {
    let server = Server::start();
    let app = App::on(&server.url());
    let free = app.limit("api", 10);
    let plans = [
        Quota::per_hour(10),
        Quota::per_hour(200),
        Quota::unlimited(),
    ]
    .map(|quota| free.with_quota(quota));
    plans.iter().for_each(|plan| _ = admitted(plan, "acme", 1));
    wait_for_quotas(&server, 3);
    let limits = || {
        plans
            .each_ref()
            .map(|plan| plan.peek_blocking("bob").unwrap().limit())
    };

    app.run("set api --limit 150 --for 1h")
        .fails(1, "--plan or --all");
    app.run("set api --limit 150 --plan 20 --for 1h")
        .fails(1, "\"200/hour\"");
    app.change("set api --limit 150 --plan 10 --for 1h");
    assert_eq!(limits(), [150, 200, u64::MAX]);
    app.change("set api --limit 900 --plan unlimited --for 1h");
    assert_eq!(limits(), [150, 200, 900]);
    row(
        &app.run("overrides").ok(),
        "api (plan 10) limit 150 per hour",
    );
    app.change("set api --limit 7 --all --for 1h");
    assert_eq!(limits(), [7; 3]);
    app.change("unset api");
    assert_eq!(limits(), [10, 200, u64::MAX]);
}

#[test]
fn a_number_applies_to_an_unlimited_customer() {
    let server = Server::start();
    let app = App::on(&server.url());
    let api = app.met(Limiter::new("api", Quota::unlimited()), "acme");
    app.run("set api acme --limit 5 --for 1h").fails(1, "--per");
    app.change("set api acme --limit 5 --per hour --for 1h");
    assert_eq!(
        [admitted(&api, "acme", 9), admitted(&api, "bob", 9)],
        [5, 9]
    );
    assert!(row(&app.run("usage acme").ok(), "api unlimited, set to 5 5 0").contains("refused"));
    app.change("reset api acme");
    assert_eq!(admitted(&api, "acme", 2), 2);
    app.change("unset api acme");
    assert_eq!(admitted(&api, "acme", 9), 9);
}

#[test]
fn a_limit_is_known_for_as_long_as_its_window() {
    let server = Server::start();
    let app = App::on(&server.url());
    let nightly = app.met(Limiter::new("nightly", Quota::per_day(1)), "acme");
    let brief = app.met(Limiter::new("brief", Quota::per_minute(1)), "acme");
    drop((nightly, brief, app));
    let operator = App::on(&server.url());
    let control = Control::new().with_runtime(&operator.runtime);
    wait_until("its last report has come", || {
        control.fleet_blocking(HOUR).unwrap().processes.is_empty()
    });
    // All that 15 minutes would take away.
    let run = |arguments| crate::scene::run(&server.url(), arguments);
    wait_until("only the nightly limit is left", || {
        forget(&server, &["quotas", "counts", "met", "subjects"]);
        !run("limits").ok().contains("brief")
    });
    let left = server.query::<u64>(&["PTTL", "ratelimit:{control}:lasting"]);
    assert!((86_400_000..90_000_000).contains(&left));
    assert!(row(&run("usage acme").ok(), "nightly 1/day 1 0").contains("refused: usage"));
    run("reset nightly acme").ok();
    assert_eq!(run("usage acme --json").json()[0]["used"], 0);
}

#[test]
fn a_full_redis_can_be_read_and_says_why_calls_fail() {
    let server = Server::start();
    let app = App::on(&server.url());
    let _ = app.limit("api", 5);
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    for (arguments, start) in [("top", "api 5/hour"), ("usage first", "api 5/hour 1 4")] {
        let output = app.run(arguments);
        assert!(output.err.contains("out of memory"), "{output:?}");
        row(&output.ok(), start);
    }
    app.run("block first --for 1h").fails(3, "out of memory");
    row(&app.run("doctor").out, "eviction failure");
}

#[test]
fn a_loss_of_data_and_an_uncharged_outage_are_shown() {
    let server = Server::start();
    let app = App::on(&server.url());
    let _api = app.limit("api", 5);
    assert_eq!(app.run("top --json").json()["last_loss"], Value::Null);
    server.run(&["FLUSHALL"]);
    wait_until("the loss is shown", || {
        app.run("top --json").json()["last_loss"].is_string()
    });
    row(
        &app.run("doctor").ok(),
        "recovery warning Redis was found to have lost data",
    );

    // As a process reports it whose charges have yet to go through.
    server.run(&["ZADD", "ratelimit:{control}:owing", "1200", "0 other/1 2"]);
    let output = app.run("top --json");
    assert!(
        output.err.contains("ago. 1,200 permits from an outage"),
        "{output:?}"
    );
    assert_eq!(output.json()["uncharged"], 1_200);
    row(&app.run("doctor").ok(), "recovery warning 1200 permits");
}
