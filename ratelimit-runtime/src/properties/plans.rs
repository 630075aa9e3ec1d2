//! Plans that change on the board while a process or an operator is moving others.

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::maybe_done;

use super::START;
use super::idler::TICK;
use super::network::{Network, Process};
use super::redis::{Snapshot, TimedRedis};
use crate::control::{Control, NewPlans};
use crate::model::time::Micros;
use crate::{Config, Limiter, Plans, RateLimitError, Runtime};

/// More ticks than a process needs to publish its plans. Each request takes one.
const TICKS: usize = 12;

struct Fleet<'a> {
    network: Network<'a>,
    processes: Vec<Process>,
}

impl<'a> Fleet<'a> {
    fn on(redis: &'a mut TimedRedis) -> Self {
        redis.roll_back(&Snapshot::default());
        let mut network = Network::new(redis, START, Micros::ZERO, Rng::with_seed(0));
        network.loses_one_in = u16::MAX;
        let processes = Vec::new();
        Self { network, processes }
    }

    fn join(&mut self, config: Config) -> Runtime {
        let process = Process::start(config, START);
        let runtime = process.runtime.clone();
        self.processes.push(process);
        runtime
    }

    fn tick(&mut self) {
        self.network.now = self.network.now + TICK;
        for process in &mut self.processes {
            process.advance(TICK);
            self.network.carry(process);
        }
    }

    fn finish<T>(&mut self, task: impl Future<Output = T>) -> T {
        let mut task = std::pin::pin!(task);
        loop {
            match task.as_mut().now_or_never() {
                Some(output) => return output,
                None => self.tick(),
            }
        }
    }
}

fn config() -> Config {
    Config::new("memory://")
}

/// The limit is the version.
fn plans(version: u64, plan: &str) -> Plans {
    let text = format!("version = {version}\n{plan}.api = '{version}/day'");
    text.parse().unwrap()
}

async fn limit(runtime: &Runtime) -> Result<u64, RateLimitError> {
    let claim = Limiter::planned("api").with_runtime(runtime).claim("ann");
    Ok(claim.cost(0).on_plan("free").acquire().await?.limit())
}

/// Pings version 1 and 2 into the fleet, and has a process without plans make its first call, each
/// from its own tick on. Returns that call's limit, and the limit that a later process finds.
fn start_at(redis: &mut TimedRedis, ticks: [usize; 3]) -> [Result<u64, RateLimitError>; 2] {
    let mut fleet = Fleet::on(redis);
    let deploys = [1, 2].map(|version| fleet.join(config().plans(plans(version, "free"))));
    let [early, late] = [(); 2].map(|()| fleet.join(config()));
    let mut pings = (deploys.each_ref()).map(|one| Box::pin(maybe_done(one.ping())));
    let mut call = Box::pin(maybe_done(limit(&early)));
    for tick in 0..3 * TICKS {
        for (ping, from) in pings.iter_mut().zip(ticks) {
            (tick >= from).then(|| ping.now_or_never());
        }
        (tick >= ticks[2]).then(|| call.as_mut().now_or_never());
        fleet.tick();
    }
    let first = call.as_mut().take_output().unwrap();
    [first, fleet.finish(limit(&late))]
}

#[test]
fn a_ping_publishes_the_higher_version_though_a_lower_one_lands_meanwhile() {
    let mut redis = TimedRedis::start();
    for tick in 0..TICKS {
        let [_, found] = start_at(&mut redis, [TICKS / 2, tick, 2 * TICKS]);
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

#[test]
fn an_apply_stops_if_redis_loses_the_plans_that_it_has_read() {
    let mut redis = TimedRedis::start();
    let mut fleet = Fleet::on(&mut redis);
    let process = fleet.join(config().plans(plans(5, "free")));
    let control = Control::new().with_runtime(&fleet.join(config().for_operator()));
    fleet.finish(limit(&process)).unwrap();
    (0..TICKS).for_each(|_| fleet.tick());

    let mut apply = Box::pin(control.apply_plans(NewPlans::new(plans(6, "pro"))));
    for _head_and_page in 0..2 {
        assert!(apply.as_mut().now_or_never().is_none());
        fleet.tick();
    }
    fleet.network.redis.roll_back(&Snapshot::default());
    let error = fleet.finish(apply).unwrap_err();
    assert!(error.to_string().contains("changed meanwhile"), "{error}");
    assert_eq!(fleet.finish(limit(&process)).unwrap(), 5);
}
