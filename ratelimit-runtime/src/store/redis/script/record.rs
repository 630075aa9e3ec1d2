//! One budget's part in a script call, and its bytes.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::model::line::Queued;
use crate::model::operation::{Action, Charge, MAX_USED, Memory, Receipt};
use crate::model::quota::{Algorithm, Rule};
use crate::model::report::Finding;
use crate::model::time::Micros;

/// It is packed as -1.
const NOT_STATED: u64 = u64::MAX;

/// In the place of a number of marks.
const UNCHANGED: u8 = u8::MAX;

pub(super) const RECORD_LEN: usize = 47;
/// The actions from this number on are those of `amend.lua`.
const FIRST_AMENDMENT: u8 = 6;

pub(super) struct Record {
    pub action: Action,
    pub more: bool,
    pub key: u16,
    pub shadow: bool,
    pub rule: Rule,
    pub cost: u64,
    pub holder: u64,
    pub waiting: Option<Waiting>,
    /// The steps, and the index of the strikes' key.
    pub lockout: Option<(&'static [Duration], u16)>,
    pub history: Option<u16>,
    /// How many operations have merged into this one.
    pub calls: u64,
}

/// How a call that may wait stands to the others.
pub(super) struct Waiting {
    pub queue_key: u16,
    pub priority: i32,
    pub budget: u64,
    pub queued: Option<Arc<Queued>>,
}

pub(super) fn takes_turns(action: Action, charge: &Charge) -> bool {
    let is_call = matches!(action, Action::Take | Action::Check | Action::Lease { .. });
    charge.waits && is_call && charge.enforced && charge.cost > 0
}

impl Waiting {
    fn pack(&self, packed: &mut Vec<u8>) {
        let signed = |priority: i32| i64::from(priority) as u64;
        let queued = self.queued.as_deref();
        let line = queued.and_then(|one| one.lines.iter().find(|line| line.budget == self.budget));
        let ticket = line.map_or(0, |one| one.ticket);
        let age = queued.map_or(0, |one| one.age.0);
        packed.extend(self.queue_key.to_le_bytes());
        put(packed, [ticket, signed(self.priority), age]);
        let marks = line.and_then(|line| line.marks.as_ref());
        packed.push(marks.map_or(UNCHANGED, |marks| marks.len() as u8));
        for mark in marks.into_iter().flatten() {
            put(packed, [signed(mark.priority), mark.arrived.0, mark.cost]);
        }
    }
}

impl Record {
    pub fn is_one_plain_call(&self) -> bool {
        let is_plain = !self.more && !self.shadow && self.lockout.is_none();
        is_plain
            && self.waiting.is_none()
            && self.action == Action::Take
            && self.calls == 1
            && self.cost > 0
    }

    pub fn can_absorb(&self, action: Action, charge: &Charge) -> bool {
        let is_mergeable = match (self.action, action) {
            // Calls before a strike and after it get different answers.
            (Action::Take, Action::Take) => {
                self.cost == charge.cost && self.lockout.is_none() && charge.lockout.is_empty()
            }
            (Action::Report { .. }, Action::Report { .. }) | (Action::Owe, Action::Owe) => true,
            // What a bucket gives back depends on the cost of each grant.
            (Action::Refund { receipt: first, .. }, Action::Refund { receipt, .. }) => {
                first == receipt
                    && self.rule.algorithm != Algorithm::TokenBucket
                    && !self.rule.is_slots()
            }
            _ => false,
        };
        let has_same_turn = match &self.waiting {
            Some(own) => charge.waits && own.queued.is_none() && own.priority == charge.priority,
            None => !takes_turns(action, charge),
        };
        is_mergeable
            && has_same_turn
            && (self.rule, self.shadow, self.holder)
                == (charge.rule, !charge.enforced, charge.holder)
    }

    pub fn absorb(&mut self, action: Action, charge: &Charge, calls: u64) {
        self.calls += calls;
        if action != Action::Take {
            self.cost = self.cost.saturating_add(charge.cost).min(MAX_USED);
        }
        match (&mut self.action, action) {
            (
                Action::Report { released, taken },
                Action::Report {
                    released: later,
                    taken: stated,
                },
            ) => (*released, *taken) = (later.max(*released), stated.or(*taken)),
            (Action::Refund { amount: total, .. }, Action::Refund { amount, .. }) => {
                *total = total.saturating_add(amount).min(MAX_USED);
            }
            _ => {}
        }
    }

    pub fn pack(&self, period: &Range<Micros>, alike: u8, packed: &mut Vec<u8>) {
        let (action, argument, numbers) = self.encode_action();
        let cost = match self.action {
            Action::Report { released, .. } => released,
            _ => self.cost,
        };
        let rule = &self.rule;
        let mut per = rule.per;
        let (algorithm, pace) = match rule.algorithm {
            _ if rule.is_calendar() => {
                let start = period.start.max(Micros(1));
                per = period.end - start;
                (2, start.0)
            }
            _ if rule.is_slots() => (5, self.holder),
            _ if rule.is_reported() => (6, 0),
            Algorithm::Counter => (1, 0),
            Algorithm::FixedWindow => (2, 0),
            Algorithm::SlidingLog | Algorithm::SlidingWindow => (3, rule.slice.0),
            Algorithm::TokenBucket => (4, rule.limit),
        };
        let [low, high] = self.key.to_le_bytes();
        packed.extend([
            action,
            self.more.into(),
            low,
            high,
            algorithm,
            u8::from(self.shadow)
                + 2 * u8::from(self.lockout.is_some())
                + 4 * u8::from(self.history.is_some())
                + 8 * u8::from(self.waiting.is_some()),
            alike,
        ]);
        put(packed, [per.0, pace, rule.capacity, cost, argument]);
        if let Some((steps, strikes_key)) = self.lockout {
            packed.extend(strikes_key.to_le_bytes());
            packed.push(steps.len() as u8);
            (steps.iter()).for_each(|&step| put(packed, [Micros::from(step).0]));
        }
        packed.extend(self.history.into_iter().flat_map(u16::to_le_bytes));
        self.waiting.iter().for_each(|waiting| waiting.pack(packed));
        if action >= FIRST_AMENDMENT {
            packed.push(numbers.len() as u8);
            numbers.into_iter().for_each(|number| put(packed, [number]));
        }
    }

    /// Its number in `operation.lua`, its argument, and the numbers that follow its record.
    fn encode_action(&self) -> (u8, u64, SmallVec<[u64; 5]>) {
        let of = |code, argument, numbers: &[u64]| (code, argument, numbers.into());
        match self.action {
            Action::Take => of(1, self.calls, &[]),
            Action::Check => of(2, 1, &[]),
            Action::Peek => of(3, 1, &[]),
            Action::Lease { life } => of(4, life.0, &[]),
            Action::Report { taken, .. } => of(5, taken.unwrap_or(NOT_STATED), &[]),
            Action::Refund { amount, receipt } => {
                of(6, amount, &[receipt.generation, receipt.stamp.0])
            }
            Action::Owe => of(7, 0, &[]),
            Action::CapRemaining(left) => of(8, left.min(MAX_USED), &[]),
            Action::Raise { ends } => of(9, ends.0, &[]),
            Action::Pause(span) => of(10, span.0, &[]),
            Action::Resume => of(11, 0, &[]),
            Action::Reset => of(12, 0, &[]),
            Action::LateReset(asked_at) => of(13, asked_at.0, &[]),
            Action::LateCharge(late) => {
                let [serial, confirmed] = [late.serial, late.confirmed_serial].map(u64::from);
                let numbers = [late.id, serial, confirmed, late.spent_at.0, late.ends.0];
                of(14, late.confirmed, &numbers)
            }
            Action::Follow(heard) => {
                let Receipt { generation, stamp } = heard.receipt;
                let grant = [
                    generation,
                    stamp.0,
                    heard.granted_at.0,
                    heard.is_refused.into(),
                ];
                match heard.finding {
                    Finding::NoResponse => of(19, 0, &grant),
                    Finding::NoCount => of(19, 1, &grant),
                    Finding::Count(count) => {
                        let refill = count.refill.map_or(NOT_STATED, |span| span.0);
                        let count = [count.remaining, count.limit, count.reset_after.0, refill];
                        of(19, 2, &[grant, count].concat())
                    }
                }
            }
            Action::Restore(memory) => match memory {
                Memory::Usage {
                    generation,
                    heard_at,
                    ends,
                    written_at,
                    least,
                    least_until,
                    is_rolled_back,
                } => {
                    let usage = [generation, heard_at.0, ends.0];
                    let proof = [least, least_until.0, is_rolled_back.into()];
                    of(15, written_at.0, [usage, proof].as_flattened())
                }
                Memory::Pause {
                    ends,
                    heard_at,
                    strikes,
                } => of(16, ends.0, &[heard_at.0, strikes.into()]),
                Memory::Reset {
                    at,
                    generation,
                    lockout_ends,
                } => of(17, at.0, &[generation, lockout_ends.0]),
                Memory::Resume { at, pause_ends } => of(18, at.0, &[pause_ends.0]),
            },
        }
    }
}

pub(super) fn put<const N: usize>(packed: &mut Vec<u8>, numbers: [u64; N]) {
    for number in numbers {
        packed.extend((number as i64 as f64).to_le_bytes());
    }
}
