//! A budget's strikes: the twin of `lockout.lua`.

use std::time::Duration;

use ratelimit_quota::MAX_LOCKOUT_STEPS;

use crate::model::time::Micros;

const DAY: Micros = Micros::from_millis(86_400_000);

#[derive(Clone, Copy)]
pub(crate) struct Strikes {
    count: usize,
    pub lockout_ends: Micros,
    pub forgotten_at: Micros,
}

impl Strikes {
    pub fn new(count: usize, lockout_ends: Micros, steps: &[Duration]) -> Self {
        let last = steps.last().copied().unwrap_or_default();
        Self {
            count,
            lockout_ends,
            forgotten_at: lockout_ends + DAY.max(last.into()),
        }
    }

    /// More than a lockout can have steps would change nothing.
    pub fn count(&self) -> u8 {
        self.count.min(MAX_LOCKOUT_STEPS) as u8
    }

    /// One strike more. The call would have fitted at `fits_at`, and a lockout is never shorter.
    pub fn after(earlier: Option<Self>, steps: &[Duration], fits_at: Micros, now: Micros) -> Self {
        let count = earlier
            .filter(|one| now < one.forgotten_at)
            .map_or(0, |one| one.count);
        let step = steps
            .get(count)
            .or(steps.last())
            .copied()
            .unwrap_or_default();
        Self::new(count + 1, (now + step.into()).max(fits_at), steps)
    }
}
