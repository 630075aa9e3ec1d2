//! The operations of one call of the Lua script. `lua/formats.lua` describes the bytes.

mod record;
mod reply;

use hashbrown::HashTable;
use once_cell::sync::Lazy;
use redis::Cmd;

use self::record::{RECORD_LEN, Record, Waiting, put, takes_turns};
pub(crate) use self::reply::Reply;
use super::command::Script;
use crate::model::key::Budget;
use crate::model::operation::{Action, Charge, Memory, Operation};
use crate::model::quota::{Algorithm, Rule};
use crate::model::time::Micros;

static SCRIPT: Lazy<Script> = Lazy::new(|| Script::new(ratelimit_lua::SCRIPT));

/// The name of budgets that exist only to be written and deleted, and so have no history.
pub(crate) const PING: &str = "ratelimit-ping";

/// Operations on their way to one script call.
#[derive(Default)]
pub(crate) struct Request {
    /// In the order of `KEYS`: each budget, and what follows its name.
    budgets: Vec<(Budget, &'static str)>,
    keys: HashTable<KeyUse>,
    records: Vec<Record>,
}

struct KeyUse {
    /// The budget's.
    id: u64,
    /// In `KEYS`, which starts at 1.
    index: u16,
    /// The first record of the latest operation on this key.
    latest: usize,
}

/// Where in the reply an operation finds its answers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub record: usize,
    /// How many calls merged into that record before it, and how many it stands for.
    pub merged: u64,
    pub calls: u64,
}

impl KeyUse {
    fn is_of(&self, budget: &Budget, suffix: &str, names: &[(Budget, &str)]) -> bool {
        let name = &names[usize::from(self.index) - 1];
        name.0 == *budget && name.1 == suffix
    }
}

impl Request {
    /// The work that Redis will do: one record for each budget of each distinct operation.
    pub fn records(&self) -> usize {
        self.records.len()
    }

    /// Only a `Take` can stand for more `calls` than one.
    pub fn add(&mut self, operation: &Operation, calls: u64) -> Position {
        let (record, merged) =
            (self.merge(operation, calls)).unwrap_or_else(|| (self.append(operation, calls), 0));
        Position {
            record,
            merged,
            calls,
        }
    }

    /// Joins the latest operation on its keys if the two can run as one. The outcome must be that
    /// of running the operations in order.
    fn merge(&mut self, operation: &Operation, calls: u64) -> Option<(usize, u64)> {
        let (charges, budgets) = (&operation.charges, &self.budgets);
        let find = |budget: &Budget| {
            self.keys
                .find(budget.id, |key| key.is_of(budget, "", budgets))
        };
        let first = find(&charges.first()?.budget)?.latest;
        let records = self.records.get_mut(first..first + charges.len())?;
        let is_alike = operation.queued.is_none()
            && !records.last()?.more
            && records.iter().zip(charges).all(|(record, charge)| {
                let key = find(&charge.budget);
                record.can_absorb(operation.action, charge)
                    && key.is_some_and(|key| (key.index, key.latest) == (record.key, first))
            });
        is_alike.then(|| {
            let merged = records[0].calls;
            for (record, charge) in records.iter_mut().zip(charges) {
                record.absorb(operation.action, charge, calls);
            }
            (first, merged)
        })
    }

    fn append(&mut self, operation: &Operation, calls: u64) -> usize {
        let (first, action) = (self.records.len(), operation.action);
        for (index, charge) in operation.charges.iter().enumerate() {
            let budget = &charge.budget;
            let key = self.key(budget, "");
            key.latest = first;
            let (has_strikes, has_history) = other_keys(action, charge);
            let has_queue = match action {
                Action::Peek => operation.queued.is_some(),
                action => takes_turns(action, charge),
            };
            let record = Record {
                action,
                more: index + 1 < operation.charges.len(),
                key: key.index,
                shadow: !charge.enforced,
                rule: charge.rule,
                cost: charge.cost,
                holder: charge.holder,
                lockout: has_strikes.then(|| (charge.lockout, self.key(budget, ":strikes").index)),
                history: has_history.then(|| self.key(budget, ":history").index),
                waiting: has_queue.then(|| Waiting {
                    queue_key: self.key(budget, ":queue").index,
                    priority: charge.priority,
                    budget: budget.id,
                    queued: operation.queued.clone(),
                }),
                calls,
            };
            self.records.push(record);
        }
        first
    }

    /// Adds the key, if it is new.
    fn key(&mut self, budget: &Budget, suffix: &'static str) -> &mut KeyUse {
        let is_it = |key: &KeyUse| key.is_of(budget, suffix, &self.budgets);
        let entry = self.keys.entry(budget.id, is_it, |key| key.id);
        let entry = entry.or_insert_with(|| {
            self.budgets.push((*budget, suffix));
            KeyUse {
                id: budget.id,
                index: self.budgets.len() as u16,
                latest: 0,
            }
        });
        entry.into_mut()
    }

    /// The script draws new generations from `seed`, which should be random and below 2^50.
    /// `redis_time` is a guess, for calendar periods. The script puts off what it guesses wrongly.
    pub fn command(&self, with_text: bool, prefix: &str, seed: u64, redis_time: Micros) -> Cmd {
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
        command.arg(&SCRIPT.invocation(with_text)).arg(keys);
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
        let (head, rest) = (&self.records[first], &self.records[first + 1..]);
        let rule = &head.rule;
        let starts_operation = first == 0 || !self.records[first - 1].more;
        if rule.algorithm == Algorithm::TokenBucket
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
        Action::Lease { .. }
        | Action::Report { .. }
        | Action::Owe
        | Action::Pause(_)
        | Action::Follow(_) => (false, false),
        _ if charge.rule.is_slots() || charge.budget.name == PING => (false, false),
        Action::Reset | Action::LateReset(_) | Action::Restore(Memory::Reset { .. }) => {
            (true, true)
        }
        Action::Restore(Memory::Pause { strikes, .. }) => (strikes > 0, true),
        _ => (false, true),
    }
}

pub(crate) fn random_seed() -> u64 {
    fastrand::u64(..1 << 50)
}
