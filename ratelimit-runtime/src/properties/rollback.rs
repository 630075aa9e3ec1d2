//! Redis goes back to an older copy of a sliding budget, most of whose usage is other processes'.

use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::idler::{Idler, TICK};
use super::network::Process;
use super::redis::{Snapshot, TimedRedis};
use super::{START, charge, seeds};
use crate::model::operation::Action;
use crate::model::time::Micros;
use crate::{Algorithm, Config, Limiter, Permit, Quota};

const SLIDING: [Algorithm; 2] = [Algorithm::SlidingLog, Algorithm::SlidingWindow];

/// What the process notices of a restart.
#[derive(Clone, Copy, Debug)]
enum Break {
    NewConnection,
    /// For so many seconds, behind a proxy that keeps the connection.
    Failures(u64),
}

struct Scene<'a> {
    idler: Idler<'a>,
    quota: Quota,
    limiter: Limiter,
}

impl<'a> Scene<'a> {
    fn new(redis: &'a mut TimedRedis, algorithm: Algorithm) -> Self {
        redis.roll_back(&Snapshot::default());
        let idler = Idler::start(redis, false);
        let quota = Quota::new(1_000, Duration::from_secs(120)).algorithm(algorithm);
        let limiter = Limiter::new("test", quota).with_runtime(&idler.process.runtime);
        Self {
            idler,
            quota,
            limiter,
        }
    }

    /// Of the 510 that this process has heard of, Redis is left with 100.
    fn lose_410(&mut self, how: Break) -> Permit {
        self.others_spend(0, 90);
        let permit = self.spend(0, 10);
        let snapshot = self.snapshot();
        self.others_spend(0, 400);
        self.spend(0, 10);
        self.restart(&snapshot, how);
        permit
    }

    fn snapshot(&mut self) -> Snapshot {
        self.idler.idle(4);
        let snapshot = self.idler.network.redis.snapshot();
        self.idler.idle(3);
        snapshot
    }

    fn restart(&mut self, snapshot: &Snapshot, how: Break) {
        match how {
            Break::NewConnection => self.idler.process.reconnect(),
            Break::Failures(seconds) => {
                self.idler.is_cut_off = true;
                self.idler.idle(seconds);
                self.idler.is_cut_off = false;
            }
        }
        self.idler.network.redis.roll_back(snapshot);
    }

    fn spend(&mut self, subject: usize, cost: u64) -> Permit {
        let call = self.limiter.claim(subject).cost(cost).acquire();
        self.idler.finish(call).unwrap()
    }

    fn others_spend(&mut self, subject: usize, cost: u64) -> u64 {
        let (network, charge) = (
            &mut self.idler.network,
            charge(subject, self.quota, cost, false),
        );
        network.redis.one(network.now, Action::Take, &charge).used
    }

    fn used(&mut self, subject: usize) -> u64 {
        self.others_spend(subject, 0)
    }

    fn used_after(&mut self, seconds: u64) -> u64 {
        self.idler.idle(seconds);
        self.used(0)
    }
}

#[test]
fn it_is_put_right_whatever_changes_the_copy_first() {
    let mut redis = TimedRedis::start();
    for algorithm in SLIDING {
        for how in [Break::NewConnection, Break::Failures(4)] {
            for (first, spent) in [
                ("another's call", 510),
                ("own call", 530),
                ("refund", 500),
                ("debt", 610),
            ] {
                let mut scene = Scene::new(&mut redis, algorithm);
                let permit = scene.lose_410(how);
                match first {
                    "another's call" => drop(scene.others_spend(0, 20)),
                    "own call" => drop(scene.spend(0, 20)),
                    "refund" => permit.refund(),
                    _ => permit.settle(110),
                }
                let used = scene.used_after(3);
                assert_eq!(used, spent, "{algorithm:?}, {how:?}, {first}");
            }
        }
    }
}

/// So many budgets take several round trips to put right, which calls and earlier checks overtake.
#[test]
fn no_answer_on_its_way_hides_it() {
    const SUBJECTS: usize = 300;
    let mut redis = TimedRedis::start();
    for seed in seeds(4) {
        let mut scene = Scene::new(&mut redis, Algorithm::SlidingLog);
        let (limiter, mut rng) = (scene.limiter.clone(), Rng::with_seed(seed));
        let spend_on_all = |scene: &mut Scene, cost| {
            (0..SUBJECTS).for_each(|subject| _ = scene.others_spend(subject, cost));
            let calls = (0..SUBJECTS).map(|subject| limiter.claim(subject).cost(10).acquire());
            assert!(
                scene
                    .idler
                    .finish(join_all(calls))
                    .iter()
                    .all(Result::is_ok)
            );
        };
        spend_on_all(&mut scene, 90);
        let snapshot = scene.snapshot();
        spend_on_all(&mut scene, 400);
        scene.idler.network.max_delay = Micros::from_millis(rng.u64(200..1_500));
        scene.idler.idle(2);

        scene.restart(&snapshot, Break::NewConnection);
        (0..SUBJECTS).for_each(|subject| _ = scene.others_spend(subject, 20));
        for _ in 0..3 {
            let peeks = (0..SUBJECTS).filter(|_| rng.u8(..4) == 0);
            scene
                .idler
                .finish(join_all(peeks.map(|subject| limiter.peek(subject))));
        }
        scene.idler.idle(20);
        for subject in 0..SUBJECTS {
            assert_eq!(scene.used(subject), 510, "seed {seed}, subject {subject}");
        }
    }
}

#[test]
fn a_reset_straight_after_it_stands() {
    let mut redis = TimedRedis::start();
    let mut scene = Scene::new(&mut redis, Algorithm::SlidingLog);
    scene.lose_410(Break::NewConnection);
    scene.spend(0, 20);
    scene.idler.finish(scene.limiter.reset(0)).unwrap();
    scene.spend(0, 7);
    assert_eq!(scene.used_after(3), 7);
}

#[test]
fn an_earlier_break_has_no_part_in_it() {
    let mut redis = TimedRedis::start();
    for (seconds_before, refund) in [(0, 0), (3, 0), (3, 300)] {
        let mut scene = Scene::new(&mut redis, Algorithm::SlidingLog);
        scene.others_spend(0, 90);
        scene.spend(0, 10);
        let snapshot = scene.snapshot();
        let permit = scene.spend(0, refund);
        scene.idler.process.reconnect();
        scene.spend(0, 5);
        permit.refund();
        scene.idler.idle(seconds_before);
        scene.others_spend(0, 400);
        scene.spend(0, 5);

        scene.restart(&snapshot, Break::NewConnection);
        scene.spend(0, 20);
        assert_eq!(scene.used_after(3), 530, "{seconds_before} s, {refund}");
    }
}

/// They go out before the next sync, behind a check that has only the key to go by.
#[test]
fn the_charges_of_the_outage_count_on_top() {
    let mut redis = TimedRedis::start();
    for algorithm in SLIDING {
        for ticks in [0, 10, 20, 30] {
            let mut scene = Scene::new(&mut redis, algorithm);
            scene.others_spend(0, 90);
            scene.spend(0, 10);
            let snapshot = scene.snapshot();
            scene.others_spend(0, 410);
            scene.idler.finish(scene.limiter.peek(0)).unwrap();
            scene.idler.is_cut_off = true;
            scene.spend(0, 40);
            (0..ticks).for_each(|_| scene.idler.tick());
            scene.restart(&snapshot, Break::Failures(4));
            assert_eq!(scene.used_after(3), 550, "{algorithm:?}, {ticks}");
        }
    }
}

#[test]
fn a_process_that_was_frozen_meanwhile_puts_it_right() {
    let mut redis = TimedRedis::start();
    let mut scene = Scene::new(&mut redis, Algorithm::SlidingLog);
    scene.lose_410(Break::NewConnection);
    scene.others_spend(0, 20);
    let frozen = Micros::from_millis(8_000);
    scene.idler.network.now = scene.idler.network.now + frozen;
    scene.idler.process.advance(frozen);
    assert_eq!(scene.used_after(3), 510);
}

#[test]
fn a_clock_that_steps_back_before_an_outage_is_no_rollback() {
    let mut redis = TimedRedis::start();
    let mut scene = Scene::new(&mut redis, Algorithm::SlidingLog);
    scene.others_spend(0, 900);
    scene.idler.idle(110);
    scene.spend(0, 10);
    // Only another process syncs between the step and the outage.
    let network = &mut scene.idler.network;
    network.now = network.now - Micros::from_millis(5_000);
    let mut other = Process::start(Config::new("memory://"), START);
    let _ = scene
        .limiter
        .with_runtime(&other.runtime)
        .acquire(1)
        .now_or_never();
    other.advance(TICK);
    network.carry(&mut other);

    let snapshot = network.redis.snapshot();
    scene.restart(&snapshot, Break::Failures(25));
    assert_eq!(scene.used_after(3), 10);
}

#[test]
fn what_slides_out_meanwhile_stays_out_if_no_call_was_lost() {
    let mut redis = TimedRedis::start();
    for algorithm in SLIDING {
        for is_old in [false, true] {
            let mut scene = Scene::new(&mut redis, algorithm);
            scene.others_spend(0, 900);
            scene.idler.idle(100);
            scene.spend(0, 10);
            let mut snapshot = scene.snapshot();
            if !is_old {
                scene.spend(0, 10);
                snapshot = scene.idler.network.redis.snapshot();
            }
            scene.restart(&snapshot, Break::Failures(20));
            scene.spend(0, 20);
            let spent = if is_old { 30 } else { 40 };
            assert_eq!(scene.used_after(3), spent, "{algorithm:?}, {is_old}");
        }
    }
}

#[test]
fn one_shard_that_goes_back_adds_nothing_to_the_budgets_of_another() {
    const PULSE: &[u8] = b"ratelimit:{control}:pulse";
    let mut redis = TimedRedis::start();
    let mut scene = Scene::new(&mut redis, Algorithm::SlidingLog);
    scene.idler.process.find_shards();
    scene.others_spend(0, 900);
    scene.spend(0, 10);
    scene.idler.idle(105);
    let old: Vec<u8> = scene.idler.network.redis.query("GET", &[PULSE]);
    scene.idler.idle(5);
    scene.spend(0, 10);

    let redis = &mut scene.idler.network.redis;
    redis.query::<()>("SET", &[PULSE, &old]);
    let snapshot = redis.snapshot();
    scene.restart(&snapshot, Break::Failures(20));
    assert_eq!(scene.used_after(3), 10);
}
