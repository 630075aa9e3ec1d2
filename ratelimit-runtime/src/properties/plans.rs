//! Processes that start at nearly the same time, each with other plans or none.

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::maybe_done;

use super::START;
use super::idler::TICK;
use super::network::{Network, Process};
use super::redis::{Snapshot, TimedRedis};
use crate::model::time::Micros;
use crate::{Config, Limiter, RateLimitError, Runtime};

/// More ticks than a process needs to publish its plans.
const TICKS: usize = 12;

/// Pings version 1 and 2 into the fleet, and has a process without plans make its first call, each
/// from its own tick on. Returns that call's limit, and the limit that a later process finds.
fn start_at(redis: &mut TimedRedis, ticks: [usize; 3]) -> [Result<u64, RateLimitError>; 2] {
    redis.roll_back(&Snapshot::default());
    let mut network = Network::new(redis, START, Micros::ZERO, Rng::with_seed(0));
    network.loses_one_in = u16::MAX;
    let mut processes = [Some(1), Some(2), None, None].map(|version| {
        let plans = version.map(|it| format!("version = {it}\nfree.api = '{it}/day'"));
        let config = plans.iter().fold(Config::new("memory://"), |config, text| {
            config.plans(text.parse().unwrap())
        });
        Process::start(config, START)
    });
    let [old, new, early, late] = processes.each_ref().map(|one| one.runtime.clone());
    let call = async |runtime: Runtime| {
        let claim = Limiter::planned("api").with_runtime(&runtime).claim("ann");
        Ok(claim.cost(0).on_plan("free").acquire().await?.limit())
    };
    let mut pings = [&old, &new].map(|runtime| Box::pin(maybe_done(runtime.ping())));
    let mut calls = [early, late].map(|runtime| Box::pin(maybe_done(call(runtime))));
    for tick in 0..4 * TICKS {
        for (ping, from) in pings.iter_mut().zip(ticks) {
            (tick >= from).then(|| ping.now_or_never());
        }
        for (call, from) in calls.iter_mut().zip([ticks[2], 3 * TICKS]) {
            (tick >= from).then(|| call.now_or_never());
        }
        network.now = network.now + TICK;
        for process in &mut processes {
            process.advance(TICK);
            network.carry(process);
        }
    }
    calls.map(|mut call| call.as_mut().take_output().unwrap())
}

#[test]
fn a_ping_publishes_the_higher_version_though_a_lower_one_lands_meanwhile() {
    let mut redis = TimedRedis::start();
    for tick in 0..TICKS {
        let [_, found] = start_at(&mut redis, [TICKS / 2, tick, 3 * TICKS]);
        assert_eq!(found.unwrap(), 2, "from tick {tick}");
    }
}

#[test]
fn a_first_call_gets_plans_though_they_are_replaced_while_it_fetches_them() {
    let mut redis = TimedRedis::start();
    for tick in TICKS..2 * TICKS {
        let [first, _] = start_at(&mut redis, [0, TICKS + 2, tick]);
        assert!(matches!(first, Ok(1 | 2)), "from tick {tick}: {first:?}");
    }
}
