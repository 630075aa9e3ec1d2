//! Slots: on random timelines the script, its twin and a model agree.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::redis::TimedRedis;
use super::{START, charge, seeds};
use crate::model::operation::{Action, Charge, Operation, Receipt};
use crate::model::quota::Quota;
use crate::model::time::Micros;
use crate::store::memory::Table;

const HOLDERS: u64 = 1 << 26;

/// Each slot that a holder has taken, and whether it has been released.
#[derive(Default)]
struct Holder {
    slots: Vec<bool>,
    expires: Micros,
    is_closed: bool,
}

#[derive(Default)]
struct Model(BTreeMap<u64, Holder>);

impl Model {
    fn held(&mut self, now: Micros) -> u64 {
        self.0.retain(|_, holder| now < holder.expires);
        let slots = self.0.values().flat_map(|holder| &holder.slots);
        slots.filter(|&&is_released| !is_released).count() as u64
    }

    /// Returns whether it granted a call, and the slots held afterwards.
    fn apply(&mut self, action: Action, charge: &Charge, allowed: bool, now: Micros) -> (u64, u64) {
        let (held, was_known) = (self.held(now), self.0.contains_key(&charge.holder));
        let holder = self.0.entry(charge.holder).or_default();
        let fits = allowed && !holder.is_closed && held + charge.cost <= charge.rule.capacity;
        let (length, renewed) = (holder.slots.len(), now + charge.rule.per);
        match action {
            Action::Take if fits => {
                holder.slots.resize(length + charge.cost as usize, false);
                holder.expires = renewed;
            }
            Action::Report { released, taken } if was_known || taken.is_some() => {
                holder
                    .slots
                    .resize(taken.map_or(length, |taken| taken as usize), false);
                holder
                    .slots
                    .iter_mut()
                    .take(released as usize)
                    .for_each(|slot| *slot = true);
                (holder.expires, holder.is_closed) = (renewed, holder.is_closed || taken.is_some());
            }
            Action::Refund { amount, .. } if was_known => {
                let undone = if holder.is_closed { 0 } else { amount as usize };
                holder.slots.truncate(length.saturating_sub(undone));
                holder.expires = renewed;
            }
            _ => {}
        }
        if holder.slots.is_empty() || (holder.is_closed && !holder.slots.contains(&false)) {
            self.0.remove(&charge.holder);
        }
        let is_granted = fits && matches!(action, Action::Take | Action::Peek);
        (is_granted.into(), self.held(now))
    }
}

#[test]
fn the_script_the_twin_and_the_model_agree_on_slots() {
    let (mut redis, mut outcomes) = (TimedRedis::start(), [0; 2]);
    for seed in seeds(30) {
        let (mut rng, mut now) = (Rng::with_seed(seed), START);
        let (twin, mut model) = (Table::new(100), Model::default());
        let slots = charge(seed, Quota::slots(rng.u64(3..12)), 1, false);
        let closed = charge(seed, Quota::per_day(1), 1, false);
        redis.one(now, Action::Take, &closed);
        twin.run(Action::Take, &closed, now).unwrap();
        for step in 0..150 {
            now = now + Micros(rng.u64(..[1_000, 3_000_000][step % 2]));
            let charge = Charge {
                holder: rng.u64(1..3) * HOLDERS + rng.u64(1..4),
                ..slots.costing(rng.u64(1..=3))
            };
            let (released, amount) = (rng.u64(..6), rng.u64(1..3));
            let action = match rng.u8(..10) {
                0 | 1 => Action::Report {
                    released,
                    taken: None,
                },
                2 | 3 => Action::Report {
                    released,
                    taken: Some(released + rng.u64(..3)),
                },
                4 => Action::Refund {
                    amount,
                    receipt: Receipt::default(),
                },
                5 => Action::Peek,
                _ => Action::Take,
            };
            // Alone, merged with its like, or stacked with a limit that admits or refuses.
            let mut operation = Operation::single(action, charge);
            let other_cost = (action == Action::Take && rng.bool()).then(|| rng.u64(..2));
            operation
                .charges
                .extend(other_cost.map(|cost| closed.costing(cost)));
            let batch = vec![
                operation;
                if action == Action::Take {
                    rng.usize(1..4)
                } else {
                    1
                }
            ];

            for (operation, (_, by_script)) in batch.iter().zip(redis.run(now, &batch)) {
                let by_twin = twin
                    .run_all(action, &Vec::from_iter(&operation.charges), now)
                    .unwrap();
                let expected = model.apply(action, &charge, other_cost != Some(1), now);
                let context = format!("seed {seed}, step {step}: {action:?}");
                assert_eq!(by_script[0], by_twin[0], "{context}");
                assert_eq!((by_twin[0].granted, by_twin[0].used), expected, "{context}");
                outcomes[expected.0 as usize] += 1;
            }
            let expiry = redis.expiry(&slots).unwrap_or_default();
            assert!(model.0.values().all(|holder| holder.expires <= expiry));
        }
    }
    assert!(outcomes.iter().all(|&count| count > 300), "{outcomes:?}");
}
