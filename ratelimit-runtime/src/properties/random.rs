//! Random choices that favour the edges.

use std::time::Duration;

use fastrand::Rng;

use crate::model::quota::{Algorithm, Quota};

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn random_quota(rng: &mut Rng, algorithm: Algorithm, per: Duration) -> Quota {
    let limit = pick(
        rng,
        &[
            1,
            2,
            3,
            5,
            10,
            64,
            1_000,
            1_025,
            999_999_937,
            1_000_000_000_000,
        ],
    );
    let quota = Quota::new(limit, per).algorithm(algorithm);
    let tuned = match algorithm {
        Algorithm::TokenBucket => quota.burst(pick(rng, &[1, limit, 3 * limit, limit / 2 + 1])),
        Algorithm::SlidingWindow => quota.slices(pick(rng, &[1, 7, 60, 1_024])),
        _ => quota,
    };
    if tuned.rule().is_ok() { tuned } else { quota }
}
