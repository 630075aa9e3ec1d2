//! Reads or changes a budget without making a call.

use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use ratelimit_macros::blocking_twin;

use super::Outcome;
use super::acquire::gather;
use super::claim::Claim;
use super::limiter::Limiter;
use crate::model::call::Terms;
use crate::model::error::{Flaw, RateLimitError};
use crate::model::key::Key;
use crate::model::operation::{Action, MAX_USED};
use crate::model::quota::MAX_SPAN;
use crate::model::status::Status;
use crate::model::subset::MAX_STACK;
use crate::model::time::Micros;
use crate::runtime::current;

impl Limiter {
    /// Reads the key's budget, and charges nothing.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, whatever the outage policy, or the limiter is invalid.
    #[blocking_twin(peek_blocking)]
    pub fn peek<S, K: Key<S>>(
        &self,
        key: K,
    ) -> impl Future<Output = Outcome<Status>> + Send + use<S, K> {
        self.claim(key).administer(Action::Peek)
    }

    /// Forgets the key's usage and strikes in every process, and lifts its lockout. Any other pause
    /// stays. If it fails to reach Redis, it is carried out when Redis is back.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, whatever the outage policy, or the limiter is invalid.
    #[blocking_twin(reset_blocking)]
    pub fn reset<S, K: Key<S>>(
        &self,
        key: K,
    ) -> impl Future<Output = Outcome<()>> + Send + use<S, K> {
        self.claim(key).amend(Action::Reset)
    }

    /// Refuses the key in every process for this long, at most 366 days. It never shortens a
    /// pause that is under way. If it fails to reach Redis, it holds in this process, and in
    /// the others when Redis is back.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, whatever the outage policy, or the limiter is invalid.
    #[blocking_twin(pause_blocking)]
    pub fn pause<S, K: Key<S>>(
        &self,
        key: K,
        duration: Duration,
    ) -> impl Future<Output = Outcome<()>> + Send + use<S, K> {
        let (mut claim, span) = (self.claim(key), Micros::from(duration));
        let terms = &mut claim.request.limit.terms;
        if *terms == Terms::Unlimited {
            *terms = Terms::Invalid(Flaw::PausedUnlimited);
        } else if span > MAX_SPAN {
            *terms = Terms::Invalid(Flaw::LongPause);
        }
        claim.amend(Action::Pause(span))
    }

    /// Lifts a pause. The usage stays.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, whatever the outage policy, or the limiter is invalid.
    #[blocking_twin(resume_blocking)]
    pub fn resume<S, K: Key<S>>(
        &self,
        key: K,
    ) -> impl Future<Output = Outcome<()>> + Send + use<S, K> {
        self.claim(key).amend(Action::Resume)
    }

    /// Says that at most `remaining` permits are left, to follow a count that is kept elsewhere. It
    /// only ever raises the usage, so within a window it may be repeated, or called out of order.
    /// No refund of an earlier call leaves more.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, whatever the outage policy, or the limiter is invalid.
    #[blocking_twin(cap_remaining_blocking)]
    pub fn cap_remaining<S, K: Key<S>>(
        &self,
        key: K,
        remaining: u64,
    ) -> impl Future<Output = Outcome<()>> + Send + use<S, K> {
        self.claim(key).amend(Action::CapRemaining(remaining))
    }

    /// Brings the key's usage up to `used`, from your own records, after Redis has lost it. It never
    /// lowers the usage, so every process may call it; to do that, [`reset`](Self::reset) first.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, whatever the outage policy, or the limiter is invalid.
    #[blocking_twin(restore_blocking)]
    pub fn restore<S, K: Key<S>>(
        &self,
        key: K,
        used: u64,
    ) -> impl Future<Output = Outcome<()>> + Send + use<S, K> {
        self.claim(key).raise(used, Micros::ZERO)
    }

    /// [`restore`](Self::restore), for usage that counts until `ends`: the end of a counter's window,
    /// which the clock alone does not give. Once that has passed, it does nothing.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, whatever the outage policy, or the limiter is invalid.
    #[blocking_twin(restore_until_blocking)]
    pub fn restore_until<S, K: Key<S>>(
        &self,
        key: K,
        used: u64,
        ends: SystemTime,
    ) -> impl Future<Output = Outcome<()>> + Send + use<S, K> {
        let ends = ends
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        self.claim(key)
            .raise(used, Micros::from(ends).clamp(Micros(1), Micros(1 << 53)))
    }
}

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
#[blocking_twin(peek_all_blocking)]
pub fn peek_all<I: IntoIterator<Item = Claim>>(
    claims: I,
) -> impl Future<Output = Outcome<Vec<Status>>> + Send + use<I> {
    let claims = gather(claims);
    async move {
        if let Some(extra) = claims.get(MAX_STACK) {
            return Err(RateLimitError::invalid(
                extra.request.name(),
                Flaw::TallStack,
            ));
        }
        try_join_all(
            claims
                .into_iter()
                .map(|claim| claim.administer(Action::Peek)),
        )
        .await
    }
}

impl Claim {
    pub(super) async fn administer(self, action: Action) -> Outcome<Status> {
        let runtime = self.runtime.or_else(current::sandbox);
        let admission = current::admission(runtime.as_ref(), [self.request.limit.terms])?;
        admission
            .administer(&self.request, action, self.began)
            .await
    }

    async fn amend(self, action: Action) -> Outcome<()> {
        self.administer(action).await.map(drop)
    }

    async fn raise(mut self, used: u64, ends: Micros) -> Outcome<()> {
        let charge = &mut self.request.limit.charge;
        (charge.cost, charge.rule) = (used.min(MAX_USED), charge.rule.coarsened());
        self.amend(Action::Raise { ends }).await
    }
}
