//! The simulated fleet of `fleet.rs`, on slots and on lockouts.

use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::network::{Network, Process};
use super::redis::TimedRedis;
use super::{START, charge, seeds};
use crate::model::operation::Action;
use crate::model::time::Micros;
use crate::{Algorithm, ConcurrencyLimiter, ErrorKind, Limiter, Quota, RateLimitError, Slot};

const TICK: Micros = Micros::from_millis(10);
const TICKS_A_SECOND: u64 = 100;
const SLOTS: u64 = 8;

type Calls<T> = Vec<BoxFuture<'static, Result<T, RateLimitError>>>;

fn network<'a>(redis: &'a mut TimedRedis, rng: &mut Rng) -> Network<'a> {
    Network::new(redis, START, Micros(rng.u64(2_000..30_000)), rng.fork())
}

/// Takes out the calls that have ended, and returns what the admitted ones were given.
fn admitted<T>(calls: &mut Calls<T>, refused_as: ErrorKind) -> Vec<T> {
    let mut given = Vec::new();
    calls.retain_mut(|call| {
        match call.now_or_never() {
            None => return true,
            Some(Ok(one)) => given.push(one),
            Some(Err(error)) if error.kind() == ErrorKind::Unavailable => {}
            Some(Err(error)) => assert_eq!(error.kind(), refused_as),
        }
        false
    });
    given
}

struct Member {
    process: Process,
    calls: Calls<Slot>,
    /// Each with the tick at which it is dropped.
    slots: Vec<(Slot, u64)>,
}

impl Member {
    fn start(rng: &mut Rng) -> Self {
        Self {
            process: Process::strict(rng),
            calls: Vec::new(),
            slots: Vec::new(),
        }
    }

    fn call(&mut self, subject: u64, rng: &mut Rng) {
        let limiter = ConcurrencyLimiter::new("test", SLOTS).with_runtime(&self.process.runtime);
        let wait = Duration::from_millis([0, 0, 500][rng.usize(..3)]);
        let claim = limiter.claim(subject).cost(rng.u64(1..=2)).wait(wait);
        self.calls.push(claim.acquire().boxed());
    }

    fn held(&self) -> u64 {
        self.slots.iter().map(|(slot, _)| slot.charge.cost).sum()
    }
}

#[test]
fn live_holders_never_exceed_the_slots_and_none_leaks() {
    const CALLS_END: u64 = 15 * TICKS_A_SECOND;
    const KILLED_AT: u64 = 12 * TICKS_A_SECOND;
    let mut redis = TimedRedis::start();
    for seed in seeds(4) {
        let mut rng = Rng::with_seed(seed);
        let mut network = network(&mut redis, &mut rng);
        let mut fleet = Vec::from_iter((0..rng.usize(2..6)).map(|_| Member::start(&mut rng)));
        let (kills, mut grants, mut peak) = (seed % 2 == 1, 0, 0);
        // Without a death, every slot has to come back before it could have expired.
        let end = if kills {
            KILLED_AT + 10 * TICKS_A_SECOND
        } else {
            CALLS_END + 2 * TICKS_A_SECOND
        };

        for tick in 0..end {
            network.now = network.now + TICK;
            if kills && tick == KILLED_AT {
                // Nothing that it sends from now on is carried.
                *fleet.iter_mut().max_by_key(|one| one.held()).unwrap() = Member::start(&mut rng);
            }
            for member in &mut fleet {
                member.process.advance(TICK);
                member
                    .slots
                    .retain(|&(_, until)| tick < until.min(CALLS_END));
                if tick >= CALLS_END {
                    member.calls.clear();
                } else if rng.u8(..6) == 0 {
                    member.call(seed, &mut rng);
                } else if !member.calls.is_empty() && rng.u8(..20) == 0 {
                    drop(member.calls.remove(rng.usize(..member.calls.len())));
                }
                network.carry(&mut member.process);
                for slot in admitted(&mut member.calls, ErrorKind::Busy) {
                    // The first two outlast several renewals.
                    let until = if grants < 2 {
                        CALLS_END
                    } else {
                        tick + rng.u64(..30)
                    };
                    member.slots.push((slot, until));
                    grants += 1;
                }
            }
            peak = peak.max(fleet.iter().map(Member::held).sum());
            assert!(peak <= SLOTS, "{peak} held at tick {tick}, seed {seed}");
        }

        assert!(
            peak == SLOTS && grants > 50,
            "{grants} grants, peak {peak}, seed {seed}"
        );
        let slots = charge(seed, Quota::slots(SLOTS), 1, false);
        let left = network.redis.one(network.now, Action::Peek, &slots);
        assert_eq!(left.used, 0, "seed {seed}");
    }
}

#[test]
fn a_fleet_of_guessers_earns_one_strike_for_each_burst() {
    const STEPS: [Duration; 3] = [
        Duration::from_secs(3),
        Duration::from_secs(6),
        Duration::from_secs(60),
    ];
    let mut redis = TimedRedis::start();
    for seed in seeds(5) {
        let mut rng = Rng::with_seed(seed);
        let mut network = network(&mut redis, &mut rng);
        let quota =
            Quota::new(20, Duration::from_secs(3)).algorithm(Algorithm::ALL[seed as usize % 5]);
        let limiter = Limiter::new("test", quota).lockout(&STEPS);
        let mut fleet = [(); 4].map(|()| (Process::strict(&mut rng), Calls::new()));
        let mut grants = Vec::new();
        for _ in 0..15 * TICKS_A_SECOND {
            network.now = network.now + TICK;
            for (process, calls) in &mut fleet {
                process.advance(TICK);
                calls.push(limiter.with_runtime(&process.runtime).acquire(seed).boxed());
                network.carry(process);
                let permits = admitted(calls, ErrorKind::Exceeded).into_iter();
                grants.extend(permits.map(|permit| permit.grant.answer.at));
            }
        }

        grants.sort();
        let gaps = grants
            .windows(2)
            .map(|pair| (pair[1] - pair[0]).duration().as_secs());
        assert_eq!(
            Vec::from_iter(gaps.filter(|&gap| gap > 0)),
            [3, 6],
            "seed {seed}"
        );
    }
}
