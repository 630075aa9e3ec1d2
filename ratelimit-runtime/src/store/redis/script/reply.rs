//! The answers in the Lua script's reply. `lua/formats.lua` describes the bytes.

use super::record::Record;
use super::{Position, Request};
use crate::model::operation::{Action, Answer, Answers, Operation, Receipt};
use crate::model::time::Micros;

const WINDOW_TAG: [u8; 2] = [0x01, 0x57];
const HEADER_TAG: [u8; 2] = [0x01, 0x53];

/// What the script returned.
pub(crate) struct Reply {
    /// One for each record, or `None` if the script put it off.
    answers: Vec<Option<Answer>>,
    /// Redis's time.
    pub time: Micros,
}

impl Reply {
    /// `None` unless the bytes answer exactly that request.
    pub fn new(mut bytes: &[u8], request: &Request) -> Option<Self> {
        let (mut answers, mut time) = (Vec::with_capacity(request.records()), None);
        for record in &request.records {
            let answer = match bytes.split_first_chunk()? {
                (&WINDOW_TAG, rest) => {
                    bytes = rest;
                    Some(of_value(take(&mut bytes)?, record))
                }
                (&HEADER_TAG, rest) => {
                    bytes = rest;
                    let [generation, clock, pause, used, stamp, _] = take(&mut bytes)?;
                    Some(of_value([generation, clock, pause, used, stamp], record))
                }
                _ => of_answer(take(&mut bytes)?),
            };
            time = answer.map(|one| one.at).filter(|at| !at.is_zero());
            answers.push(answer);
        }
        if !bytes.is_empty() {
            time = Some(Micros(f64::from_be_bytes(bytes.try_into().ok()?) as u64));
        }
        let time = time?;
        for answer in answers.iter_mut().flatten() {
            answer.at = time;
            if answer.is_paused {
                answer.receipt.stamp = time + answer.receipt.stamp;
            }
        }
        Some(Self { answers, time })
    }

    /// `None` if the script put the operation off. It has not run.
    ///
    /// Settlements that have merged share the answer of the last.
    pub fn answers(&self, position: Position, operation: &Operation) -> Option<Answers> {
        let own = self.answers.iter().skip(position.record);
        let own: Option<Answers> = own.take(operation.charges.len()).copied().collect();
        Some(operation.share(&own?, position.merged, position.calls))
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[i64; N]> {
    let numbers: &[[u8; 8]; N] = bytes.split_off(..8 * N)?.as_chunks().0.try_into().ok()?;
    Some(numbers.map(|number| f64::from_be_bytes(number) as i64))
}

/// The answer to a record that got all it asked for, from what the key now holds.
fn of_value(value: [i64; 5], record: &Record) -> Answer {
    let [generation, now, _, used, stamp] = value.map(|number| number.max(0) as u64);
    let (rule, at, stamp) = (&record.rule, Micros(now), Micros(stamp));
    let reset_after = match rule.is_sliding() {
        true => stamp + rule.per - at,
        false => stamp - at,
    };
    let (granted, retry_after) = match record.action {
        Action::Lease { life } => (record.cost, life),
        _ if used.saturating_add(record.cost) > rule.capacity => (record.calls, reset_after),
        _ => (record.calls, Micros::ZERO),
    };
    Answer {
        granted,
        used,
        reset_after,
        retry_after,
        receipt: Receipt { generation, stamp },
        at,
        ..Answer::default()
    }
}

/// It lacks the time, so the stamp of a pause is what is left of that.
fn of_answer(numbers: [i64; 6]) -> Option<Answer> {
    let [granted, used, reset_after, retry_after, generation, stamp] = numbers;
    let (is_paused, stamp) = (used < 0, stamp.max(0) as u64);
    let (stamp, strikes) = match is_paused {
        true => (Micros(stamp / 32), (stamp % 32) as u8),
        false => (Micros(stamp), 0),
    };
    (granted >= 0).then(|| Answer {
        granted: granted as u64,
        used: if is_paused { -1 - used } else { used } as u64,
        is_paused,
        strikes,
        reset_after: Micros(reset_after.max(0) as u64),
        retry_after: Micros(retry_after.max(0) as u64),
        receipt: Receipt {
            generation: generation as u64,
            stamp,
        },
        ..Answer::default()
    })
}
