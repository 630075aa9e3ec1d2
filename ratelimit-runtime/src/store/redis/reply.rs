//! The answers in the Lua script's reply. `lua/batch.lua` describes the bytes.

use super::script::Position;
use crate::model::operation::{Action, Answer, Answers, Operation, Receipt};
use crate::model::time::Micros;

const ANSWER_LEN: usize = 48;
/// Starts the value of a window. No count ends in these bytes.
const WINDOW_TAG: [u8; 2] = [0x01, 0x57];

/// What the script returned.
pub(crate) struct Reply {
    answers: Vec<u8>,
    /// Redis's time.
    pub time: Micros,
}

impl Reply {
    /// `None` unless the bytes answer exactly that many records.
    pub fn new(answers: Vec<u8>, records: usize) -> Option<Self> {
        let time = answers.get(records * ANSWER_LEN..)?.try_into().ok()?;
        let time = Micros(f64::from_le_bytes(time) as u64);
        Some(Self { answers, time })
    }

    /// The answers that the operation would have had alone, except that merged calls share the
    /// `reset_after` of the last one admitted, and merged settlements the answer of the last.
    ///
    /// `None` if the script put the operation off. It has not run.
    pub fn answers(&self, position: Position, operation: &Operation) -> Option<Answers> {
        let packed = self.answers.chunks_exact(ANSWER_LEN).skip(position.record);
        let mut answers = Answers::new();
        for (bytes, charge) in packed.zip(&operation.charges) {
            let mut answer = unpack(bytes, self.time)?;
            if operation.action == Action::Take {
                match answer.granted.checked_sub(position.merged + 1) {
                    None if answer.is_paused => answer.granted = 0,
                    None => (answer.granted, answer.receipt.stamp) = (0, Micros::ZERO),
                    Some(0) => answer.granted = 1,
                    Some(later_calls) => {
                        let taken_later = later_calls.saturating_mul(charge.cost);
                        answer.used = answer.used.saturating_sub(taken_later);
                        (answer.granted, answer.retry_after) = (1, Micros::ZERO);
                    }
                }
            }
            if !answer.is_paused {
                answer.remaining = charge.rule.capacity.saturating_sub(answer.used);
            }
            answers.push(answer);
        }
        Some(answers)
    }
}

fn unpack(bytes: &[u8], at: Micros) -> Option<Answer> {
    let numbers: [[u8; 8]; 6] = bytes.as_chunks().0.try_into().ok()?;
    if numbers[0].ends_with(&WINDOW_TAG) {
        let [_, generation, now, _, used, ends] =
            numbers.map(|bytes| f64::from_be_bytes(bytes) as u64);
        return Some(Answer {
            granted: 1,
            at,
            used,
            reset_after: Micros(ends) - Micros(now),
            receipt: Receipt {
                generation,
                stamp: Micros(ends),
            },
            ..Answer::default()
        });
    }
    let [granted, used, reset_after, retry_after, generation, stamp] =
        numbers.map(|bytes| f64::from_le_bytes(bytes) as i64);
    let (is_paused, stamp) = (used < 0, stamp.max(0) as u64);
    let (stamp, strikes) = match is_paused {
        true => (at + Micros(stamp / 32), (stamp % 32) as u8),
        false => (Micros(stamp), 0),
    };
    (granted >= 0).then(|| Answer {
        granted: granted as u64,
        remaining: 0,
        used: if is_paused { -1 - used } else { used } as u64,
        is_paused,
        strikes,
        reset_after: Micros(reset_after.max(0) as u64),
        retry_after: Micros(retry_after.max(0) as u64),
        receipt: Receipt {
            generation: generation as u64,
            stamp,
        },
        at,
    })
}
