//! What is noted of a sample of one limit's calls: their quotas and their heaviest subjects.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::sketch::Sketch;
use crate::model::call::{Resolved, Terms};
use crate::model::key::Subject;
use crate::model::quota::Rule;

/// After this many samples in a second, only half as many calls are sampled.
const SAMPLES_A_STEP: u32 = 1_024;
const MAX_STEPS: u32 = 10;

/// The most quotas that are kept for one name. A new one takes the place of the least recent.
const MAX_QUOTAS: usize = 16;

#[derive(Default)]
pub(crate) struct Sampler {
    /// One call in two to the power of this is sampled.
    steps: AtomicU32,
    sample: Mutex<Sample>,
}

#[derive(Default)]
pub(crate) struct Sample {
    /// The most recent last.
    pub quotas: SmallVec<[SeenQuota; 2]>,
    pub admitted: Sketch,
    pub refused: Sketch,
    /// The longest step of its lockouts.
    pub lockout: Duration,
    taken: u32,
}

/// A quota as the caller's code has it, before any override.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct SeenQuota {
    pub rule: Rule,
    pub shadow: bool,
    pub has_lockout: bool,
    pub keys: Keys,
}

/// What a limit's subjects are like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Keys {
    None,
    Clear,
    Hashed,
}

impl Keys {
    pub fn of(subject: &Subject) -> Self {
        match subject {
            _ if subject.is_everyone() => Self::None,
            _ if subject.has_digest() => Self::Hashed,
            _ => Self::Clear,
        }
    }
}

impl Sampler {
    /// Whether to sample the call with this serial number. The golden ratio spreads the choice, so
    /// that no rhythm in the calls can hide a subject.
    #[inline(always)]
    pub fn wants(&self, serial: u64) -> bool {
        let spread = serial.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        spread <= u64::MAX >> self.steps.load(Ordering::Relaxed)
    }

    /// `refused` is `None` if the call's subject has been noted already, for another of its quotas.
    #[cold]
    pub fn note(&self, limit: &Resolved, refused: Option<bool>) {
        let (budget, mut sample) = (&limit.charge.budget, self.sample.lock());
        let coded = &limit.coded;
        let quota = SeenQuota {
            rule: *coded,
            shadow: budget.shadow,
            has_lockout: limit.has_lockout,
            keys: Keys::of(budget.subject()),
        };
        let is_invalid = matches!(limit.terms, Terms::Invalid(_));
        if sample.quotas.last() != Some(&quota) && !is_invalid {
            sample.quotas.retain(|known| *known != quota);
            if sample.quotas.len() == MAX_QUOTAS {
                sample.quotas.remove(0);
            }
            sample.quotas.push(quota);
            sample.lockout = (limit.charge.lockout.iter().copied()).fold(sample.lockout, Ord::max);
        }

        let steps = self.steps.load(Ordering::Relaxed);
        match refused {
            _ if quota.keys == Keys::None => {}
            Some(false) => sample.admitted.add(limit, 1 << steps),
            Some(true) => sample.refused.add(limit, 1 << steps),
            None => {}
        }
        sample.taken += 1;
        if sample.taken == SAMPLES_A_STEP {
            sample.taken = 0;
            self.steps
                .store((steps + 1).min(MAX_STEPS), Ordering::Relaxed);
        }
    }

    /// To be called once a second.
    pub fn sample_more(&self) {
        self.sample.lock().taken = 0;
        let steps = self.steps.load(Ordering::Relaxed);
        self.steps.store(steps.saturating_sub(1), Ordering::Relaxed);
    }

    pub fn sample(&self) -> MutexGuard<'_, Sample> {
        self.sample.lock()
    }
}
