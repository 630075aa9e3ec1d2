//! A call that any one of several budgets can serve.

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::Outcome;
use super::acquire::acquire_all;
use super::claim::Claim;
use super::permit::Permit;
use crate::model::error::{ErrorKind, Flaw, RateLimitError};
use crate::model::time::Micros;

/// Acquires one of several choices, each as [`acquire_all`] would, and returns its index and permits.
///
/// It takes the first choice that can pass now. If none can, those that [`wait`](Claim::wait) wait
/// together, and the first to be served is taken. The others cost nothing.
///
/// ```
/// use ratelimit_runtime::{Limiter, Quota, acquire_any};
///
/// static KEYS: Limiter = Limiter::new("keys", Quota::per_minute(60));
///
/// # async fn call() -> Result<(), ratelimit_runtime::RateLimitError> {
/// let (index, _permits) = acquire_any([[KEYS.claim("first")], [KEYS.claim("second")]]).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// If every choice is refused, with the shortest wait among them; or if there is none. If no choice
/// can pass now and one is unavailable, it fails with that at once, since that might be the soonest.
pub fn acquire_any<I: IntoIterator<Item: IntoIterator<Item = Claim>>>(
    choices: I,
) -> impl Future<Output = Outcome<(usize, Vec<Permit>)>> + Send + use<I> {
    let choices = Vec::from_iter(choices.into_iter().map(Vec::from_iter));
    async move {
        let mut refusals = Vec::new();
        let (mut waiting, is_alone) = (FuturesUnordered::new(), choices.len() == 1);
        for (index, claims) in choices.into_iter().enumerate() {
            let waits = claims.iter().any(|claim| !claim.request.max_wait.is_zero());
            if !(waits && is_alone) {
                let at_once = Vec::from_iter(claims.iter().map(without_waiting));
                match acquire_all(at_once).await {
                    Ok(permits) => return Ok((index, permits)),
                    Err(error) => refusals.extend((!waits).then_some(error)),
                }
            }
            if waits {
                waiting.push(acquire_all(claims).map(move |outcome| (index, outcome)));
            }
        }
        let is_unavailable = |error: &RateLimitError| error.kind() == ErrorKind::Unavailable;
        while !refusals.iter().any(is_unavailable)
            && let Some((index, outcome)) = waiting.next().await
        {
            match outcome {
                Ok(permits) => return Ok((index, permits)),
                Err(error) => refusals.push(error),
            }
        }
        let wait_of =
            |error: &RateLimitError| error.retry_after().map_or(Micros::MAX, Micros::from);
        let soonest = refusals
            .into_iter()
            .min_by_key(|error| (!is_unavailable(error), wait_of(error)));
        Err(soonest.unwrap_or_else(|| RateLimitError::invalid("", Flaw::NoChoice)))
    }
}

/// A claim that waits still takes its turn, and earns no strike, as it has not given up.
fn without_waiting(claim: &Claim) -> Claim {
    let mut claim = claim.clone();
    if !claim.request.max_wait.is_zero() {
        (claim.request.max_wait, claim.request.limit.charge.lockout) = (Micros(1), &[]);
    }
    claim
}
