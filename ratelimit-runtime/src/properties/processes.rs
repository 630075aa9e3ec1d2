//! Several processes, with leases and remembered denials, over a network that delays and loses.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;

use super::redis::TimedRedis;
use super::{START, charge, seeds};
use crate::model::operation::{Action, Answer, Charge, Operation, Receipt};
use crate::model::quota::{Algorithm, Quota};
use crate::model::time::Micros;
use crate::store::redis::{Denial, Denials, Fingerprint, Leases, Recall};

const PER: Micros = Micros::SECOND;
const TICK: Micros = Micros(500);

struct Message {
    operation: Operation,
    fingerprint: Fingerprint,
    sent: Micros,
    arrives: Micros,
    /// Once Redis has run it: when, and with what answer.
    reply: Option<(Micros, Answer)>,
}

struct Process {
    /// Its clock runs at the true rate, from an origin of its own.
    skew: Micros,
    leases: Leases,
    denials: Denials,
    outbound: VecDeque<Message>,
    inbound: VecDeque<Message>,
}

/// Permits that a caller was given, at the time that the promise goes by.
struct Spend {
    at: Micros,
    permits: u64,
    receipt: Receipt,
}

struct World<'a> {
    rng: Rng,
    redis: &'a mut TimedRedis,
    now: Micros,
    limit: Charge,
    uses_leases: bool,
    max_delay: u64,
    spends: Vec<Spend>,
    leased: u64,
    remembered: u64,
}

impl World<'_> {
    fn delay(&mut self) -> Micros {
        let is_stall = self.rng.u16(..300) == 0;
        Micros(
            self.rng
                .u64(..=if is_stall { PER.0 / 4 } else { self.max_delay }),
        )
    }

    fn send(&mut self, process: &mut Process, operation: Operation) {
        let fingerprint = process
            .denials
            .fingerprint(operation.charges.iter().enumerate());
        let (sent, arrives) = (self.now + process.skew, self.now + self.delay());
        process.outbound.push_back(Message {
            operation,
            fingerprint,
            sent,
            arrives,
            reply: None,
        });
    }

    fn give_back(&mut self, process: &mut Process, refunds: Vec<Operation>) {
        for refund in refunds {
            self.send(process, refund);
            process.denials.forget(&self.limit.budget);
        }
    }

    fn call(&mut self, process: &mut Process) {
        let local_now = self.now + process.skew;
        let charge = self
            .limit
            .costing(if self.rng.u8(..10) == 0 { 3 } else { 1 });
        let fingerprint = process.denials.fingerprint([(0, &charge)].into_iter());
        if let Recall::Denied(denial) = process.denials.recall(fingerprint, local_now) {
            self.remembered += 1;
            // Returned leases free permits early. Nothing else may make a remembered denial wrong.
            if !self.uses_leases && self.rng.u8(..8) == 0 {
                assert_eq!(self.redis.one(self.now, Action::Check, &charge).granted, 0);
                assert!(!denial.answer.retry_after.is_zero());
            }
            return;
        }
        if self.uses_leases {
            let (answer, errands) = process.leases.spend(&charge, local_now);
            if let Some(errands) = errands {
                self.give_back(process, errands.unspent);
                if let Some(request) = errands.request {
                    let action = Action::Lease { life: request.life };
                    self.send(
                        process,
                        Operation::single(action, charge.costing(request.permits)),
                    );
                }
            }
            if let Some(Answer { receipt, .. }) = answer {
                self.leased += charge.cost;
                return self.spends.push(Spend {
                    at: self.now,
                    permits: charge.cost,
                    receipt,
                });
            }
        }
        self.send(process, Operation::single(Action::Take, charge));
    }

    fn carry(&mut self, process: &mut Process) {
        let arrived = process
            .outbound
            .iter()
            .take_while(|message| message.arrives <= self.now)
            .count();
        let batch: Vec<_> = process.outbound.drain(..arrived).collect();
        let operations: Vec<_> = batch
            .iter()
            .map(|message| message.operation.clone())
            .collect();
        if !batch.is_empty() {
            let replies = self.redis.run(self.now, &operations);
            let (arrives, is_lost) = (self.now + self.delay(), self.rng.u8(..40) == 0);
            for (message, (_, answers)) in batch.into_iter().zip(replies).filter(|_| !is_lost) {
                process.inbound.push_back(Message {
                    arrives,
                    reply: Some((self.now, answers[0])),
                    ..message
                });
            }
        }

        while process
            .inbound
            .front()
            .is_some_and(|message| message.arrives <= self.now)
        {
            let Message {
                operation,
                fingerprint,
                sent,
                reply,
                ..
            } = process.inbound.pop_front().unwrap();
            let ((at, answer), charge) = (reply.unwrap(), operation.charges[0]);
            match operation.action {
                Action::Take if answer.granted == 0 => {
                    process.denials.remember(
                        fingerprint,
                        Denial { limit: 0, answer },
                        sent,
                        self.now + process.skew,
                    );
                }
                Action::Take => self.spends.push(Spend {
                    at,
                    permits: charge.cost,
                    receipt: answer.receipt,
                }),
                Action::Lease { .. }
                    if !process.leases.receive(&charge.budget, &answer, sent)
                        && answer.granted > 0 =>
                {
                    self.give_back(
                        process,
                        vec![Operation::refund(
                            charge.costing(answer.granted),
                            answer.receipt,
                        )],
                    );
                }
                _ => {}
            }
        }
    }

    fn assert_never_over_the_limit(&mut self, context: &str) {
        let rule = self.limit.rule;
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
    let (mut leased, mut remembered) = (0, 0);
    for seed in seeds(15) {
        let mut rng = Rng::with_seed(seed);
        let algorithm = Algorithm::ALL[seed as usize % 5];
        let limit = [300, 700, 1_500][rng.usize(..3)];
        let quota = Quota::new(limit, Duration::from_secs(1)).algorithm(algorithm);
        let mut processes: Vec<_> = (0..rng.usize(2..6))
            .map(|_| Process {
                skew: Micros(rng.u64(..1 << 40)),
                leases: Leases::default(),
                denials: Denials::new(),
                outbound: VecDeque::new(),
                inbound: VecDeque::new(),
            })
            .collect();
        let mut world = World {
            redis: &mut redis,
            now: START + Micros(rng.u64(..PER.0)),
            limit: charge(seed, quota, 1, false),
            uses_leases: algorithm != Algorithm::TokenBucket && seed % 15 >= 5,
            max_delay: [2_000, 10_000, 30_000][rng.usize(..3)],
            spends: Vec::new(),
            leased: 0,
            remembered: 0,
            rng,
        };

        // Each process calls in fits and starts, so that leases are left unspent and die.
        let mut busy = vec![true; processes.len()];
        for tick in 0..3 * PER.0 / TICK.0 {
            world.now = world.now + TICK;
            for (process, busy) in processes.iter_mut().zip(&mut busy) {
                *busy ^= world.rng.u8(..if *busy { 200 } else { 60 }) == 0;
                if *busy && world.rng.bool() {
                    world.call(process);
                }
                if tick % 40 == 0 {
                    let unspent = process.leases.sweep(world.now + process.skew);
                    world.give_back(process, unspent);
                }
                world.carry(process);
            }
        }

        let context = format!("seed {seed}, {algorithm:?}");
        world.assert_never_over_the_limit(&context);
        let admitted: u64 = world.spends.iter().map(|spend| spend.permits).sum();
        assert!(
            admitted > limit,
            "only {admitted} admitted in three windows, {context}"
        );
        (leased, remembered) = (leased + world.leased, remembered + world.remembered);
    }
    assert!(
        leased > 2_000 && remembered > 2_000,
        "{leased} leased, {remembered} remembered"
    );
}
