//! Reading a board that is as full as it can be, a page at a time.

use std::time::UNIX_EPOCH;

use ratelimit_runtime::control::{Control, ControlErrorKind, Counts, Override, Subject};
use ratelimit_runtime::{Limiter, Quota};
use test_servers::{Server, wait_until};

use crate::stores::{HOUR, admitted, process_on, scripts_run};

fn now() -> u128 {
    UNIX_EPOCH.elapsed().unwrap().as_micros()
}

fn add(server: &Server, part: &str, records: impl Iterator<Item = (u128, String)>) {
    let key = format!("ratelimit:{{control}}:{part}");
    let records: Vec<_> = records
        .map(|(at, record)| [at.to_string(), record])
        .collect();
    for records in records.chunks(5_000) {
        let mut command = vec!["ZADD", &key];
        command.extend(records.iter().flatten().map(String::as_str));
        server.run(&command);
    }
}

/// Adds 10,000 overrides with the longest reason, and logs the last 1,000.
fn fill_overrides(server: &Server) {
    let (ends, reason) = (now() + HOUR.as_micros(), "x".repeat(1_024));
    let record = |n| format!("limit api 86400000000 s{n}\t{ends}\t{n}\t5\tann\t{reason}\t\t");
    add(server, "overrides", (1..=10_000).map(|n| (0, record(n))));
    add(server, "log", (9_001..=10_000).map(|n| (n, record(n))));
}

/// The bytes that Redis sent meanwhile, and the scripts that it ran.
fn cost<T>(server: &Server, work: impl FnOnce() -> T) -> (T, u64, u64) {
    let sent = || -> u64 {
        server
            .info("total_net_output_bytes")
            .unwrap()
            .parse()
            .unwrap()
    };
    let (bytes, scripts) = (sent(), scripts_run(server));
    let result = work();
    (result, sent() - bytes, scripts_run(server) - scripts)
}

#[test]
fn the_counts_of_2_000_names_come_whole_in_small_pages() {
    let server = Server::start();
    let (control, now) = (Control::new().with_runtime(&process_on(&server)), now());
    add(
        &server,
        "quotas",
        (0..2_000).map(|n| (now, format!("app::n{n} c 5/day"))),
    );
    let buckets = (1..=40).map(|age| now - now % 5_000_000 - age * 5_000_000);
    let counts = buckets
        .flat_map(|at| (0..2_000).map(move |n| (at, format!("app::n{n} {at} 1 0 2 0 0 0 0 0"))));
    add(&server, "counts", counts);

    let (fleet, bytes, scripts) = cost(&server, || control.fleet_blocking(HOUR).unwrap());
    assert!(bytes / scripts < 100_000, "{bytes} in {scripts}");
    assert_eq!(fleet.limits.len(), 2_000);
    for limit in fleet.limits {
        let calls: Counts = limit.history.into_iter().sum();
        assert_eq!(
            (calls.admitted(), calls.refused()),
            (40, 80),
            "{}",
            limit.name
        );
    }
}

#[test]
fn a_watch_fetches_only_what_has_changed() {
    let server = Server::start();
    fill_overrides(&server);
    let control = Control::new().with_runtime(&process_on(&server));
    let mut watch = control.watch(HOUR);
    let mut refresh = || cost(&server, || watch.refresh_blocking().unwrap().1);
    let (overrides, bytes, scripts) = refresh();
    assert_eq!(overrides.len(), 10_000);
    assert!(bytes / scripts < 128_000, "{bytes} in {scripts}");

    control
        .set_blocking(Override::block(Subject::of("eve")), HOUR)
        .unwrap();
    control
        .unset_blocking("api", Some(&Subject::of("s7")))
        .unwrap();
    let (overrides, bytes, _) = refresh();
    assert!(bytes < 50_000, "{bytes}");
    assert_eq!(overrides, control.overrides_blocking().unwrap());

    // Overrides that have been put back are not in the log.
    server.run(&[
        "ZREMRANGEBYRANK",
        "ratelimit:{control}:overrides",
        "3",
        "-1",
    ]);
    let at = now();
    add(
        &server,
        "log",
        [(at, format!("reload * * *\t0\t{at}\t\t\t\t\t"))].into_iter(),
    );
    assert_eq!(refresh().0.len(), 3);
    server.run(&["FLUSHALL"]);
    assert_eq!(refresh().0, []);
}

#[test]
fn a_watch_keeps_the_counts_exact() {
    let sandbox = ratelimit_runtime::testing::Sandbox::new();
    let (_entered, control) = (sandbox.enter(), Control::new());
    let mut watch = control.watch(HOUR / 60);
    for second in 0..100 {
        let name = if second < 50 { "api" } else { "later" };
        admitted(&Limiter::new(name, Quota::per_minute(30)), "a", 2);
        sandbox.advance(HOUR / 3_600);
        let watched = watch.refresh_blocking().unwrap().0.limits;
        let read = control.fleet_blocking(HOUR / 60).unwrap().limits;
        assert_eq!(format!("{watched:?}"), format!("{read:?}"), "{second}");
    }
}

#[test]
fn blocks_have_room_of_their_own() {
    let server = Server::start();
    fill_overrides(&server);
    let runtime = process_on(&server);
    let control = Control::new().with_runtime(&runtime);
    let api = Limiter::new("api", Quota::per_day(9)).with_runtime(&runtime);
    admitted(&api, "eve", 1);
    wait_until("it has reported", || {
        control.fleet_blocking(HOUR).unwrap().limits.len() == 1
    });

    let error = control
        .set_blocking(Override::limit("api", 1), HOUR)
        .unwrap_err();
    assert_eq!(error.kind(), ControlErrorKind::Full);
    control
        .set_blocking(Override::block(Subject::of("eve")), HOUR)
        .unwrap();
    wait_until("it obeys", || {
        api.peek_blocking("eve").unwrap().remaining() == 0
    });

    // One that has ended makes room, wherever it sorts.
    server.run(&["ZREMRANGEBYRANK", "ratelimit:{control}:overrides", "1", "1"]);
    add(
        &server,
        "overrides",
        [(0, "mode z * *\t1\t1\toff\t\t\t".to_owned())].into_iter(),
    );
    control
        .set_blocking(Override::limit("api", 1), HOUR)
        .unwrap();
}
