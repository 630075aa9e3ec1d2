//! The steps of a call, as the attribute's prologue takes them.

use crate::api::admit as stages;
use crate::api::claim::Claim;
use crate::api::limiter::Limiter;
use crate::api::permit::Permit;
use crate::model::call::Terms;
use crate::model::error::{Flaw, RateLimitError};
use crate::model::key::Key;

type Outcome<T> = Result<T, RateLimitError>;

/// [`Limiter::claim`], for a key that is only borrowed.
#[inline(always)]
pub fn claim<S, K: Key<S> + ?Sized>(limiter: &Limiter, key: &K) -> Claim {
    limiter.claim_borrowed(key)
}

/// [`Claim::cost`], for an integer of any type.
#[inline]
pub fn cost(mut claim: Claim, cost: i128) -> Claim {
    if cost < 0 {
        claim.request.limit.terms = Terms::Invalid(Flaw::NegativeCost);
    }
    claim.cost(u64::try_from(cost).unwrap_or(u64::MAX))
}

/// Decides the commonest calls, which so need no future. [`admit`] decides the others.
#[inline(always)]
pub fn shortcut<const N: usize>(claims: &[Claim; N]) -> Option<Outcome<[(); N]>> {
    stages::shortcut(claims)
}

/// Admits all of the claims, or charges none of them.
#[inline]
pub fn admit<const N: usize>(claims: &[Claim; N]) -> impl Future<Output = Outcome<[(); N]>> {
    stages::admit_in_stages(claims)
}

/// [`admit`], on a thread that may block.
#[inline]
pub fn admit_blocking<const N: usize>(claims: &[Claim; N]) -> Outcome<[(); N]> {
    stages::admit_blocking(claims)
}

/// [`admit`], for a function that needs its permits.
#[inline]
pub fn acquire<const N: usize>(claims: &[Claim; N]) -> impl Future<Output = Outcome<[Permit; N]>> {
    stages::admit(claims)
}

/// [`acquire`], on a thread that may block.
#[inline]
pub fn acquire_blocking<const N: usize>(claims: &[Claim; N]) -> Outcome<[Permit; N]> {
    stages::admit_blocking(claims)
}

/// Holds the slots of a `concurrent` limit.
#[inline]
pub fn slot(permit: Permit) -> crate::Slot {
    crate::Slot::new(permit)
}

/// What `reset_if` does.
pub fn reset(permit: &Permit) {
    if let Some(admission) = permit.admission() {
        for one in permit.all().filter(|one| !one.is_for_slots) {
            admission.forgive(&one.charge, &one.grant);
        }
    }
}
