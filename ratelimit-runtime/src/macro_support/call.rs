//! The steps of a call, as the attribute's prologue takes them.

#![expect(
    private_bounds,
    reason = "the attribute keeps a `Permit` or `()`, and never names `Keep`"
)]

use crate::api::Outcome;
use crate::api::admit::{self as stages, Keep};
use crate::api::claim::Claim;
use crate::api::limiter::Limiter;
use crate::api::permit::Permit;
use crate::model::call::Terms;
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
        claim.request.limit.terms = Terms::Invalid(Flaw::NegativeCost);
    }
    claim.cost(u64::try_from(cost).unwrap_or(u64::MAX))
}

/// Decides the commonest calls, which so need no future. [`admit`] decides the others.
#[inline(always)]
pub fn shortcut<K: Keep, const N: usize>(claims: &[Claim; N]) -> Option<Outcome<[K; N]>> {
    stages::shortcut(claims)
}

/// Admits all of the claims, or charges none of them.
#[inline]
pub fn admit<K: Keep, const N: usize>(
    claims: &[Claim; N],
) -> impl Future<Output = Outcome<[K; N]>> {
    stages::admit_in_stages(claims)
}

/// [`admit`], on a thread that may block.
#[inline]
pub fn admit_blocking<K: Keep, const N: usize>(claims: &[Claim; N]) -> Outcome<[K; N]> {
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
