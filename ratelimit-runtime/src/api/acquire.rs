//! Turns claims into permits.

use super::admit::{admit, admit_blocking};
use super::claim::Claim;
use super::permit::Permit;
use crate::model::error::RateLimitError;
use crate::model::subset::MAX_STACK;

impl Claim {
    /// Makes the call. If the future is dropped first, the call costs nothing.
    ///
    /// # Errors
    ///
    /// If the call is refused; [`RateLimitError::kind`] says why.
    pub async fn acquire(self) -> Result<Permit, RateLimitError> {
        admit(&[self]).await.map(|[permit]| permit)
    }

    /// [`acquire`](Self::acquire), for a caller that is not async.
    ///
    /// # Errors
    ///
    /// As `acquire`.
    pub fn acquire_blocking(self) -> Result<Permit, RateLimitError> {
        admit_blocking(&[self]).map(|[permit]| permit)
    }
}

/// Acquires up to 64 claims, all or nothing, and returns their permits in the same order.
///
/// ```
/// use ratelimit_runtime::{Limiter, Quota, acquire_all};
///
/// static REQUESTS: Limiter = Limiter::new("requests", Quota::per_second(10));
/// static TOKENS: Limiter = Limiter::new("tokens", Quota::per_day(1_000_000));
///
/// # async fn ask(user: u64, org: u64) -> Result<(), ratelimit_runtime::RateLimitError> {
/// acquire_all([REQUESTS.claim(user), TOKENS.claim(org).cost(1_500)]).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// If any limit refuses, with the longest wait among them. Then none is charged.
pub fn acquire_all<I: IntoIterator<Item = Claim>>(
    claims: I,
) -> impl Future<Output = Result<Vec<Permit>, RateLimitError>> + Send + use<I> {
    let claims = gather(claims);
    async move { Ok(admit(&claims[..]).await?.into_vec()) }
}

/// [`acquire_all`], for a caller that is not async.
///
/// # Errors
///
/// As `acquire_all`.
pub fn acquire_all_blocking(
    claims: impl IntoIterator<Item = Claim>,
) -> Result<Vec<Permit>, RateLimitError> {
    Ok(admit_blocking(&gather(claims)[..])?.into_vec())
}

/// One claim too many is enough to refuse the call.
fn gather(claims: impl IntoIterator<Item = Claim>) -> Vec<Claim> {
    claims.into_iter().take(MAX_STACK + 1).collect()
}
