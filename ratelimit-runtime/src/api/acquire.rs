//! Turns claims into permits.

use super::Outcome;
use super::admit::{admit, admit_blocking};
use super::claim::Claim;
use super::limiter::Limiter;
use super::permit::Permit;
use crate::model::call::Terms;
use crate::model::error::Flaw;
use crate::model::key::Key;
use crate::model::quota::Quota;
use crate::model::subset::MAX_STACK;

impl Claim {
    /// Makes the call. If the future is dropped first, the call costs nothing.
    ///
    /// # Errors
    ///
    /// If the call is refused; [`RateLimitError::kind`](crate::RateLimitError::kind) says why.
    pub async fn acquire(self) -> Outcome<Permit> {
        admit(&[self]).await.map(|[permit]| permit)
    }

    /// [`acquire`](Self::acquire), for a caller that is not async.
    ///
    /// # Errors
    ///
    /// As `acquire`.
    pub fn acquire_blocking(self) -> Outcome<Permit> {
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
) -> impl Future<Output = Outcome<Vec<Permit>>> + Send + use<I> {
    let claims = gather(claims);
    async move { Ok(admit(&claims[..]).await?.into_vec()) }
}

/// [`acquire_all`], for a caller that is not async.
///
/// # Errors
///
/// As `acquire_all`.
pub fn acquire_all_blocking(claims: impl IntoIterator<Item = Claim>) -> Outcome<Vec<Permit>> {
    Ok(admit_blocking(&gather(claims)[..])?.into_vec())
}

/// One claim too many is enough to refuse the call.
pub(super) fn gather<C>(claims: impl IntoIterator<Item = C>) -> Vec<C> {
    claims.into_iter().take(MAX_STACK + 1).collect()
}

/// Takes one permit in one line, with no [`Limiter`] to define.
///
/// ```
/// use ratelimit_runtime::{Quota, acquire};
///
/// # async fn log_in() -> Result<(), ratelimit_runtime::RateLimitError> {
/// acquire(Quota::per_minute(60), "login:42").await?;
/// # Ok(()) }
/// ```
///
/// All such calls share the name `default`, so the key has to say what is being limited.
///
/// # Errors
///
/// If the call is refused, or the key is empty.
pub fn acquire<S, K: Key<S>>(
    quota: Quota,
    key: K,
) -> impl Future<Output = Outcome<Permit>> + Send + use<S, K> {
    one_line_claim(quota, key).acquire()
}

/// [`acquire`], for a caller that is not async.
///
/// # Errors
///
/// As `acquire`.
pub fn acquire_blocking<S>(quota: Quota, key: impl Key<S>) -> Outcome<Permit> {
    one_line_claim(quota, key).acquire_blocking()
}

fn one_line_claim<S>(quota: Quota, key: impl Key<S>) -> Claim {
    let mut claim = Limiter::new("default", quota).claim(key);
    let limit = &mut claim.request.limit;
    if limit.terms == Terms::Limited && limit.charge.budget.subject().is_blank() {
        limit.terms = Terms::Invalid(Flaw::EmptyKey);
    }
    claim
}
