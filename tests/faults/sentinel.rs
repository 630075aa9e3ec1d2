//! Following the primary that Sentinel names.

use std::thread;

use ratelimit_runtime::{DecidedBy, Limiter};
use test_servers::{Sentinel, Server, wait_until};

use crate::access::{documented_command, documented_user, exercise};
use crate::caller::*;

/// Takes three permits for `ann`, and waits until the replica knows.
fn warmed_up(group: &Sentinel) -> Limiter {
    let limiter = limiter(patient(group.url()), 1_000_000);
    for _ in 0..3 {
        take_shared(&limiter, "ann");
    }
    let [primary, replica] = group.servers();
    replica.wait_until_in_step_with(primary);
    limiter
}

/// Calls until Redis decides one on `server` itself, and checks that `ann`'s usage came along.
#[track_caller]
fn assert_moves_to(limiter: &Limiter, server: &Server) {
    let mut attempt = 0;
    wait_until("calls reach the new primary", || {
        attempt += 1;
        let key = format!("scout-{}-{attempt}-", server.port());
        let is_primary = server.info("role").as_deref() == Some("master");
        let permit = limiter.acquire_blocking(&key).unwrap();
        is_primary
            && permit.decided_by() == DecidedBy::Redis
            && server.budgets().iter().any(|stored| stored.contains(&key))
    });
    assert_eq!(left_once_reachable(limiter, "ann"), 1_000_000 - 3);
}

#[test]
fn sentinel_failover_is_followed() {
    let group = Sentinel::start();
    let limiter = warmed_up(&group);
    group.fail_over_to(1);
    assert_moves_to(&limiter, &group.servers()[1]);
}

#[test]
fn a_replaced_primary_that_still_accepts_writes_is_left() {
    let group = Sentinel::start();
    let limiter = warmed_up(&group);
    let [old, new] = group.servers();
    // The sentinel can then neither demote it nor close its clients, as if cut off from it.
    old.run(&[
        "ACL",
        "SETUSER",
        "default",
        "-slaveof",
        "-replicaof",
        "-client",
    ]);
    group.promote(1);
    assert_moves_to(&limiter, new);
    assert_eq!(old.info("role").as_deref(), Some("master"));
}

#[test]
fn a_primary_demoted_with_its_sockets_left_open_is_left() {
    let group = Sentinel::start();
    let limiter = warmed_up(&group);
    let [old, new] = group.servers();
    old.run(&["FAILOVER", "TO", "127.0.0.1", &new.port().to_string()]);
    assert_moves_to(&limiter, new);
}

#[test]
fn a_crashed_primary_is_replaced() {
    let mut group = Sentinel::start();
    let limiter = warmed_up(&group);
    group.server_mut(0).kill();
    take_in_outage(&limiter, "bob");
    assert_moves_to(&limiter, &group.servers()[1]);
}

#[test]
fn losing_the_sentinel_does_not_lose_the_primary() {
    let mut group = Sentinel::start();
    let limiter = warmed_up(&group);
    group.sentinel_mut().kill();
    // Long enough for the process to have missed it.
    thread::sleep(2 * DEADLINE);
    assert_eq!(take_shared(&limiter, "bob"), 999_999);
}

#[test]
fn dead_and_frozen_sentinels_are_passed_over() {
    let group = Sentinel::start();
    let (mut dead, frozen) = (Server::start(), Server::start());
    dead.kill();
    frozen.freeze();
    let others = format!("://{},{},", dead.address(), frozen.address());
    let limiter = limiter(hasty(group.url().replace("://", &others)), 10);
    assert_eq!(left_once_reachable(&limiter, "ann"), 10);
}

#[test]
fn sentinels_have_credentials_of_their_own() {
    let group = Sentinel::with_args(&["--requirepass", "data"], &["--requirepass", "watch"]);
    let url = group.url().replace("://", "://:data@");
    let both = format!("{url}/5?sentinel_password=watch");
    assert_eq!(take_shared(&limiter(patient(both), 10), "ann"), 9);
    assert!(group.servers()[0].info("db5").is_some());

    for url in [format!("{url}?sentinel_password=data"), url] {
        let complaint = complaint(patient(url));
        assert_mentions(&complaint, "password");
        assert_mentions(&complaint, "sentinel");
    }
}

#[test]
fn the_documented_permissions_are_enough() {
    let group = Sentinel::start();
    let primary = &group.servers()[0];
    primary.run(&documented_user());
    primary.run(&documented_command("ACL SETUSER limiter +role"));
    group
        .sentinel()
        .run(&documented_command("ACL SETUSER finder"));
    let url = group.url().replace("://", "://limiter:PASSWORD@");
    let url = format!("{url}?sentinel_username=finder&sentinel_password=PASSWORD");
    exercise(&runtime(patient(url)));
}

#[test]
fn an_unknown_service_is_named() {
    let group = Sentinel::start();
    let url = group.url().replace(Sentinel::SERVICE, "misspelt");
    assert_mentions(&complaint(patient(url)), "misspelt");
}
