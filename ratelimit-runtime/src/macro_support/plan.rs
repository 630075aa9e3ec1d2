//! The steps of a call whose stack has a `plan`, and so a size that only the plans in force can tell.

use std::pin::pin;

use futures_util::FutureExt;

use crate::api::permit::Permit;
pub use crate::api::plan::expansion::Expansion;
use crate::api::plan::{Plan, PlanClaim};
use crate::api::slot::Slot;
use crate::model::error::RateLimitError;

/// The permits that the function wants, and the slots that its plans give it.
type Outcome<const N: usize> = Result<([Permit; N], Vec<Slot>), RateLimitError>;

/// Accepts any text, and borrows it.
#[inline]
pub fn plan<T: AsRef<str> + ?Sized>(name: &T) -> Plan {
    Plan::new(name)
}

/// Admits all of the parts, or charges none of them. It leaves their claims in `expansion`.
#[inline]
pub async fn admit_planned(parts: &[PlanClaim], expansion: &mut Expansion) -> Outcome<0> {
    Ok(([], expansion.admit(parts).await?))
}

/// [`admit_planned`], for a function that needs its permits.
pub async fn acquire_planned<const N: usize>(
    parts: &[PlanClaim; N],
    expansion: &mut Expansion,
) -> Outcome<N> {
    let (mut permits, mut slots) = (expansion.acquire(parts).await?, Vec::new());
    let next = |_| {
        let (permit, slot) = permits.remove(0).into_parts();
        slots.extend(slot);
        permit
    };
    Ok((std::array::from_fn(next), slots))
}

/// Runs either on a thread that may block. Blocking allocates, and most calls that stay in the
/// process have no need to.
#[inline]
pub fn block_on<F: Future>(call: F) -> F::Output {
    let mut call = pin!(call);
    (call.as_mut().now_or_never()).unwrap_or_else(|| pollster::block_on(call))
}
