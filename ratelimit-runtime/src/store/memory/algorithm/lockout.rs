//! A budget's strikes: the twin of `lockout.lua`.

use std::time::Duration;

use crate::model::time::Micros;

const DAY: Micros = Micros::from_millis(86_400_000);

#[derive(Clone, Copy)]
pub(super) struct Strikes {
    count: usize,
    pub lockout_ends: Micros,
    pub forgotten_at: Micros,
}

impl Strikes {
    /// One strike more. The call would have fitted at `fits_at`, and a lockout is never shorter.
    pub fn after(earlier: Option<Self>, steps: &[Duration], fits_at: Micros, now: Micros) -> Self {
        let count = earlier
            .filter(|one| now < one.forgotten_at)
            .map_or(0, |one| one.count);
        let last = steps.last().copied().unwrap_or_default();
        let step = steps.get(count).copied().unwrap_or(last);
        let lockout_ends = (now + step.into()).max(fits_at);
        Self {
            count: count + 1,
            lockout_ends,
            forgotten_at: lockout_ends + DAY.max(last.into()),
        }
    }
}
