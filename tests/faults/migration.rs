//! Scripts with several keys, which a Cluster turns away for as long as their slot migrates.

use std::thread;
use std::time::Duration;

use ratelimit_runtime::control::{Control, Override, Subject};
use ratelimit_runtime::{ErrorKind, OnOutage};
use test_servers::{Cluster, wait_until};

use crate::caller::*;
use crate::cluster::{slot_of, subjects};

const HOUR: Duration = Duration::from_secs(3_600);

/// Runs `work` while the slot migrates, and ends the migration once it has been turned away often.
fn during_a_migration<T: Send>(
    cluster: &Cluster,
    slot: u16,
    from: usize,
    to: usize,
    work: impl FnOnce() -> T + Send,
) -> T {
    let refusals = |node: usize| {
        let count = cluster.nodes()[node].info("errorstat_TRYAGAIN");
        count.map_or(0, |text| text["count=".len()..].parse().unwrap())
    };
    let before: u32 = refusals(from) + refusals(to);
    cluster.begin_migration(slot, from, to);
    thread::scope(|scope| {
        let work = scope.spawn(work);
        wait_until("it has been turned away often", || {
            assert!(!work.is_finished());
            refusals(from) + refusals(to) > before + 30
        });
        cluster.finish_migration(slot, from, to);
        cluster.wait_until_owner_is(slot, to);
        work.join().unwrap()
    })
}

#[test]
fn a_call_with_a_lockout_and_its_reset_wait_for_their_slot() {
    let cluster = Cluster::start();
    let [subject, ..] = &subjects(&cluster);
    let login = limiter(patient(cluster.url()).control(false), 5).lockout(&[HOUR]);
    let slot = slot_of(&cluster, subject);
    assert_eq!(take_shared(&login, subject), 4);
    let left = during_a_migration(&cluster, slot, 0, 1, || take_shared(&login, subject));
    assert_eq!(left, 3);
    during_a_migration(&cluster, slot, 1, 2, || login.reset_blocking(subject)).unwrap();
    assert_eq!(take_shared(&login, subject), 4);
}

#[test]
fn a_migration_that_outlasts_the_timeout_gives_no_extra_guess() {
    let cluster = Cluster::start();
    let [subject, other, _] = &subjects(&cluster);
    let login = limiter(hasty(cluster.url()).on_outage(OnOutage::Allow), 5).lockout(&[HOUR]);
    left_once_reachable(&login, subject);
    take_shared(&login, subject);
    cluster.begin_migration(slot_of(&cluster, subject), 0, 1);
    for _ in 0..4 {
        assert_eq!(
            refusal(login.acquire_blocking(subject)),
            ErrorKind::Overloaded
        );
    }
    assert_eq!(take_shared(&login, other), 4);
}

#[test]
fn a_block_and_the_sync_wait_for_the_slot_of_the_control_keys() {
    let cluster = Cluster::start();
    let runtime = runtime(patient(cluster.url()));
    let api = limiter(patient(cluster.url()), 5);
    take_shared(&api, "ann");
    let slot = cluster.slot_of("{control}");
    let from = Cluster::first_owner(slot);
    let block = || {
        let operator = Control::new().with_runtime(&runtime);
        operator
            .set_blocking(Override::block(Subject::of("eve")), HOUR)
            .map(drop)
    };
    during_a_migration(&cluster, slot, from, (from + 1) % 3, block).unwrap();
    wait_until("the block is obeyed", || {
        api.peek_blocking("eve").unwrap().remaining() == 0
    });
}
