//! A reset stays so through outages and losses, and ends nothing that was spent after it.

use std::pin::pin;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::idler::TICK;
use super::network::{Network, Process};
use super::redis::{Snapshot, TimedRedis};
use super::{START, charge};
use crate::model::operation::Action;
use crate::model::time::Micros;
use crate::{Config, Limiter, Quota};

const QUOTA: Quota = Quota::per_day(1_000);
const RESETTER: usize = 0;
const OTHER: usize = 1;

struct Pair<'a> {
    network: Network<'a>,
    processes: [Process; 2],
    cut_off: Option<usize>,
}

impl<'a> Pair<'a> {
    fn start(redis: &'a mut TimedRedis) -> Self {
        redis.roll_back(&Snapshot::default());
        let mut network = Network::new(redis, START, Micros::ZERO, Rng::with_seed(0));
        network.loses_one_in = u16::MAX;
        Self {
            network,
            processes: [(); 2].map(|()| Process::start(Config::new("memory://"), START)),
            cut_off: None,
        }
    }

    fn tick(&mut self) {
        self.network.now = self.network.now + TICK;
        for (index, process) in self.processes.iter_mut().enumerate() {
            process.advance(TICK);
            match self.cut_off == Some(index) {
                true => process.refuse_connection(),
                false => _ = self.network.carry(process),
            }
        }
    }

    fn idle(&mut self, seconds: u64) {
        (0..seconds * Micros::SECOND.0 / TICK.0).for_each(|_| self.tick());
    }

    fn run<T>(&mut self, process: usize, task: impl AsyncFnOnce(Limiter) -> T) -> T {
        let runtime = &self.processes[process].runtime;
        let mut task = pin!(task(Limiter::new("test", QUOTA).with_runtime(runtime)));
        loop {
            match task.as_mut().now_or_never() {
                Some(output) => return output,
                None => self.tick(),
            }
        }
    }

    fn spend(&mut self, process: usize, cost: u64) {
        self.run(process, async |one| {
            one.claim("acme").cost(cost).acquire().await
        })
        .unwrap();
    }

    /// Returns when it was asked for. It is late if the process is cut off.
    fn reset(&mut self, process: usize) -> Micros {
        let _ = self.run(process, async |one| one.reset("acme").await);
        let asked_at = self.network.now;
        self.idle(2);
        asked_at
    }

    /// Afterwards it will be long before the process checks the budget again.
    fn distract(&mut self, process: usize) {
        self.run(process, async |one| {
            join_all((0..1_000).map(|key| one.acquire(key))).await
        });
    }

    fn snapshot(&mut self) -> Snapshot {
        self.idle(2);
        let snapshot = self.network.redis.snapshot();
        self.idle(3);
        snapshot
    }

    /// The resetter comes back last. Returns the usage in the end.
    fn roll_back(&mut self, snapshot: &Snapshot) -> u64 {
        self.network.redis.roll_back(snapshot);
        self.cut_off = Some(RESETTER);
        self.idle(2);
        self.used_once_whole()
    }

    fn used_once_whole(&mut self) -> u64 {
        self.cut_off = None;
        self.idle(5);
        self.behind_their_backs(Action::Peek, 1)
    }

    fn behind_their_backs(&mut self, action: Action, cost: u64) -> u64 {
        let charge = charge("acme", QUOTA, cost, false);
        (self.network.redis.one(self.network.now, action, &charge)).used
    }
}

#[test]
fn a_late_one_that_a_newer_has_overtaken_clears_nothing() {
    let mut redis = TimedRedis::start();
    let mut pair = Pair::start(&mut redis);
    pair.spend(RESETTER, 10);
    pair.cut_off = Some(RESETTER);
    pair.reset(RESETTER);
    pair.reset(OTHER);
    pair.spend(OTHER, 300);
    assert_eq!(pair.used_once_whole(), 300);
}

#[test]
fn a_late_one_whose_first_reply_was_lost_outlasts_a_loss() {
    let mut redis = TimedRedis::start();
    for is_flush in [false, true] {
        let mut pair = Pair::start(&mut redis);
        pair.spend(RESETTER, 10);
        let snapshot = pair.snapshot();
        pair.cut_off = Some(RESETTER);
        let asked_at = pair.reset(RESETTER);
        if is_flush {
            pair.spend(OTHER, 790);
            pair.distract(OTHER);
        }
        pair.idle(1);
        pair.behind_their_backs(Action::LateReset(asked_at), 0);
        pair.tick();
        pair.behind_their_backs(Action::Take, 7);
        assert_eq!(pair.used_once_whole(), 7);

        let snapshot = if is_flush {
            Snapshot::default()
        } else {
            snapshot
        };
        assert_eq!(pair.roll_back(&snapshot), 7, "{is_flush}");
    }
}

#[test]
fn what_had_been_restored_before_it_stays_ended() {
    let mut redis = TimedRedis::start();
    let mut pair = Pair::start(&mut redis);
    pair.run(RESETTER, async |one| one.acquire("warm").await)
        .unwrap();
    pair.run(OTHER, async |one| one.acquire("warm").await)
        .unwrap();
    pair.run(RESETTER, async |one| one.restore("acme", 800).await)
        .unwrap();
    let snapshot = pair.snapshot();
    pair.reset(RESETTER);
    let minute = Duration::from_secs(60);
    pair.run(OTHER, async |one| one.pause("acme", minute).await)
        .unwrap();
    assert_eq!(pair.roll_back(&snapshot), 0);
}

#[test]
fn a_process_that_knew_only_an_older_generation_puts_it_back() {
    let mut redis = TimedRedis::start();
    let mut pair = Pair::start(&mut redis);
    pair.spend(OTHER, 10);
    pair.distract(OTHER);
    pair.idle(2);
    pair.reset(RESETTER);
    pair.spend(RESETTER, 800);
    let snapshot = pair.snapshot();
    pair.reset(RESETTER);
    assert_eq!(pair.roll_back(&snapshot), 0);
}

#[test]
fn it_is_remembered_though_a_check_shared_its_script() {
    let mut redis = TimedRedis::start();
    // A check goes out with each sync, so one of these meets it.
    for ticks in 0..=Micros::SECOND.0 / TICK.0 {
        let mut pair = Pair::start(&mut redis);
        pair.spend(RESETTER, 800);
        let snapshot = pair.snapshot();
        (0..ticks).for_each(|_| pair.tick());
        pair.reset(RESETTER);
        assert_eq!(pair.roll_back(&snapshot), 0, "{ticks}");
    }
}
