//! The operations of one call of the Lua script. `lua/batch.lua` describes the bytes.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use once_cell::sync::Lazy;
use redis::Cmd;
use smallvec::SmallVec;

use crate::model::key::Budget;
use crate::model::line::Queued;
use crate::model::operation::{Action, Charge, MAX_USED, Memory, Operation, Receipt};
use crate::model::quota::{Algorithm, Rule};
use crate::model::report::Finding;
use crate::model::time::Micros;

static SCRIPT: Lazy<redis::Script> = Lazy::new(|| redis::Script::new(ratelimit_lua::SCRIPT));

/// It is packed as -1.
const NOT_STATED: u64 = u64::MAX;

/// The name of budgets that exist only to be written and deleted, and so have no history.
pub(crate) const PING: &str = "ratelimit-ping";

/// In the place of a number of marks.
const UNCHANGED: u8 = u8::MAX;

const RECORD_LEN: usize = 47;
/// The actions from this number on are those of `amend.lua`.
const FIRST_AMENDMENT: u8 = 6;

/// How the command names the script.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// By its hash, for a server that has it already.
    Cached,
    Text(&'a str),
}

impl Source<'static> {
    pub const FULL: Self = Self::Text(ratelimit_lua::SCRIPT);
}

/// Operations on their way to one script call.
#[derive(Default)]
pub(crate) struct Request {
    /// In the order of `KEYS`: each budget, and what follows its name.
    budgets: Vec<(Budget, &'static str)>,
    keys: HashMap<Budget, KeyUse>,
    records: Vec<Record>,
}

#[derive(Clone, Copy)]
struct KeyUse {
    index: u16,
    /// These are zero until an operation needs them.
    strikes_index: u16,
    history_index: u16,
    queue_index: u16,
    /// The first record of the latest operation on this key.
    latest: usize,
}

struct Record {
    action: Action,
    more: bool,
    key: u16,
    shadow: bool,
    rule: Rule,
    cost: u64,
    holder: u64,
    waiting: Option<Waiting>,
    /// The steps, and the index of the strikes' key.
    lockout: Option<(&'static [Duration], u16)>,
    history: Option<u16>,
    /// How many operations have merged into this one.
    calls: u64,
}

/// How a call that may wait stands to the others.
struct Waiting {
    queue_key: u16,
    priority: i32,
    budget: u64,
    queued: Option<Arc<Queued>>,
}

/// Where in the reply an operation finds its answers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub record: usize,
    /// How many operations merged into that record before it.
    pub merged: u64,
}

impl Request {
    /// The work that Redis will do: one record for each budget of each distinct operation.
    pub fn records(&self) -> usize {
        self.records.len()
    }

    pub fn add(&mut self, operation: &Operation) -> Position {
        if operation.queued.is_some() {
            return self.append(operation);
        }
        (self.repeat(operation))
            .or_else(|| self.merge(operation))
            .unwrap_or_else(|| self.append(operation))
    }

    /// `merge`, for a busy key: the operation has one charge, and the last was the same.
    fn repeat(&mut self, operation: &Operation) -> Option<Position> {
        let ([charge], [earlier @ .., last]) = (&operation.charges[..], &mut self.records[..])
        else {
            return None;
        };
        let is_alike = self.budgets[usize::from(last.key) - 1].0 == charge.budget
            && earlier.last().is_none_or(|record| !record.more)
            && last.can_absorb(operation.action, charge);
        is_alike.then(|| {
            let (record, merged) = (earlier.len(), last.calls);
            last.absorb(operation.action, charge);
            Position { record, merged }
        })
    }

    /// Joins the latest operation on its keys if the two can run as one. The outcome must be that
    /// of running the operations in order.
    fn merge(&mut self, operation: &Operation) -> Option<Position> {
        let charges = &operation.charges;
        let first = self.keys.get(&charges.first()?.budget)?.latest;
        let records = self.records.get_mut(first..first + charges.len())?;
        let is_alike = !records.last()?.more
            && records.iter().zip(charges).all(|(record, charge)| {
                let key = self.keys.get(&charge.budget);
                record.can_absorb(operation.action, charge)
                    && key.is_some_and(|key| (key.index, key.latest) == (record.key, first))
            });
        is_alike.then(|| {
            let merged = records[0].calls;
            for (record, charge) in records.iter_mut().zip(charges) {
                record.absorb(operation.action, charge);
            }
            Position {
                record: first,
                merged,
            }
        })
    }

    fn append(&mut self, operation: &Operation) -> Position {
        let first = self.records.len();
        for (index, charge) in operation.charges.iter().enumerate() {
            let key = self.keys.entry(charge.budget).or_insert_with(|| {
                self.budgets.push((charge.budget, ""));
                KeyUse {
                    index: self.budgets.len() as u16,
                    strikes_index: 0,
                    history_index: 0,
                    queue_index: 0,
                    latest: first,
                }
            });
            key.latest = first;
            let (has_strikes, has_history) = other_keys(operation.action, charge);
            let has_queue = match operation.action {
                Action::Peek => operation.queued.is_some(),
                action => takes_turns(action, charge),
            };
            for (is_needed, index, suffix) in [
                (has_strikes, &mut key.strikes_index, ":strikes"),
                (has_history, &mut key.history_index, ":history"),
                (has_queue, &mut key.queue_index, ":queue"),
            ] {
                if is_needed && *index == 0 {
                    self.budgets.push((charge.budget, suffix));
                    *index = self.budgets.len() as u16;
                }
            }
            self.records.push(Record {
                action: operation.action,
                more: index + 1 < operation.charges.len(),
                key: key.index,
                shadow: !charge.enforced,
                rule: charge.rule,
                cost: charge.cost,
                holder: charge.holder,
                waiting: has_queue.then(|| Waiting {
                    queue_key: key.queue_index,
                    priority: charge.priority,
                    budget: charge.budget.id,
                    queued: operation.queued.clone(),
                }),
                lockout: has_strikes.then_some((charge.lockout, key.strikes_index)),
                history: has_history.then_some(key.history_index),
                calls: 1,
            });
        }
        Position {
            record: first,
            merged: 0,
        }
    }

    /// The script draws new generations from `seed`, which should be random and below 2^50.
    /// `redis_time` is a guess, for calendar periods. The script puts off what it guesses wrongly.
    pub fn command(&self, source: Source<'_>, prefix: &str, seed: u64, redis_time: Micros) -> Cmd {
        let mut packed = Vec::with_capacity(8 + self.records.len() * RECORD_LEN);
        put(&mut packed, [seed]);
        let (mut calendar, mut period) = (&Rule::NONE, Micros::ZERO..Micros::ZERO);
        let mut alike = 0;
        for (index, record) in self.records.iter().enumerate() {
            if record.rule.is_calendar() && !record.rule.has_calendar_of(calendar) {
                (calendar, period) = (&record.rule, record.rule.window_at(redis_time));
            }
            alike = match alike {
                0 => self.length_of_run(index),
                alike => alike - 1,
            };
            record.pack(&period, alike, &mut packed);
        }

        let keys = self.budgets.len();
        let mut command = Cmd::with_capacity(keys + 4, 64 + packed.len() + keys * 96);
        match source {
            Source::Cached => command.arg("EVALSHA").arg(SCRIPT.get_hash()),
            Source::Text(text) => command.arg("EVAL").arg(text),
        };
        command.arg(keys);
        let mut key = String::with_capacity(128);
        for (budget, suffix) in &self.budgets {
            key.clear();
            budget.write_redis_key(prefix, &mut key);
            key.push_str(suffix);
            command.arg(&key);
        }
        command.arg(packed);
        command
    }

    /// How many records after this one the script may take in its stride.
    fn length_of_run(&self, first: usize) -> u8 {
        let (earlier, [head, rest @ ..]) = self.records.split_at(first) else {
            return 0;
        };
        let rule = &head.rule;
        let is_window = matches!(rule.algorithm, Algorithm::Counter | Algorithm::FixedWindow);
        let starts_operation = earlier.last().is_none_or(|record| !record.more);
        if !is_window
            || rule.is_slots()
            || rule.is_reported()
            || !starts_operation
            || !head.is_one_plain_call()
        {
            return 0;
        }
        let is_alike = |&(record, step): &(&Record, u8)| {
            record.is_one_plain_call()
                && (record.rule, record.cost) == (*rule, head.cost)
                && record.key.checked_sub(head.key) == Some(step.into())
        };
        let run = rest.iter().zip(1..=u8::MAX).take_while(is_alike);
        run.last().map_or(0, |(_, step)| step)
    }
}

/// Whether the action needs the keys of the budget's strikes and of its history.
fn other_keys(action: Action, charge: &Charge) -> (bool, bool) {
    match action {
        Action::Take | Action::Check | Action::Peek => (!charge.lockout.is_empty(), false),
        Action::Lease { .. } | Action::Report { .. } | Action::Owe | Action::Pause(_) => {
            (false, false)
        }
        Action::Follow(_) => (false, false),
        _ if charge.rule.is_slots() || charge.budget.name == PING => (false, false),
        Action::Reset | Action::LateReset(_) | Action::Restore(Memory::Reset { .. }) => {
            (true, true)
        }
        Action::Restore(Memory::Pause { strikes, .. }) => (strikes > 0, true),
        _ => (false, true),
    }
}

fn takes_turns(action: Action, charge: &Charge) -> bool {
    let is_call = matches!(action, Action::Take | Action::Check | Action::Lease { .. });
    charge.waits && is_call && charge.enforced && charge.cost > 0
}

impl Waiting {
    fn pack(&self, packed: &mut Vec<u8>) {
        let signed = |priority: i32| i64::from(priority) as u64;
        let queued = self.queued.as_deref();
        let line = queued.and_then(|one| one.lines.iter().find(|line| line.budget == self.budget));
        let (ticket, age) = (
            line.map_or(0, |one| one.ticket),
            queued.map_or(0, |one| one.age.0),
        );
        packed.extend(self.queue_key.to_le_bytes());
        put(packed, [ticket, signed(self.priority), age]);
        let marks = line.and_then(|line| line.marks.as_ref());
        packed.push(marks.map_or(UNCHANGED, |marks| marks.len() as u8));
        for mark in marks.into_iter().flatten() {
            put(packed, [signed(mark.priority), mark.age.0, mark.cost]);
        }
    }
}

pub(crate) fn random_seed() -> u64 {
    fastrand::u64(..1 << 50)
}

impl Record {
    fn is_one_plain_call(&self) -> bool {
        let is_plain = !self.more && !self.shadow && self.lockout.is_none();
        is_plain
            && self.waiting.is_none()
            && self.action == Action::Take
            && self.calls == 1
            && self.cost > 0
    }

    fn can_absorb(&self, action: Action, charge: &Charge) -> bool {
        let is_mergeable = match (self.action, action) {
            // Calls before a strike and after it get different answers.
            (Action::Take, Action::Take) => {
                self.cost == charge.cost && self.lockout.is_none() && charge.lockout.is_empty()
            }
            (Action::Report { .. }, Action::Report { .. }) => true,
            (Action::Owe, Action::Owe) => true,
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

    fn absorb(&mut self, action: Action, charge: &Charge) {
        self.calls += 1;
        if action != Action::Take {
            self.cost = self.cost.saturating_add(charge.cost).min(MAX_USED);
        }
        if let (
            Action::Report { released, taken },
            Action::Report {
                released: later,
                taken: stated,
            },
        ) = (&mut self.action, action)
        {
            (*released, *taken) = (later.max(*released), stated.or(*taken));
        }
        if let (Action::Refund { amount: total, .. }, Action::Refund { amount, .. }) =
            (&mut self.action, action)
        {
            *total = total.saturating_add(amount).min(MAX_USED);
        }
    }

    fn pack(&self, period: &Range<Micros>, alike: u8, packed: &mut Vec<u8>) {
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
                } => of(15, written_at.0, &[generation, heard_at.0, ends.0]),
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

fn put<const N: usize>(packed: &mut Vec<u8>, numbers: [u64; N]) {
    for number in numbers {
        packed.extend((number as i64 as f64).to_le_bytes());
    }
}
