//! Plans and alerts on every kind of deployment, and while Redis or a process fails.

use std::collections::HashMap;
use std::time::Instant;

use ratelimit_runtime::control::{Control, NewPlans};
use ratelimit_runtime::{
    Config, DecidedBy, ErrorKind, Limiter, Plan, PlanPermit, Plans, RateLimitError, Runtime,
    Status, alerts,
};
use test_servers::{Cluster, Nutcracker, Server, wait_until};

use crate::access::documented_command;
use crate::caller::{DEADLINE, hasty, patient, runtime};

const TOKENS: Limiter = Limiter::planned("tokens").alert_at(&[80]);

fn plans(version: u64, limit: u64) -> Plans {
    format!("version = {version}\n[free]\ntokens = '{limit}/year'")
        .parse()
        .unwrap()
}

fn call(runtime: &Runtime, key: &str, cost: u64) -> Result<PlanPermit, RateLimitError> {
    TOKENS
        .with_runtime(runtime)
        .claim(key)
        .cost(cost)
        .on_plan("free")
        .acquire_blocking()
}

fn operator(url: &str) -> Control {
    Control::new().with_runtime(&runtime(patient(url).for_operator()))
}

/// Three processes that brought version 1, and obey version 2.
fn fleet_on_version_2(url: &str, config: fn(&str) -> Config) -> [Runtime; 3] {
    let fleet = [(); 3].map(|()| runtime(config(url).plans(plans(1, 10))));
    fleet.iter().for_each(|one| drop(call(one, "warm", 0)));
    wait_until("version 1 is published", || {
        operator(url).plans_blocking().unwrap().is_some()
    });
    operator(url)
        .apply_plans_blocking(NewPlans::new(plans(2, 100)))
        .unwrap();
    wait_until("all obey", || {
        fleet
            .iter()
            .all(|one| call(one, "warm", 0).is_ok_and(|permit| permit.limit() == 100))
    });
    fleet
}

fn a_fleet_changes_its_plans_and_raises_one_alert(url: &str) {
    let fleet = fleet_on_version_2(url, |url| patient(url));
    for key in ["ann", "bob", "cy"] {
        call(&fleet[0], key, 79).unwrap();
        std::thread::scope(|scope| {
            fleet
                .iter()
                .for_each(|one| drop(scope.spawn(move || call(one, key, 1).unwrap())))
        });
    }
    fleet.iter().for_each(|one| one.flush_blocking().unwrap());
    assert_eq!(operator(url).alerts_blocking().unwrap().len(), 3);
    let taken = fleet.each_ref().map(|one| {
        alerts()
            .with_runtime(one)
            .try_next_blocking()
            .unwrap()
            .unwrap()
    });
    assert_eq!(
        taken
            .each_ref()
            .map(|one| one.subject().to_string())
            .into_iter()
            .collect::<std::collections::BTreeSet<_>>()
            .len(),
        3
    );
    taken
        .into_iter()
        .for_each(|one| one.ack_blocking().unwrap());
    assert!(operator(url).alerts_blocking().unwrap().is_empty());
}

#[test]
fn both_work_under_the_documented_acl() {
    let server = Server::start();
    server.run(&documented_command("ACL SETUSER limiter on"));
    a_fleet_changes_its_plans_and_raises_one_alert(&format!(
        "redis://limiter:PASSWORD@{}",
        server.address()
    ));
    // On Redis 6.2, a script can learn that it may not run `INFO` only by trying.
    let log: Vec<HashMap<String, String>> = server.query(&["ACL", "LOG"]);
    let denied =
        |one: &&HashMap<String, String>| one["context"] == "lua" && one["object"] != "info";
    assert_eq!(log.iter().find(denied), None);
}

#[test]
fn both_work_on_a_cluster() {
    a_fleet_changes_its_plans_and_raises_one_alert(&Cluster::start().url());
}

#[test]
fn both_work_behind_a_proxy_that_shards_by_the_whole_key() {
    a_fleet_changes_its_plans_and_raises_one_alert(&Nutcracker::start(3, false).url());
}

#[test]
fn applied_plans_outlast_an_outage_and_a_loss_of_data() {
    let mut server = Server::start();
    let url = server.url();
    let fleet = fleet_on_version_2(&url, |url| patient(url));
    server.kill();
    wait_until("the outage policy decides", || {
        call(&fleet[0], "warm", 1).is_ok_and(|one| one.decided_by() == DecidedBy::Outage)
    });
    assert_eq!(call(&fleet[0], "warm", 1).unwrap().limit(), 100);

    server.restart();
    let newcomer = runtime(patient(&url).plans(plans(1, 10)));
    wait_until("version 2 is back", || {
        call(&newcomer, "bob", 0).is_ok_and(|one| one.limit() == 100)
    });

    let page = server
        .keys()
        .into_iter()
        .find(|key| key.contains(":plans:2:"))
        .unwrap();
    server.run(&["DEL", &page]);
    let newcomer = runtime(patient(&url).plans(plans(1, 10)));
    wait_until("an evicted page is back", || {
        call(&newcomer, "bob", 0).is_ok_and(|one| one.limit() == 100)
    });
}

#[test]
fn a_process_that_starts_in_an_outage_goes_by_its_own_plans() {
    let server = Server::start();
    server.freeze();
    let (with_plans, began) = (
        runtime(hasty(server.url()).plans(plans(1, 1_000_000))),
        Instant::now(),
    );
    assert_eq!(
        call(&with_plans, "ann", 1).unwrap().decided_by(),
        DecidedBy::Outage
    );
    assert!(
        began.elapsed() >= DEADLINE / 2,
        "it asked for the fleet's first"
    );
    let without = runtime(hasty(server.url()));
    assert_eq!(
        call(&without, "ann", 1).unwrap_err().kind(),
        ErrorKind::Unavailable
    );
}

#[test]
fn alerts_wait_for_a_redis_that_refuses_them() {
    let server = Server::start();
    server.run(&documented_command("ACL SETUSER limiter on"));
    server.run(&[
        "ACL",
        "SETUSER",
        "limiter",
        "resetkeys",
        "~ratelimit:v1:*",
        "~ratelimit:probe:*",
    ]);
    let url = format!("redis://limiter:PASSWORD@{}", server.address());
    let process = runtime(patient(&url).control(false).plans(plans(1, 10)));
    call(&process, "ann", 9).unwrap();
    process.flush_blocking().unwrap_err();
    server.run(&["ACL", "SETUSER", "limiter", "~ratelimit:*"]);
    wait_until("it arrives", || {
        operator(&url).alerts_blocking().unwrap().len() == 1
    });
}

#[test]
fn a_plan_is_still_known_to_be_in_use_after_a_loss_of_data() {
    let server = Server::start();
    let url = server.url();
    let text = "version = 1\na.tokens = '9/year'\nb.tokens = '9/year'\nc.tokens = '9/year'";
    let _fleet = ["a", "b"].map(|plan| {
        let process = runtime(patient(&url).plans(text.parse().unwrap()));
        let claim = TOKENS.with_runtime(&process).claim("ann").on_plan(plan);
        claim.acquire_blocking().unwrap();
        process
    });
    let both_are_in_use = || server.query::<u64>(&["ZCARD", "ratelimit:{control}:plan-uses"]) == 2;
    wait_until("their use is reported", both_are_in_use);
    server.run(&["FLUSHALL"]);
    wait_until("it is reported again", both_are_in_use);
    wait_until("the plans are back", || {
        operator(&url).plans_blocking().unwrap().is_some()
    });
    let dropping = NewPlans::new(plans(2, 10));
    let error = operator(&url).apply_plans_blocking(dropping).unwrap_err();
    assert!(error.to_string().contains("1 more in use"), "{error}");
}

#[test]
fn a_first_call_to_a_frozen_server_ends_within_one_deadline() {
    let (server, timeout) = (Server::start(), std::time::Duration::from_secs(3));
    server.freeze();
    let process = runtime(patient(server.url()).timeout(timeout).plans(plans(1, 100)));
    let began = Instant::now();
    let permit = call(&process, "ann", 1).unwrap();
    assert_eq!(permit.decided_by(), DecidedBy::Outage);
    assert!(began.elapsed() < 2 * timeout);
}

#[test]
fn a_first_wait_peek_or_usage_page_on_a_frozen_server_ends_within_one_deadline() {
    let (server, timeout) = (Server::start(), std::time::Duration::from_secs(3));
    server.freeze();
    let (url, claim) = (server.url(), |plan| TOKENS.claim("ann").on_plan(plan));
    let ways: [&(dyn Fn(Plan) -> bool + Sync); 3] = [
        &|plan| {
            let permit = claim(plan).wait(DEADLINE).acquire_blocking();
            permit.unwrap().decided_by() == DecidedBy::Outage
        },
        &|plan| claim(plan).peek_blocking().unwrap_err().kind() == ErrorKind::Unavailable,
        &|plan| plan.usage_blocking("ann").unwrap_err().kind() == ErrorKind::Unavailable,
    ];
    std::thread::scope(|scope| {
        for (number, way) in ways.into_iter().enumerate() {
            let process = runtime(patient(&url).timeout(timeout).plans(plans(1, 100)));
            scope.spawn(move || {
                let began = Instant::now();
                assert!(way(Plan::new("free").with_runtime(&process)), "{number}");
                assert!(began.elapsed() < 2 * timeout, "{number}");
            });
        }
    });
}

#[test]
fn a_reset_on_a_frozen_server_takes_one_deadline_and_reaches_every_quota_afterwards() {
    let (server, timeout) = (Server::start(), std::time::Duration::from_secs(3));
    let text = "version = 1\n[free]\ntokens = ['10/day', '100/year']";
    let config = || patient(server.url()).plans(text.parse().unwrap());
    let claim = |process| TOKENS.with_runtime(process).claim("ann").on_plan("free");
    let (spender, resetter) = (runtime(config()), runtime(config().timeout(timeout)));
    let used =
        || Vec::from_iter((claim(&spender).peek_blocking().unwrap().iter()).map(Status::used));
    call(&spender, "ann", 5).unwrap();
    assert_eq!(used(), [5, 5]);

    // The resetter has yet to connect, so no reset can lie in the server's socket.
    server.freeze();
    let began = Instant::now();
    let error = claim(&resetter).reset_blocking().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(began.elapsed() < 2 * timeout);

    server.thaw();
    wait_until("both quotas are reset", || used() == [0, 0]);
}
