//! On random timelines, the script, the in-process store and the model give the same answers.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::model::{Expected, Model};
use super::random::{pick, random_quota};
use super::redis::TimedRedis;
use super::{START, charge, seeds};
use crate::model::operation::{Action, Answer, Answers, Charge, MAX_USED, Operation, Receipt};
use crate::model::quota::{Algorithm, MAX_SPAN};
use crate::model::time::Micros;
use crate::store::memory::Table;

const LOCKOUTS: [&[Duration]; 2] = [
    &[
        Duration::from_millis(3),
        Duration::from_millis(400),
        Duration::from_secs(100),
    ],
    &[Duration::from_secs(2 * 86_400)],
];

/// A budget, and the quotas that the fleet's processes apply to it.
struct Limit {
    quotas: [Charge; 2],
    model: Model,
}

/// A grant that can still be refunded, with each store's own receipt.
struct Held {
    limit: usize,
    id: usize,
    charge: Charge,
    receipts: [Receipt; 2],
}

#[derive(Clone)]
struct Step {
    limits: Vec<usize>,
    /// For Redis, and for the in-process store.
    operations: [Operation; 2],
    refunds: Option<usize>,
}

struct Timeline {
    rng: Rng,
    now: Micros,
    limits: Vec<Limit>,
    memory: Table,
    held: Vec<Held>,
    calls: usize,
    /// The end of the latest wait, since the instants around it are the ones that matter.
    boundary: Micros,
}

impl Timeline {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let limits = (0..rng.u64(1..=3)).map(|index| {
            let algorithm = Algorithm::ALL[(seed + index) as usize % 5];
            let per = Duration::from_millis(pick(
                &mut rng,
                &[1, 7, 250, 1_000, 180_000, MAX_SPAN.millis()],
            ));
            let shadow = index > 0 && rng.u8(..4) == 0;
            let lockout = if rng.u8(..4) == 0 {
                pick(&mut rng, &LOCKOUTS)
            } else {
                &[]
            };
            let quota = |_| Charge {
                lockout,
                ..charge(
                    format!("{seed}.{index}"),
                    random_quota(&mut rng, algorithm, per),
                    1,
                    shadow,
                )
            };
            Limit {
                quotas: std::array::from_fn(quota),
                model: Model::default(),
            }
        });
        Self {
            limits: limits.collect(),
            now: START + Micros(rng.u64(..1_000_000)),
            memory: Table::new(100),
            held: Vec::new(),
            calls: 0,
            boundary: START,
            rng,
        }
    }

    fn move_clock(&mut self) {
        let rng = &mut self.rng;
        let per = self.limits[rng.usize(..self.limits.len())].quotas[0]
            .rule
            .per
            .0;
        self.now = match rng.u8(..16) {
            0 | 1 => self.now,
            2 => self.now - Micros(rng.u64(..=per / 2)),
            3 => self.now + Micros(rng.u64(..=per + per / 4)),
            4 | 5 if self.boundary < START + Micros(100 * MAX_SPAN.0) => {
                self.boundary - Micros(rng.u64(..2))
            }
            _ => self.now + Micros(rng.u64(..=per / 20)),
        };
    }

    fn random_charge(&mut self, limit: usize) -> Charge {
        let rng = &mut self.rng;
        let charge = self.limits[limit].quotas[usize::from(rng.u8(..8) == 0)];
        let capacity = charge.rule.capacity;
        let some = rng.u64(..=capacity);
        charge.costing(pick(
            rng,
            &[
                0,
                1,
                1,
                1,
                1,
                capacity.min(2),
                capacity / 9 + 1,
                capacity / 9 + 1,
                some,
                capacity,
            ],
        ))
    }

    fn random_step(&mut self) -> Step {
        let limit = self.rng.usize(..self.limits.len());
        let mut charge = self.random_charge(limit);
        let per = charge.rule.per;
        let action = match self.rng.u8(..64) {
            0..8 if !self.held.is_empty() => return self.random_refund(),
            8 => Action::Reset,
            9 => Action::Pause(Micros(self.rng.u64(..=per.0))),
            10 | 11 => Action::Resume,
            12 | 13 => {
                let cost = pick(
                    &mut self.rng,
                    &[
                        1,
                        1,
                        3,
                        charge.rule.capacity,
                        charge.rule.capacity,
                        MAX_USED,
                    ],
                );
                charge = Charge {
                    rule: charge.rule.coarsened(),
                    cost,
                    ..charge
                };
                match self.rng.u8(..4) {
                    0 => Action::CapRemaining(self.rng.u64(..=charge.rule.capacity)),
                    _ => Action::Owe,
                }
            }
            14..20 if charge.rule.algorithm != Algorithm::TokenBucket => {
                let (most, life) = pick(&mut self.rng, &[(1, per / 10), (1, per), (32, per)]);
                charge.cost = self.rng.u64(..=charge.rule.capacity / most);
                Action::Lease { life }
            }
            20..23 => Action::Check,
            23 => Action::Peek,
            _ => Action::Take,
        };
        let (mut limits, mut operation) = (vec![limit], Operation::single(action, charge));
        if matches!(action, Action::Take | Action::Check) {
            for other in (0..self.limits.len()).filter(|&other| other != limit) {
                if self.rng.u8(..3) == 0 {
                    limits.push(other);
                    operation.charges.push(self.random_charge(other));
                }
            }
        }
        Step {
            limits,
            operations: [operation.clone(), operation],
            refunds: None,
        }
    }

    fn random_refund(&mut self) -> Step {
        // Mostly a recent grant, whose window is still open.
        let recent = self
            .held
            .len()
            .saturating_sub(pick(&mut self.rng, &[1, 4, 1_000]));
        let held = self.held.remove(self.rng.usize(recent..self.held.len()));
        let amount = if self.rng.bool() {
            held.charge.cost
        } else {
            self.rng.u64(1..=held.charge.cost)
        };
        let refund = |receipt| Operation::single(Action::Refund { amount, receipt }, held.charge);
        Step {
            limits: vec![held.limit],
            operations: held.receipts.map(refund),
            refunds: Some(held.id),
        }
    }

    fn random_batch(&mut self) -> Vec<Step> {
        let mut batch: Vec<Step> = Vec::new();
        for _ in 0..pick(&mut self.rng, &[1, 1, 2, 5, 12]) {
            let earlier = batch
                .get(self.rng.usize(..=batch.len()))
                .filter(|step| step.refunds.is_none());
            let step = earlier.cloned().unwrap_or_else(|| self.random_step());
            batch.push(step);
        }
        batch
    }

    fn in_process(
        &self,
        Operation {
            action, charges, ..
        }: &Operation,
    ) -> Answers {
        match &charges[..] {
            [charge] => {
                let admitted =
                    (*action == Action::Take).then(|| self.memory.admit(charge, self.now));
                let run = || self.memory.run(*action, charge, self.now).unwrap();
                [admitted.flatten().unwrap_or_else(run)]
                    .into_iter()
                    .collect()
            }
            _ => self
                .memory
                .run_all(*action, &Vec::from_iter(charges), self.now)
                .unwrap()
                .into_iter()
                .collect(),
        }
    }

    fn expected(&mut self, step: &Step) -> Vec<Expected> {
        let Operation {
            action, charges, ..
        } = &step.operations[0];
        let (now, id) = (self.now.0, step.refunds.unwrap_or(self.calls));
        let parts = || step.limits.iter().zip(charges);
        let allowed = parts()
            .all(|(&limit, charge)| !charge.enforced || self.limits[limit].model.fits(charge, now));
        parts()
            .map(|(&limit, charge)| {
                self.limits[limit]
                    .model
                    .apply(*action, charge, allowed, id, now)
            })
            .collect()
    }

    fn run_batch(
        &mut self,
        redis: &mut TimedRedis,
        context: &str,
        seen: &mut BTreeMap<&'static str, u32>,
    ) {
        let batch = self.random_batch();
        let operations: Vec<_> = batch
            .iter()
            .map(|step| step.operations[0].clone())
            .collect();
        let replies = redis.run(self.now, &operations);

        let mut expectations = Vec::new();
        for (step, (position, by_script)) in batch.iter().zip(&replies) {
            self.calls += 1;
            let (by_twin, expected) = (self.in_process(&step.operations[1]), self.expected(step));
            let Operation {
                action, charges, ..
            } = &step.operations[0];
            assert_eq!(
                fields(&by_twin),
                expected,
                "in process, {context}: {action:?}"
            );
            expectations.push(expected);

            for (index, (charge, answer)) in charges.iter().zip(by_script).enumerate() {
                let cost = match action {
                    Action::Take => answer.granted * charge.cost,
                    Action::Lease { .. } => answer.granted,
                    _ => 0,
                };
                if cost > 0 {
                    let receipts = [answer.receipt, by_twin[index].receipt];
                    self.held.push(Held {
                        limit: step.limits[index],
                        id: self.calls,
                        charge: charge.costing(cost),
                        receipts,
                    });
                }
                self.boundary =
                    self.now + pick(&mut self.rng, &[answer.retry_after, answer.reset_after]);
                let case = match (action, answer.granted, position.merged) {
                    _ if answer.strikes > 0 => "locked out",
                    (Action::Take, 0, 1..) => "merged and refused",
                    (Action::Take, _, 1..) => "merged and admitted",
                    (Action::Take, 0, _) if answer.retry_after.is_zero() => {
                        "refused by another limit"
                    }
                    (Action::Lease { .. }, 1.., _) => "leased",
                    (Action::Owe, _, 1..) => "merged debt",
                    (Action::Refund { .. }, ..) => "refunded",
                    _ => "other",
                };
                *seen.entry(case).or_default() += 1;
            }
        }

        for (index, (position, by_script)) in replies.iter().enumerate() {
            // Merged calls learn when the budget is free of them all.
            let last = replies
                .iter()
                .rposition(|(other, _)| other.record == position.record)
                .unwrap();
            let expected: Vec<_> = (expectations[index].iter().zip(&expectations[last]))
                .map(|(own, last)| match operations[index].action {
                    Action::Take => Expected {
                        reset_after: last.reset_after,
                        ..*own
                    },
                    _ => Expected { ..*last },
                })
                .collect();
            assert_eq!(
                fields(by_script),
                expected,
                "in Redis, {context}: {:?}",
                operations[index].action
            );
        }
        for Limit {
            quotas: [charge, _],
            model,
        } in &self.limits
        {
            let expected = model
                .expiry(&charge.rule)
                .map(|moment| Micros(moment.next_multiple_of(1_000)));
            assert_eq!(redis.expiry(charge), expected, "expiry, {context}");
        }
    }
}

fn fields(answers: &[Answer]) -> Vec<Expected> {
    let fields = |answer: &Answer| Expected {
        granted: answer.granted,
        remaining: answer.remaining,
        used: answer.used,
        is_paused: answer.is_paused,
        strikes: answer.strikes,
        reset_after: answer.reset_after.0,
        retry_after: answer.retry_after.0,
        stamp: answer.receipt.stamp.0,
    };
    answers.iter().map(fields).collect()
}

#[test]
fn the_script_the_twin_and_the_model_agree_on_every_field() {
    let mut redis = TimedRedis::start();
    let mut seen = BTreeMap::new();
    for seed in seeds(150) {
        let mut timeline = Timeline::new(seed);
        for batch in 0..50 {
            timeline.move_clock();
            timeline.run_batch(
                &mut redis,
                &format!("seed {seed}, batch {batch}"),
                &mut seen,
            );
        }
    }
    assert!(
        seen.len() == 8 && seen.values().all(|&count| count > 100),
        "too little variety: {seen:?}"
    );
}
