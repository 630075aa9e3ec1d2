//! The steps of a call, as the attribute's prologue takes them.

pub use crate::admission::{check, check_blocking};
use crate::api::claim::{Claim, Terms};
use crate::api::limiter::Limiter;
use crate::api::permit::Permit;
use crate::model::error::Flaw;
use crate::model::key::Key;

/// [`Limiter::claim`], for a key that is only borrowed.
#[inline(always)]
pub fn claim<S, K: Key<S> + ?Sized>(limiter: &Limiter, key: &K) -> Claim {
    limiter.claim_borrowed(key)
}

/// [`Claim::cost`], for an integer of any type.
#[inline]
pub fn cost(mut claim: Claim, cost: i128) -> Claim {
    if cost < 0 {
        claim.terms = Terms::Invalid(Flaw::NegativeCost);
    }
    claim.cost(u64::try_from(cost).unwrap_or(u64::MAX))
}

/// The permit of a claim that [`check`] has admitted.
#[inline]
#[must_use]
pub fn permit(claim: Claim) -> Permit {
    Permit(claim)
}
