//! One call of the Lua script: operations in, answers out. `lua/batch.lua` describes the bytes.

use foldhash::HashMap;
use once_cell::sync::Lazy;
use redis::Cmd;
use smallvec::SmallVec;

use crate::model::key::Budget;
use crate::model::operation::{Action, Answer, Answers, Operation, Receipt};
use crate::model::quota::{Algorithm, Rule};
use crate::model::time::Micros;

static SCRIPT: Lazy<redis::Script> = Lazy::new(|| redis::Script::new(ratelimit_lua::SCRIPT));

const RECORD_LEN: usize = 46;
const ANSWER_LEN: usize = 48;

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
    budgets: Vec<Budget>,
    keys: HashMap<Budget, KeyUse>,
    records: Vec<Record>,
}

#[derive(Clone, Copy)]
struct KeyUse {
    index: u16,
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
    /// How many identical calls have merged into this one.
    calls: u64,
}

/// Where in the reply an operation finds its answers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seat {
    pub record: usize,
    /// Its place among the calls that merged.
    pub position: u64,
}

impl Request {
    /// The work that Redis will do: one record for each budget of each distinct operation.
    pub fn records(&self) -> usize {
        self.records.len()
    }

    pub fn add(&mut self, operation: &Operation) -> Seat {
        self.merge(operation)
            .unwrap_or_else(|| self.append(operation))
    }

    /// Joins an identical `Take`, unless something has touched one of its keys since: the outcome
    /// must be that of running the operations in order.
    fn merge(&mut self, operation: &Operation) -> Option<Seat> {
        let charges = &operation.charges;
        let first = self.keys.get(&charges.first()?.budget)?.latest;
        let records = self.records.get_mut(first..first + charges.len())?;
        let identical = operation.action == Action::Take
            && !records.last()?.more
            && records.iter().zip(charges).all(|(record, charge)| {
                let key = self.keys.get(&charge.budget);
                (record.action, record.rule, record.cost)
                    == (Action::Take, charge.rule, charge.cost)
                    && key.is_some_and(|key| (key.index, key.latest) == (record.key, first))
            });
        identical.then(|| {
            let position = records[0].calls;
            records.iter_mut().for_each(|record| record.calls += 1);
            Seat {
                record: first,
                position,
            }
        })
    }

    fn append(&mut self, operation: &Operation) -> Seat {
        let first = self.records.len();
        for (index, charge) in operation.charges.iter().enumerate() {
            let key = self.keys.entry(charge.budget).or_insert_with(|| {
                self.budgets.push(charge.budget);
                KeyUse {
                    index: self.budgets.len() as u16,
                    latest: first,
                }
            });
            key.latest = first;
            self.records.push(Record {
                action: operation.action,
                more: index + 1 < operation.charges.len(),
                key: key.index,
                shadow: !charge.enforced,
                rule: charge.rule,
                cost: charge.cost,
                calls: 1,
            });
        }
        Seat {
            record: first,
            position: 0,
        }
    }

    /// The script draws new generations from `seed`, which should be random and below 2^50.
    pub fn command(&self, source: Source<'_>, prefix: &str, seed: u64) -> Cmd {
        let mut packed = Vec::with_capacity(8 + self.records.len() * RECORD_LEN);
        put(&mut packed, [seed]);
        self.records
            .iter()
            .for_each(|record| record.pack(&mut packed));

        let keys = self.budgets.len();
        let mut command = Cmd::with_capacity(keys + 4, 64 + packed.len() + keys * 96);
        match source {
            Source::Cached => command.arg("EVALSHA").arg(SCRIPT.get_hash()),
            Source::Text(text) => command.arg("EVAL").arg(text),
        };
        command.arg(keys);
        let mut key = String::with_capacity(128);
        for budget in &self.budgets {
            key.clear();
            budget.write_redis_key(prefix, &mut key);
            command.arg(&key);
        }
        command.arg(packed);
        command
    }
}

pub(crate) fn random_seed() -> u64 {
    fastrand::u64(..1 << 50)
}

impl Record {
    fn pack(&self, packed: &mut Vec<u8>) {
        let (action, argument) = match self.action {
            Action::Take => (1, self.calls),
            Action::Check => (2, 1),
            Action::Lease { life } => (3, life.0),
            Action::Refund { amount, .. } => (4, amount),
            Action::Owe => (5, 0),
            Action::Reset => (6, 0),
            Action::Pause(span) => (7, span.0),
            Action::Resume => (8, 0),
        };
        let rule = &self.rule;
        let (algorithm, pace) = match rule.algorithm {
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
            self.shadow.into(),
        ]);
        put(
            packed,
            [rule.per.0, pace, rule.capacity, self.cost, argument],
        );
        if let Action::Refund { receipt, .. } = self.action {
            put(packed, [receipt.generation, receipt.stamp.0]);
        }
    }
}

fn put<const N: usize>(packed: &mut Vec<u8>, numbers: [u64; N]) {
    for number in numbers {
        packed.extend((number as f64).to_le_bytes());
    }
}

/// What the script returned.
pub(crate) struct Reply(Vec<u8>);

impl Reply {
    /// `None` unless the bytes answer exactly that many records.
    pub fn new(bytes: Vec<u8>, records: usize) -> Option<Self> {
        (bytes.len() == records * ANSWER_LEN).then_some(Self(bytes))
    }

    /// The answers that the operation would have had alone, except that merged calls share the
    /// `reset_after` of the last one admitted.
    pub fn answers(&self, seat: Seat, operation: &Operation) -> Answers {
        let packed = self.0.chunks_exact(ANSWER_LEN).skip(seat.record);
        let answers = packed.zip(&operation.charges).map(|(bytes, charge)| {
            let mut answer = unpack(bytes);
            if operation.action == Action::Take {
                match answer.granted.checked_sub(seat.position + 1) {
                    None => (answer.granted, answer.receipt.stamp) = (0, Micros::ZERO),
                    Some(0) => answer.granted = 1,
                    Some(later_calls) => {
                        let taken_later = later_calls.saturating_mul(charge.cost);
                        answer.remaining = answer.remaining.saturating_add(taken_later);
                        (answer.granted, answer.retry_after) = (1, Micros::ZERO);
                    }
                }
            }
            answer
        });
        SmallVec::from_iter(answers)
    }
}

fn unpack(bytes: &[u8]) -> Answer {
    let mut numbers = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&number| f64::from_le_bytes(number) as u64);
    let mut next = || numbers.next().unwrap_or_default();
    Answer {
        granted: next(),
        remaining: next(),
        reset_after: Micros(next()),
        retry_after: Micros(next()),
        receipt: Receipt {
            generation: next(),
            stamp: Micros(next()),
            ..Receipt::default()
        },
    }
}
