//! Reads several budgets at once.

use futures_util::future::try_join_all;
use pollster::block_on;

use super::claim::Claim;
use super::limiter::administer;
use crate::model::error::{Flaw, RateLimitError};
use crate::model::operation::Action;
use crate::model::status::Status;
use crate::model::subset::MAX_STACK;

/// Reads up to 64 budgets in one round trip, as for a customer's usage page, and charges nothing.
///
/// ```
/// use ratelimit_runtime::{Limiter, Quota, peek_all};
///
/// static REQUESTS: Limiter = Limiter::new("requests", Quota::per_second(10));
/// static TOKENS: Limiter = Limiter::new("tokens", Quota::per_day(1_000_000));
///
/// # async fn show(org: u64) -> Result<(), ratelimit_runtime::RateLimitError> {
/// for status in peek_all([REQUESTS.claim(org), TOKENS.claim(org)]).await? {
///     println!("{}: {} of {}", status.name(), status.used(), status.limit());
/// }
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// If Redis does not answer, whatever the outage policy, or a claim is invalid.
pub fn peek_all<I: IntoIterator<Item = Claim>>(
    claims: I,
) -> impl Future<Output = Result<Vec<Status>, RateLimitError>> + Send + use<I> {
    let claims: Vec<_> = claims.into_iter().take(MAX_STACK + 1).collect();
    async move {
        if let Some(extra) = claims.get(MAX_STACK) {
            return Err(RateLimitError::invalid(
                extra.request.name(),
                Flaw::TallStack,
            ));
        }
        let peeks: Vec<_> = claims
            .iter()
            .map(|claim| administer(claim, Action::Peek))
            .collect();
        try_join_all(peeks).await
    }
}

/// [`peek_all`], for a caller that is not async.
///
/// # Errors
///
/// As `peek_all`.
pub fn peek_all_blocking(
    claims: impl IntoIterator<Item = Claim>,
) -> Result<Vec<Status>, RateLimitError> {
    block_on(peek_all(claims))
}
