//! Several processes call through the real stages, leases and denial cache, over a simulated
//! network. `tests/sabotage` breaks each of those on purpose, and expects this to fail.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join, maybe_done};

use super::network::{Network, Process};
use super::redis::TimedRedis;
use super::{START, charge, seeds};
use crate::model::operation::{Action, Receipt};
use crate::model::time::Micros;
use crate::{Algorithm, DecidedBy, ErrorKind, Limiter, Permit, Quota, RateLimitError, acquire_all};

const PER: Micros = Micros::SECOND;
const TICK: Micros = Micros(500);

/// A second limit that some calls stack. It is never reached, so it shows what they were charged.
const METER: Quota = Quota::per_day(1_000_000_000);

struct Call {
    future: BoxFuture<'static, Result<Vec<Permit>, RateLimitError>>,
    began: Micros,
    cost: u64,
}

/// Permits that a caller was given, at the time that the promise goes by.
struct Spend {
    at: Micros,
    permits: u64,
    receipt: Receipt,
}

struct World<'a> {
    network: Network<'a>,
    subject: u64,
    /// If it differs from `subject`, no script can hold a stack.
    metered_subject: u64,
    quota: Quota,
    uses_leases: bool,
    /// Whether permits come back early: from leases, stacks, cancelled calls and refunds.
    gives_back: bool,
    spends: Vec<Spend>,
    metered: u64,
    leased: u64,
    remembered: u64,
}

impl World<'_> {
    fn call(&mut self, process: &Process) -> Option<Call> {
        let cost = if self.network.rng.u8(..10) == 0 { 3 } else { 1 };
        let claim = |quota, subject| {
            let limiter = Limiter::new("test", quota).lease(self.uses_leases);
            limiter
                .with_runtime(&process.runtime)
                .claim(subject)
                .cost(cost)
        };
        let mut claims = vec![claim(self.quota, self.subject)];
        if self.gives_back && self.network.rng.u8(..3) == 0 {
            claims.push(claim(METER, self.metered_subject));
        }
        let mut call = Call {
            future: acquire_all(claims).boxed(),
            began: self.network.now,
            cost,
        };
        match (&mut call.future).now_or_never() {
            None => return Some(call),
            Some(Ok(permits)) => self.admitted(&call, permits),
            Some(Err(error)) => self.refused_at_once(&error, cost),
        }
        None
    }

    fn refused_at_once(&mut self, error: &RateLimitError, cost: u64) {
        assert_eq!(error.kind(), ErrorKind::Exceeded);
        assert!(error.retry_after().is_some());
        self.remembered += 1;
        // Only permits that come back early may make a remembered denial wrong.
        if !self.gives_back && self.network.rng.u8(..8) == 0 {
            let charge = charge(self.subject, self.quota, cost, false);
            let answer = (self.network.redis).one(self.network.now, Action::Check, &charge);
            assert_eq!(answer.granted, 0, "a remembered denial was wrong");
        }
    }

    fn admitted(&mut self, call: &Call, mut permits: Vec<Permit>) {
        self.metered += call.cost * (permits.len() as u64 - 1);
        let permit = permits.swap_remove(0);
        let at = match permit.decided_by() {
            DecidedBy::Lease => {
                self.leased += call.cost;
                call.began
            }
            DecidedBy::Redis => permit.grant.answer.at,
            other => panic!("decided by {other:?}"),
        };
        if self.gives_back && self.network.rng.u8(..20) == 0 {
            return permit.refund();
        }
        self.spends.push(Spend {
            at,
            permits: call.cost,
            receipt: permit.grant.answer.receipt,
        });
    }

    fn carry(&mut self, process: &mut Process, calls: &mut Vec<Call>) {
        if self.network.carry(process) {
            calls.retain_mut(|call| {
                let result = (&mut call.future).now_or_never();
                let is_pending = result.is_none();
                if let Some(Ok(permits)) = result {
                    self.admitted(call, permits);
                }
                is_pending
            });
        }
    }

    /// Nothing but admitted calls and lost replies may have left a charge.
    fn assert_denials_cost_nothing(&mut self, context: &str) {
        let meter = charge(self.metered_subject, METER, 0, false);
        let lost = self.network.lost.iter().map(|refund| refund.charges[0]);
        let lost = lost.filter(|charge| charge.budget == meter.budget);
        let expected = self.metered + lost.map(|charge| charge.cost).sum::<u64>();
        let answer = (self.network.redis).one(self.network.now, Action::Check, &meter);
        assert_eq!(meter.rule.limit - answer.remaining, expected, "{context}");
    }

    fn assert_never_over_the_limit(&mut self, context: &str) {
        let rule = self.quota.rule().unwrap().unwrap();
        self.spends.sort_by_key(|spend| spend.at);
        let mut windows = BTreeMap::<Micros, u64>::new();
        for (index, spend) in self.spends.iter().enumerate() {
            let later = self.spends[index..].iter();
            match rule.algorithm {
                Algorithm::Counter | Algorithm::FixedWindow => {
                    let ends = spend.receipt.stamp;
                    assert!(
                        (ends - PER..ends).contains(&spend.at),
                        "spent outside its window, {context}"
                    );
                    *windows.entry(ends).or_default() += spend.permits;
                }
                Algorithm::SlidingLog | Algorithm::SlidingWindow => {
                    let in_span = later.take_while(|other| other.at < spend.at + PER);
                    assert!(
                        in_span.map(|other| other.permits).sum::<u64>() <= rule.limit,
                        "{context}"
                    );
                }
                Algorithm::TokenBucket => {
                    later.fold(0, |total, other| {
                        let refilled = (other.at - spend.at).0 * rule.limit / PER.0;
                        assert!(
                            total + other.permits <= rule.capacity + refilled,
                            "{context}"
                        );
                        total + other.permits
                    });
                }
            }
        }
        assert!(
            windows.values().all(|&permits| permits <= rule.limit),
            "{context}: {windows:?}"
        );
        let overlaps = windows
            .keys()
            .zip(windows.keys().skip(1))
            .any(|(first, next)| *next - *first < PER);
        assert!(!overlaps, "windows overlap, {context}");
    }
}

#[test]
fn with_every_speed_up_on_a_fleet_is_never_over_the_limit() {
    let mut redis = TimedRedis::start();
    let (mut leased, mut remembered, mut metered) = (0, 0, 0);
    for seed in seeds(15) {
        let mut rng = Rng::with_seed(seed);
        let algorithm = Algorithm::ALL[seed as usize % 5];
        let limit = [300, 700, 1_500][rng.usize(..3)];
        let mut fleet: Vec<_> = (0..rng.usize(2..6))
            .map(|_| (Process::strict(&mut rng), Vec::new(), true))
            .collect();
        if seed % 2 == 1 {
            fleet.iter().for_each(|(process, ..)| process.find_shards());
        }
        let mut world = World {
            subject: seed,
            metered_subject: seed + seed % 2 * 1_000_000,
            quota: Quota::per_second(limit).algorithm(algorithm),
            uses_leases: algorithm != Algorithm::TokenBucket && seed % 15 >= 5,
            gives_back: seed % 15 >= 5,
            network: Network::new(
                &mut redis,
                START + Micros(rng.u64(..PER.0)),
                Micros([2_000, 10_000, 30_000][rng.usize(..3)]),
                rng.fork(),
            ),
            spends: Vec::new(),
            metered: 0,
            leased: 0,
            remembered: 0,
        };

        // Each process calls in fits and starts, so that leases are left unspent and expire.
        let (calls_end, leases_end) = (3 * PER.0 / TICK.0, 5 * PER.0 / TICK.0);
        for tick in 0.. {
            world.network.now = world.network.now + TICK;
            for (process, calls, busy) in &mut fleet {
                process.advance(TICK);
                *busy ^= rng.u8(..if *busy { 200 } else { 60 }) == 0;
                if tick < calls_end && *busy && rng.bool() {
                    calls.extend(world.call(process));
                }
                if world.gives_back && !calls.is_empty() && rng.u8(..50) == 0 {
                    calls.remove(rng.usize(..calls.len()));
                }
                world.carry(process, calls);
            }
            if tick > leases_end && fleet.iter().all(|(process, ..)| process.is_quiet()) {
                break;
            }
        }

        let context = format!("seed {seed}, {algorithm:?}");
        world.assert_never_over_the_limit(&context);
        world.assert_denials_cost_nothing(&context);
        let admitted: u64 = world.spends.iter().map(|spend| spend.permits).sum();
        assert!(
            admitted > limit,
            "only {admitted} admitted in three windows, {context}"
        );
        (leased, remembered) = (leased + world.leased, remembered + world.remembered);
        metered += world.metered;
    }
    assert!(
        leased > 2_000 && remembered > 2_000 && metered > 2_000,
        "{leased} leased, {remembered} remembered, {metered} metered"
    );
}

/// The first call runs ahead of the request for a lease and is read after it, so it counts twice and
/// seems to leave no room for the block. That goes back: at once if the call is read before the
/// block arrives, and otherwise when it is. Redis has meanwhile refused the last call for its sake.
#[test]
fn a_block_that_goes_back_early_does_not_get_a_call_refused() {
    let mut redis = TimedRedis::start();
    for is_read_before in [true, false] {
        let mut rng = Rng::with_seed(0);
        let mut process = Process::strict(&mut rng);
        let mut network = Network::new(&mut redis, START, Micros::ZERO, rng);
        network.loses_one_in = u16::MAX;
        let limiter = Limiter::new("test", Quota::per_minute(1_000)).lease(true);
        let limiter = limiter.with_runtime(&process.runtime);
        let call = |cost| limiter.claim(is_read_before).cost(cost).acquire().boxed();

        let mut first = maybe_done(call(600));
        assert!((&mut first).now_or_never().is_none());
        network.carry(&mut process);
        let mut others = join(call(1), call(399));
        assert!((&mut others).now_or_never().is_none());
        if is_read_before {
            assert!((&mut first).now_or_never().is_some());
        }
        network.carry(&mut process);
        assert!((&mut first).now_or_never().is_some());

        let asked_again = (&mut others).now_or_never().is_none();
        assert!(asked_again, "read before the block: {is_read_before}");
        network.carry(&mut process);
        let (small, last) = others.now_or_never().unwrap();
        assert!(small.is_ok());
        assert_eq!(last.unwrap().remaining(), 0);
    }
}
