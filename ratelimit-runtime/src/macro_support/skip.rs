//! A limit whose `skip_if` was true.

use crate::api::claim::Claim;
use crate::api::limiter::Limiter;
use crate::api::permit::Permit;
use crate::model::call::Terms;
use crate::model::quota::Quota;
use crate::model::status::DecidedBy;

/// Keeps the limit's place in its stack, and gives `permit` something to bind.
#[inline]
pub fn skipped(name: &'static str) -> Claim {
    let mut claim = Limiter::new(name, Quota::unlimited()).claim(());
    claim.request.limit.terms = Terms::Skipped;
    claim
}

/// Whether there is anything for `refund_if` to give back.
#[inline]
pub fn is_charged(permit: &Permit) -> bool {
    (permit.all()).any(|one| one.grant.decided_by != DecidedBy::Unlimited)
}
