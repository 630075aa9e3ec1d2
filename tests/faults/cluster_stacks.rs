//! Stacked limits on a Cluster, where one script cannot always hold them all.

use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::{
    Config, DecidedBy, ErrorKind, Limiter, OnOutage, Permit, Quota, RateLimitError, acquire_all,
};
use test_servers::{Cluster, wait_until};

use crate::caller::*;
use crate::cluster::{slot_of, subjects};

/// A limit for each user, under a limit for their organisation.
struct Tiers {
    user: Limiter,
    organisation: Limiter,
}

impl Tiers {
    fn new(config: Config, user: u64, organisation: u64) -> Self {
        // With denials remembered, most refusals would never reach the Cluster.
        let runtime = runtime(config.remember_denials(false));
        let tier = |name, limit| Limiter::new(name, Quota::per_hour(limit)).with_runtime(&runtime);
        Self {
            user: tier("user", user),
            organisation: tier("organisation", organisation),
        }
    }

    async fn call(&self, user: &str, organisation: &str) -> Result<Vec<Permit>, RateLimitError> {
        acquire_all([self.organisation.claim(organisation), self.user.claim(user)]).await
    }
}

#[test]
fn an_exhausted_users_flood_does_not_touch_the_organisation() {
    let cluster = Cluster::start();
    let [user, organisation, _] = &subjects(&cluster);
    let tiers = Tiers::new(patient(cluster.url()), 2, 10);
    for _ in 0..2 {
        block_on(tiers.call(user, organisation)).unwrap();
    }

    let writes = || {
        cluster.nodes()[1]
            .info("rdb_changes_since_last_save")
            .unwrap()
    };
    let before = writes();
    for result in block_on(join_all((0..500).map(|_| tiers.call(user, organisation)))) {
        let error = result.unwrap_err();
        assert_eq!((error.kind(), error.name()), (ErrorKind::Exceeded, "user"));
    }
    assert_eq!(writes(), before);
    assert_eq!(left_once_reachable(&tiers.organisation, organisation), 8);
}

#[test]
fn a_race_between_slots_is_never_over_the_limit_and_the_losers_are_refunded() {
    let cluster = Cluster::start();
    let fleet = [(); 3].map(|()| Tiers::new(patient(cluster.url()), 5, 40));
    let users: Vec<_> = (0..20).map(|number| format!("user-{number}")).collect();

    let calls = (0..600).map(|n| fleet[n % 3].call(&users[n % 20], "acme"));
    let mut admitted = [0; 20];
    for (n, result) in block_on(join_all(calls)).into_iter().enumerate() {
        match result {
            Ok(permits) => {
                assert!(
                    permits
                        .iter()
                        .all(|permit| permit.decided_by() == DecidedBy::Redis)
                );
                admitted[n % 20] += 1;
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::Exceeded),
        }
    }
    let total: u64 = admitted.iter().sum();
    assert!(
        total <= 40 && admitted.iter().all(|&count| count <= 5),
        "{admitted:?}"
    );

    let Tiers { user, organisation } = &fleet[0];
    wait_until("only admitted calls are charged", || {
        left_once_reachable(organisation, "acme") == 40 - total
            && (users.iter().zip(admitted))
                .all(|(name, count)| left_once_reachable(user, name) == 5 - count)
    });
}

#[test]
fn retry_after_is_the_longest_wait_of_any_slot() {
    let cluster = Cluster::start();
    let [user, organisation, _] = &subjects(&cluster);
    let mut tiers = Tiers::new(patient(cluster.url()), 1, 1);
    tiers.user = tiers.user.with_quota(Quota::per_day(1));
    block_on(tiers.call(user, organisation)).unwrap();
    let error = block_on(tiers.call(user, organisation)).unwrap_err();
    assert!(error.retry_after().unwrap() > 23 * 3_600 * DEADLINE);
}

#[test]
fn limits_on_one_subject_share_a_slot_whatever_its_text() {
    let cluster = Cluster::start();
    let tiers = Tiers::new(patient(cluster.url()).restore(false), 1, 10);
    for subject in ["ann", "", "}x", "{", "{a}{b}", "\0", &"long".repeat(1_000)] {
        let permits = block_on(tiers.call(subject, subject)).unwrap();
        assert_eq!(permits[0].decided_by(), DecidedBy::Redis);
        let keys: Vec<_> = cluster
            .nodes()
            .iter()
            .flat_map(|node| node.budgets())
            .collect();
        assert_eq!(keys.len(), 2);
        assert_eq!(cluster.slot_of(&keys[0]), cluster.slot_of(&keys[1]));
        cluster
            .nodes()
            .iter()
            .for_each(|node| node.run(&["FLUSHALL"]));
    }
}

#[test]
fn a_stack_split_by_a_migration_is_never_over_the_limit() {
    let cluster = Cluster::start();
    let [subject, ..] = &subjects(&cluster);
    let slot = slot_of(&cluster, subject);
    let tiers = Tiers::new(hasty(cluster.url()).on_outage(OnOutage::Allow), 1, 10);
    left_once_reachable(&tiers.user, subject);
    block_on(tiers.call(subject, subject)).unwrap();

    cluster.begin_migration(slot, 0, 1);
    cluster.migrate_keys(slot, 0, 1, 1);
    assert!(block_on(tiers.call(subject, subject)).is_err());
    cluster.finish_migration(slot, 0, 1);
    assert_eq!(left_once_reachable(&tiers.organisation, subject), 9);
}

#[test]
fn a_living_node_still_enforces_its_half_of_a_stack() {
    let mut cluster = Cluster::start();
    let [user, organisation, _] = &subjects(&cluster);
    let tiers = Tiers::new(patient(cluster.url()).on_outage(OnOutage::Allow), 3, 10);
    block_on(tiers.call(user, organisation)).unwrap();

    cluster.node_mut(1).kill();
    for _ in 0..2 {
        let permits = block_on(tiers.call(user, organisation)).unwrap();
        assert_eq!(permits[0].decided_by(), DecidedBy::Outage);
        assert_eq!(permits[1].decided_by(), DecidedBy::Redis);
    }
    assert_eq!(
        refusal(block_on(tiers.call(user, organisation))),
        ErrorKind::Exceeded
    );
}

#[test]
fn a_stack_refused_for_a_dead_node_costs_the_living_one_nothing() {
    let mut cluster = Cluster::start();
    let [user, organisation, _] = &subjects(&cluster);
    let tiers = Tiers::new(patient(cluster.url()).on_outage(OnOutage::Deny), 3, 10);
    block_on(tiers.call(user, organisation)).unwrap();

    cluster.node_mut(1).kill();
    for _ in 0..10 {
        assert_eq!(
            refusal(block_on(tiers.call(user, organisation))),
            ErrorKind::Unavailable
        );
    }
    assert_eq!(left_once_reachable(&tiers.user, user), 2);
}
