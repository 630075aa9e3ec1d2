//! A shard that hangs behind a proxy, which replies in order and never times out.

use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::{Config, DecidedBy, Limiter, OnOutage};
use test_servers::{Nutcracker, wait_until};

use crate::caller::*;
use crate::journal::Journal;

#[test]
fn the_shard_with_the_control_keys_takes_only_its_own_budgets_with_it() {
    let proxy = Nutcracker::start(3, true);
    let start = || {
        // A cold process spends nearly two timeouts on its probe and its sync, which both hang.
        let config = Config::new(proxy.url()).connect_timeout(30 * DEADLINE);
        let config = config.timeout(2 * DEADLINE);
        limiter(config.on_outage(OnOutage::Allow), 1_000)
    };
    let subjects = Vec::from_iter((0..30).map(|n| format!("{:x}", n * 0x9E37_79B9_u64)));
    let (warm, journal) = (start(), Journal::open());
    subjects
        .iter()
        .for_each(|subject| _ = take_shared(&warm, subject));
    let has_control = |keys: Vec<String>| keys.iter().any(|key| key.contains("{control}"));
    let shard = proxy
        .shards()
        .iter()
        .find(|shard| has_control(shard.keys()))
        .unwrap();
    let budgets = shard.budgets().concat();
    let is_lost = |subject: &String| budgets.contains(&format!("{{={subject}}}"));
    assert!(subjects.iter().any(is_lost) && !subjects.iter().all(is_lost));

    shard.freeze();
    let elsewhere = subjects.iter().find(|subject| !is_lost(subject)).unwrap();
    wait_until("the sync has hung", || {
        take_shared(&warm, elsewhere);
        (journal.about(&proxy.url()).iter()).any(|line| line.contains("in time"))
    });
    let deciders = |limiter: &Limiter| {
        let permits = block_on(join_all(subjects.iter().map(|one| limiter.acquire(one))));
        Vec::from_iter(permits.into_iter().map(|one| one.unwrap().decided_by()))
    };
    let by = |subject| [DecidedBy::Redis, DecidedBy::Outage][usize::from(is_lost(subject))];
    let expected = Vec::from_iter(subjects.iter().map(by));
    let cold = start();
    for limiter in [&warm, &warm, &cold, &cold] {
        assert_eq!(deciders(limiter), expected);
    }

    shard.thaw();
    assert_eq!(deciders(&warm), [DecidedBy::Redis; 30]);
}
