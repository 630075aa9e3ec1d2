//! `doctor`, on servers that are well and unwell.

use ratelimit_runtime::control::{Control, Level};
use ratelimit_runtime::testing::Sandbox;
use test_servers::{Cluster, Nutcracker, Proxy, Sentinel, Server};

use crate::scene::{row, run};

#[test]
fn a_sound_server_passes_and_the_doctor_is_no_part_of_the_fleet() {
    let server = Server::with_args(&["--appendonly", "yes"]);
    let table = run(&server.url(), "doctor").ok();
    for check in "url topology version permissions eviction persistence clock recovery".split(' ') {
        row(&table, &format!("{check} ok"));
    }
    assert!(row(&table, "latency").contains("a round trip"));
    assert!(!server.keys().iter().any(|key| key.contains("{control}")));
}

#[test]
fn eviction_no_persistence_distance_and_an_ignored_setting_are_warnings() {
    let server = Server::with_args(&["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"]);
    let proxy = Proxy::start(&server);
    proxy.set_round_trip(std::time::Duration::from_millis(80));
    let table = run(&format!("{}?pool_size=3", proxy.url()), "doctor").ok();
    assert!(row(&table, "url warning").contains("pool_size"));
    for start in [
        "eviction warning",
        "fix: set maxmemory-policy to noeviction",
        "persistence warning",
        "fix: set appendonly",
        "latency warning",
    ] {
        row(&table, start);
    }
}

#[test]
fn it_names_the_one_primary_that_evicts() {
    let cluster = Cluster::start();
    let node = &cluster.nodes()[1];
    node.run(&["CONFIG", "SET", "maxmemory", "1gb"]);
    node.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    let table = run(&cluster.url(), "doctor").ok();
    row(
        &table,
        &format!("eviction warning {}: when", node.address()),
    );
    row(&table, "eviction ok");
}

#[test]
fn without_info_it_says_what_it_did_not_check_and_why() {
    let (server, proxy) = (Server::start(), Nutcracker::start(3, true));
    let acl = row(
        include_str!("../../../docs/operations.md"),
        "ACL SETUSER limiter on",
    );
    server.run(&acl.split(' ').collect::<Vec<_>>());
    for (url, why) in [
        (
            format!("redis://limiter:PASSWORD@{}", server.address()),
            "this user may not run INFO",
        ),
        (proxy.url(), "a sharding proxy"),
    ] {
        let table = run(&url, "doctor").ok();
        row(&table, "permissions ok");
        for check in ["version", "eviction", "persistence"] {
            row(&table, &format!("{check} unchecked not checked: {why}"));
        }
    }
}

#[test]
fn a_missing_permission_or_a_dead_server_is_a_failure_with_its_fix() {
    let mut server = Server::start();
    server.run(&["ACL", "SETUSER", "weak", "on", ">pw", "~*", "+get"]);
    let output = run(&format!("redis://weak:pw@{}", server.address()), "doctor");
    row(&output.out, "permissions failure");
    row(&output.out, "fix: give the user the ACL");
    assert_eq!(output.code, 1);

    server.kill();
    let output = run(&server.url(), "doctor");
    row(&output.out, "url failure cannot connect");
    row(&output.out, "clock unchecked");
    assert_eq!(output.code, 1);
}

#[test]
fn an_admin_page_can_diagnose_a_sandbox() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let findings = Control::new().diagnose_blocking().unwrap();
    let levels: Vec<_> = findings.iter().map(|finding| finding.level).collect();
    assert_eq!((findings[0].check, levels[0]), ("url", Level::Warning));
    assert_eq!(levels[1..], [Level::Unchecked; 9]);
}

/// The failures and their fixes, with one space between their words.
#[track_caller]
fn failures(url: &str) -> String {
    let findings: serde_json::Value = serde_json::from_str(&run(url, "doctor --json").out).unwrap();
    let failures = findings
        .as_array()
        .unwrap()
        .iter()
        .filter(|one| one["level"] == "failure");
    let said: String = failures.map(ToString::to_string).collect();
    for blame in ["TLS", "6.2", "ACL"] {
        assert!(!said.contains(blame), "{said}");
    }
    said
}

#[test]
fn it_names_the_true_cause() {
    let server = Server::start();
    server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    assert!(failures(&server.url()).contains("min-replicas-to-write"));

    let _last = server.connection();
    server.run(&["CONFIG", "SET", "maxclients", "1"]);
    assert!(failures(&server.url()).contains("as many clients as maxclients"));

    let sentinel = Sentinel::start();
    let url = format!("redis://{}", sentinel.sentinel().address());
    assert!(failures(&url).contains("redis+sentinel://"));
}

#[test]
fn a_slot_that_migrates_is_not_blamed_on_permissions() {
    let cluster = Cluster::start();
    run(&cluster.url(), "block eve --for 1h").ok();
    let slot = cluster.slot_of("{control}");
    let from = Cluster::first_owner(slot);
    cluster.begin_migration(slot, from, (from + 1) % 3);
    cluster.migrate_keys(slot, from, (from + 1) % 3, 1);
    let said = failures(&cluster.url());
    assert!(said.contains("migrating"), "{said}");
}
