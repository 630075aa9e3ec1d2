//! Copies of the sliding logs that keep refusing costly calls.
//!
//! A remembered denial answers one exact cost, and the wait for any other means reading far into the
//! log. So the process reads the log once in a while, and works out those waits with the script's twin.
//! Without this, a client that varies a large cost on a full log costs Redis three times the CPU.

use std::sync::Arc;

use foldhash::HashMap;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::RedisStore;
use super::command::Script;
use super::denials::RECHECK;
use crate::model::operation::{Answer, Charge, MAX_USED};
use crate::model::quota::Algorithm;
use crate::model::time::Micros;
use crate::store::memory::Ledger;

static READ_LOG: Lazy<Script> = Lazy::new(|| Script::new(ratelimit_lua::READ_LOG));

/// The script finds the wait for a cost up to this among the first few entries.
const SMALL_COST: u64 = 16;
const MAX_COPIES: usize = 256;

/// By [`Budget::id`](crate::model::key::Budget::id).
#[derive(Default)]
pub(super) struct LogCopies(Mutex<HashMap<u64, Watched>>);

/// A log that has refused a costly call.
#[derive(Default)]
struct Watched {
    refused_at: Micros,
    read_at: Micros,
    copy: Option<Arc<LogCopy>>,
}

struct LogCopy {
    ledger: Ledger,
    /// Redis's time, at some moment from `sent` to `received` by ours.
    taken_at: Micros,
    sent: Micros,
    received: Micros,
    epoch: u32,
}

#[inline(always)]
pub(super) fn is_costly(charge: &Charge) -> bool {
    let algorithm = charge.rule.algorithm;
    charge.cost > SMALL_COST
        && charge.enforced
        && charge.lockout.is_empty()
        && matches!(algorithm, Algorithm::SlidingLog | Algorithm::SlidingWindow)
}

impl RedisStore {
    /// The denial of a costly call, if a recent copy of its log shows that it does not fit.
    pub(super) fn denial_from_copy(&self, charge: &Charge, now: Micros) -> Option<Answer> {
        let epoch = self.denials.as_ref()?.epoch(&charge.budget);
        let copy = (self.log_copies.0.lock().get(&charge.budget.id)?.copy).clone()?;
        let latest = copy.taken_at + (now - copy.sent);
        let is_current = copy.epoch == epoch && now < copy.received + RECHECK;
        if !is_current || copy.ledger.room(&charge.rule, latest) >= charge.cost {
            return None;
        }
        self.note_costly_denial(charge, now);
        // Refused by the latest time that Redis can have, and told to wait by the earliest.
        let earliest = copy.taken_at + (now - copy.received);
        Some(copy.ledger.check(charge, earliest))
    }

    /// Reads the log if it keeps refusing, in time for the last copy to be replaced.
    pub(super) fn note_costly_denial(&self, charge: &Charge, now: Micros) {
        let (Some(denials), budget) = (&self.denials, charge.budget) else {
            return;
        };
        let mut logs = self.log_copies.0.lock();
        if logs.len() >= MAX_COPIES && !logs.contains_key(&budget.id) {
            logs.retain(|_, log| now < log.refused_at + RECHECK);
            if logs.len() >= MAX_COPIES {
                return;
            }
        }
        let log = logs.entry(budget.id).or_default();
        let is_repeated = now < std::mem::replace(&mut log.refused_at, now) + RECHECK / 2;
        if !is_repeated || now < log.read_at + RECHECK / 2 {
            return;
        }
        log.read_at = now;
        drop(logs);

        let mut key = String::new();
        budget.write_redis_key(self.prefix(), &mut key);
        let (store, epoch) = (self.this.clone(), denials.epoch(&budget));
        let receive = move |value| {
            if let Some(store) = store.upgrade()
                && let Ok(redis::Value::BulkString(bytes)) = value
                && let Some((taken_at, ledger)) = read(&bytes)
                && let Some(log) = store.log_copies.0.lock().get_mut(&budget.id)
            {
                log.copy = Some(Arc::new(LogCopy {
                    ledger,
                    taken_at,
                    sent: now,
                    received: store.clock.now(),
                    epoch,
                }));
            }
        };
        self.run_script(&READ_LOG, vec![key], Vec::new(), Box::new(receive));
    }
}

/// Reads the reply of `read_log.lua`. `None` unless it is a log whose entries match its header.
fn read(bytes: &[u8]) -> Option<(Micros, Ledger)> {
    const TAG: [u8; 2] = [0x01, 0x53];
    let number = |bytes: &[u8; 8]| f64::from_be_bytes(*bytes) as u64;
    let (time, rest) = bytes.split_first_chunk()?;
    let numbers: Vec<_> = rest
        .strip_prefix(&TAG)?
        .as_chunks()
        .0
        .iter()
        .map(number)
        .collect();
    let ([_generation, clock, pause, used], slices) = numbers.split_first_chunk()?;
    let (newest, older) = slices.as_chunks().0.split_first()?;
    let slices = (older.iter().chain([newest])).map(|&[stamp, count]| (Micros(stamp), count));
    let total = (slices.clone()).try_fold(0, |total: u64, (_, count)| total.checked_add(count))?;
    (total == *used && total <= MAX_USED).then(|| {
        let ledger = Ledger::of_log(Micros(*clock), Micros(*pause), slices);
        (Micros(number(time)), ledger)
    })
}
