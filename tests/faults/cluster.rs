//! Limits on a Cluster, while slots move and nodes die.

use std::thread;

use futures::executor::block_on;
use futures::future::join_all;
use futures::join;
use ratelimit_runtime::{Algorithm, DecidedBy, ErrorKind, Limiter, OnOutage, Quota};
use test_servers::{Cluster, Server, wait_until};

use crate::access::{documented_command, documented_user, exercise};
use crate::caller::*;

pub fn slot_of(cluster: &Cluster, subject: &str) -> u16 {
    cluster.slot_of(&format!("{{={subject}}}"))
}

/// A subject for each of the three primaries.
pub fn subjects(cluster: &Cluster) -> [String; 3] {
    [0, 1, 2].map(|node| {
        (0..)
            .map(|number| format!("user-{number}"))
            .find(|subject| Cluster::first_owner(slot_of(cluster, subject)) == node)
            .unwrap()
    })
}

#[test]
fn one_seed_is_enough_to_spread_exact_limits_over_every_node() {
    let cluster = Cluster::start();
    let seed = format!("redis+cluster://{}", cluster.nodes()[1].address());
    let fleet = [seed, cluster.url()].map(|url| limiter(patient(url), 3));

    let calls = (0..3_000).map(|n| fleet[n % 2].acquire(n / 10));
    let mut admitted = [0; 300];
    for (n, result) in block_on(join_all(calls)).into_iter().enumerate() {
        match result {
            Ok(permit) if permit.decided_by() == DecidedBy::Redis => admitted[n / 10] += 1,
            other => assert_eq!(refusal(other), ErrorKind::Exceeded),
        }
    }
    assert_eq!(admitted, [3; 300]);
    for node in cluster.nodes() {
        assert!(node.budgets().len() > 50);
        assert_eq!(node.info("errorstat_MOVED"), None);
    }
}

#[test]
fn the_documented_permissions_are_enough() {
    let cluster = Cluster::start();
    for node in cluster.nodes() {
        node.run(&documented_user());
        node.run(&documented_command("ACL SETUSER limiter +cluster"));
    }
    let url = cluster.url().replace("://", "://limiter:PASSWORD@");
    cluster.begin_migration(slot_of(&cluster, &subjects(&cluster)[0]), 0, 1);
    exercise(&runtime(patient(&url)));
    assert_eq!(
        take_shared(&limiter(patient(url), 10), &subjects(&cluster)[0]),
        9
    );
}

#[test]
fn a_cluster_url_to_a_plain_server_is_named() {
    let server = Server::start();
    let as_cluster = format!("redis+cluster://{}", server.address());
    assert_mentions(&complaint(patient(as_cluster)), "cluster");
}

#[test]
fn a_dead_node_affects_only_its_own_keys() {
    let mut cluster = Cluster::start();
    let subjects = subjects(&cluster);
    let early = limiter(patient(cluster.url()), 100);
    for subject in &subjects {
        take_shared(&early, subject);
    }

    cluster.node_mut(0).kill();
    // A call that is written to the dead socket may have been charged, so it would not be again.
    early.peek_blocking(&subjects[0]).unwrap_err();
    let late = limiter(patient(cluster.url()), 100);
    for (left, limiter) in (79..99).rev().zip([&early, &late].into_iter().cycle()) {
        take_in_outage(limiter, &subjects[0]);
        assert_eq!(take_shared(limiter, &subjects[1]), left);
        assert_eq!(take_shared(limiter, &subjects[2]), left);
    }
    assert_mentions(
        &complaint(patient(cluster.url())),
        &cluster.nodes()[0].address(),
    );

    cluster.node_mut(0).restart();
    wait_until("the first call is restored, and the outage charged", || {
        left_once_reachable(&early, &subjects[0]) == 79
    });
}

#[test]
fn a_frozen_node_holds_up_no_other() {
    let cluster = Cluster::start();
    let subjects = subjects(&cluster);
    let early = limiter(patient(cluster.url()), 10_000);
    take_shared(&early, &subjects[0]);

    cluster.nodes()[0].freeze();
    thread::scope(|scope| {
        let stuck = scope.spawn(|| take_shared(&early, &subjects[0]));
        // This one has the frozen node as its first seed.
        let late = limiter(patient(cluster.url()), 10_000);
        for _ in 0..100 {
            take_shared(&early, &subjects[1]);
            take_shared(&late, &subjects[2]);
        }
        assert!(!stuck.is_finished());
        cluster.nodes()[0].thaw();
    });
}

#[test]
fn usage_follows_its_slot_through_each_step_of_a_migration() {
    let cluster = Cluster::start();
    let [subject, ..] = &subjects(&cluster);
    let slot = slot_of(&cluster, subject);
    let runtime = runtime(patient(cluster.url()));
    let limiters = [
        Algorithm::Counter,
        Algorithm::SlidingLog,
        Algorithm::TokenBucket,
    ]
    .map(|algorithm| Quota::per_day(10).algorithm(algorithm))
    .map(|quota| Limiter::new("api", quota).with_runtime(&runtime));
    // Concurrent calls share a batch, whose keys may then lie on both sides of the migration.
    let assert_left = |left| {
        let calls = limiters.iter().map(|limiter| limiter.acquire(subject));
        for permit in block_on(join_all(calls)).into_iter().map(Result::unwrap) {
            assert_eq!(
                (permit.decided_by(), permit.remaining()),
                (DecidedBy::Redis, left)
            );
        }
    };

    assert_left(9);
    cluster.begin_migration(slot, 0, 1);
    assert_left(8);
    for left in [7, 6, 5] {
        assert_eq!(cluster.migrate_keys(slot, 0, 1, 1), 1);
        cluster.nodes()[1].run(&["SCRIPT", "FLUSH"]);
        assert_left(left);
    }
    cluster.finish_migration(slot, 0, 1);
    assert_left(4);
    assert_eq!(cluster.nodes()[1].budgets().len(), 3);
}

#[test]
fn a_call_that_follows_a_reset_during_a_migration_is_no_outage() {
    let cluster = Cluster::start();
    let [subject, ..] = &subjects(&cluster);
    let counter = limiter(patient(cluster.url()), 10);
    let log = counter.with_quota(Quota::per_hour(10).algorithm(Algorithm::SlidingLog));
    take_shared(&counter, subject);
    take_shared(&log, subject);
    // A script waits out a migration if any of its keys is missing.
    for key in cluster.nodes()[0].budgets() {
        (["history", "strikes"].iter())
            .for_each(|part| cluster.nodes()[0].run(&["SET", &format!("{key}:{part}"), ""]));
    }
    cluster.begin_migration(slot_of(&cluster, subject), 0, 1);

    for (emptied, left) in [(&log, 8), (&counter, 9)] {
        // A backlog makes the reset and the call leave together.
        cluster.nodes()[0].freeze();
        let backlog = join_all((0..300).map(|_| emptied.peek(subject)));
        let thaw = async { cluster.nodes()[0].thaw() };
        let (reset, call) = (emptied.reset(subject), counter.acquire(subject));
        let (_, reset, permit, ()) = block_on(async { join!(backlog, reset, call, thaw) });
        reset.unwrap();
        let permit = permit.unwrap();
        assert_eq!(
            (permit.decided_by(), permit.remaining()),
            (DecidedBy::Redis, left)
        );
    }
}

#[test]
fn a_limit_is_exact_while_its_slot_moves_back_and_forth() {
    const LIMIT: u64 = 1_000_000;
    let cluster = Cluster::start();
    let [subject, ..] = &subjects(&cluster);
    let slot = slot_of(&cluster, subject);
    let fleet = [(); 2].map(|()| limiter(patient(cluster.url()).on_outage(OnOutage::Deny), LIMIT));

    let mut seen: Vec<u64> = thread::scope(|scope| {
        let mover = scope.spawn(|| {
            for from in [0, 1, 2, 0, 1, 2] {
                let to = (from + 1) % 3;
                cluster.begin_migration(slot, from, to);
                thread::sleep(DEADLINE / 20);
                cluster.finish_migration(slot, from, to);
                cluster.wait_until_owner_is(slot, to);
            }
        });
        let mut seen = Vec::new();
        while !mover.is_finished() {
            let calls = (0..8).map(|n| fleet[n % 2].acquire(subject));
            let permits = block_on(join_all(calls)).into_iter().map(Result::unwrap);
            seen.extend(permits.map(|permit| permit.remaining()));
        }
        seen
    });
    // No count was skipped, as by a double charge, or repeated, as by a fresh start.
    seen.sort_unstable();
    let lowest = LIMIT - seen.len() as u64;
    assert!(lowest < LIMIT && seen.into_iter().eq(lowest..LIMIT));
}

#[test]
fn a_replica_takes_over_from_a_crashed_primary() {
    let mut cluster = Cluster::with_args(&["--cluster-node-timeout", "3000"]);
    let replica = cluster.add_replica(0);
    let [subject, ..] = &subjects(&cluster);
    let limiter = limiter(patient(cluster.url()), 10);
    assert_eq!(take_shared(&limiter, subject), 9);
    cluster.nodes()[replica].wait_until_in_step_with(&cluster.nodes()[0]);

    cluster.node_mut(0).kill();
    // Afterwards the call is not sent, and so is not in doubt.
    limiter.peek_blocking(subject).unwrap_err();
    take_in_outage(&limiter, subject);
    assert_eq!(left_once_reachable(&limiter, subject), 8);
    assert_eq!(take_shared(&limiter, subject), 7);
}

#[test]
fn a_planned_failover_is_no_outage() {
    let mut cluster = Cluster::start();
    let replica = cluster.add_replica(0);
    let [subject, ..] = &subjects(&cluster);
    let limiter = limiter(patient(cluster.url()), 1_000_000);
    let mut left = take_shared(&limiter, subject);

    cluster.nodes()[replica].run(&["CLUSTER", "FAILOVER"]);
    wait_until("the old primary has stepped down", || {
        let has_stepped_down = cluster.nodes()[0].info("role").as_deref() == Some("slave");
        left -= 1;
        assert_eq!(take_shared(&limiter, subject), left);
        has_stepped_down
    });
}

#[test]
fn a_replica_tells_of_the_failover_when_no_known_primary_is_left() {
    let mut cluster = Cluster::start();
    let replica = cluster.add_replica(0);
    let [subject, ..] = &subjects(&cluster);
    // Redis lists a replica once it has replicated something.
    take_shared(&limiter(patient(cluster.url()), 10), subject);
    let port = cluster.nodes()[replica].port().to_string();
    wait_until("every primary lists the replica", || {
        cluster.nodes()[..3].iter().all(|node| {
            let slots: redis::Value = node.query(&["CLUSTER", "SLOTS"]);
            format!("{slots:?}").contains(&format!("int({port})"))
        })
    });
    let limiter = limiter(patient(cluster.url()), 10);
    assert_eq!(take_shared(&limiter, subject), 8);
    cluster.nodes()[replica].wait_until_in_step_with(&cluster.nodes()[0]);

    cluster.nodes()[replica].run(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    (0..3).for_each(|primary| cluster.node_mut(primary).kill());
    assert_eq!(left_once_reachable(&limiter, subject), 8);
}

#[test]
fn one_failure_does_not_keep_an_idle_process_asking_for_the_slot_map() {
    let mut cluster = Cluster::start();
    let [subject, ..] = &subjects(&cluster);
    // So that it has nothing left to send.
    let config = patient(cluster.url())
        .on_outage(OnOutage::Local)
        .restore(false);
    let limiter = limiter(config, 10);
    take_shared(&limiter, subject);
    cluster.node_mut(0).kill();
    take_in_outage(&limiter, subject);

    let questions = || {
        let stats = |node: &Server| {
            node.info("cmdstat_cluster|slots")
                .or(node.info("cmdstat_cluster"))
        };
        cluster.nodes()[1..].iter().map(stats).collect::<Vec<_>>()
    };
    wait_until("a second passes with no question", || {
        let before = questions();
        thread::sleep(DEADLINE);
        questions() == before
    });
}
