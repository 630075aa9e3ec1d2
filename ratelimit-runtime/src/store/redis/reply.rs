//! The answers in the Lua script's reply. `lua/batch.lua` describes the bytes.

use super::script::Position;
use crate::model::operation::{Action, Answer, Answers, Operation, Receipt};
use crate::model::time::Micros;

const ANSWER_LEN: usize = 48;
/// Starts the value of a window. No count ends in these bytes.
const WINDOW_TAG: [u8; 2] = [0x01, 0x57];

/// What the script returned.
pub(crate) struct Reply(Vec<u8>);

impl Reply {
    /// `None` unless the bytes answer exactly that many records.
    pub fn new(bytes: Vec<u8>, records: usize) -> Option<Self> {
        (bytes.len() == records * ANSWER_LEN).then_some(Self(bytes))
    }

    /// The answers that the operation would have had alone, except that merged calls share the
    /// `reset_after` of the last one admitted, and merged settlements the answer of the last.
    ///
    /// `None` if the script put the operation off. It has not run.
    pub fn answers(&self, position: Position, operation: &Operation) -> Option<Answers> {
        let packed = self.0.chunks_exact(ANSWER_LEN).skip(position.record);
        let mut answers = Answers::new();
        for (bytes, charge) in packed.zip(&operation.charges) {
            let mut answer = unpack(bytes)?;
            if operation.action == Action::Take {
                match answer.granted.checked_sub(position.merged + 1) {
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

    /// Redis's time, from an operation that was put off.
    pub fn time_of_putting_off(&self, position: Position) -> Option<Micros> {
        let answer = self.0.chunks_exact(ANSWER_LEN).nth(position.record)?;
        Some(Micros(f64::from_le_bytes(*answer.last_chunk()?) as u64))
    }
}

fn unpack(bytes: &[u8]) -> Option<Answer> {
    let numbers: [[u8; 8]; 6] = bytes.as_chunks().0.try_into().ok()?;
    if numbers[0].ends_with(&WINDOW_TAG) {
        let [_, generation, now, _, used, ends] =
            numbers.map(|bytes| f64::from_be_bytes(bytes) as u64);
        return Some(Answer {
            granted: 1,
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
    let is_paused = used < 0;
    (granted >= 0).then(|| Answer {
        granted: granted as u64,
        remaining: 0,
        used: if is_paused { -1 - used } else { used } as u64,
        is_paused,
        is_locked_out: stamp < 0,
        reset_after: Micros(reset_after.max(0) as u64),
        retry_after: Micros(retry_after.max(0) as u64),
        receipt: Receipt {
            generation: generation as u64,
            stamp: Micros(stamp.max(0) as u64),
        },
    })
}
