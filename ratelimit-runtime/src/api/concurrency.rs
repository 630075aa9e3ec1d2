//! A limit on calls in flight: what `concurrent` does in the attribute, as a value.

use std::fmt;
use std::time::Duration;

use ratelimit_macros::blocking_twin;
use smallvec::{SmallVec, smallvec};

use super::Outcome;
use super::admit::admit;
use super::claim::Claim;
use super::limiter::Limiter;
use super::slot::Slot;
use crate::model::key::Key;
use crate::model::on_outage::OnOutage;
use crate::model::quota::Quota;
use crate::model::status::Status;
use crate::runtime::Runtime;

/// A named number of slots for each key, shared by every process.
///
/// A [`Slot`] is held until it is dropped, however long that takes. The slots of a process that
/// dies are free within 10 seconds. So are those of one that is stopped or cut off from Redis for
/// that long, though its calls go on. A slot that is dropped while Redis does not answer also stays
/// taken there for up to 10 seconds.
///
/// ```
/// use ratelimit_runtime::{ConcurrencyLimiter, ErrorKind};
///
/// static EXPORTS: ConcurrencyLimiter = ConcurrencyLimiter::new("exports", 1);
///
/// # let _sandbox = ratelimit_runtime::testing::Sandbox::new().enter();
/// let slot = EXPORTS.acquire_blocking("acme")?;
/// assert_eq!(EXPORTS.acquire_blocking("acme").unwrap_err().kind(), ErrorKind::Busy);
/// drop(slot);
/// assert!(EXPORTS.acquire_blocking("acme").is_ok());
/// # Ok::<(), ratelimit_runtime::RateLimitError>(())
/// ```
///
/// A slot that is dropped as soon as it is taken draws a warning:
///
/// ```compile_fail
/// #![deny(unused_must_use)]
/// # fn export() -> Result<(), ratelimit_runtime::RateLimitError> {
/// ratelimit_runtime::ConcurrencyLimiter::new("exports", 1).acquire_blocking("acme")?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct ConcurrencyLimiter(Limiter);

/// A call for slots that has not been made yet, from [`ConcurrencyLimiter::claim`].
#[derive(Clone, Debug)]
#[must_use = "a claim limits nothing until it is acquired"]
pub struct SlotClaim(pub(crate) SmallVec<[Claim; 1]>);

impl ConcurrencyLimiter {
    /// `slots`, up to 10^12, for each key. The name is part of the Redis key.
    #[inline]
    pub const fn new(name: &'static str, slots: u64) -> Self {
        Self(Limiter::new(name, Quota::slots(slots)))
    }

    /// As [`Limiter::shadow`].
    pub const fn shadow(mut self, shadow: bool) -> Self {
        self.0.options.shadow = shadow;
        self
    }

    /// As [`Limiter::on_outage`]. Under [`OnOutage::Local`] this process holds at most its share of
    /// the slots, with those that it had before the outage.
    pub const fn on_outage(mut self, policy: OnOutage) -> Self {
        self.0.options.on_outage = Some(policy);
        self
    }

    /// The same limiter with another number of slots, such as a customer's plan gives.
    pub fn with_slots(&self, slots: u64) -> Self {
        Self(self.0.with_quota(Quota::slots(slots)))
    }

    /// As [`Limiter::with_runtime`].
    pub fn with_runtime(&self, runtime: &Runtime) -> Self {
        Self(self.0.with_runtime(runtime))
    }

    /// Prepares a call that has a cost, waits, or goes together with other limits.
    pub fn claim<S>(&self, key: impl Key<S>) -> SlotClaim {
        SlotClaim(smallvec![self.0.claim(key)])
    }

    /// Takes one of the key's slots.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::Busy`](crate::ErrorKind::Busy) if they are all held.
    #[blocking_twin(acquire_blocking)]
    pub fn acquire<S, K: Key<S>>(
        &self,
        key: K,
    ) -> impl Future<Output = Outcome<Slot>> + Send + use<S, K> {
        self.claim(key).acquire()
    }

    /// Reads how many of the key's slots are held.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, whatever the outage policy.
    #[blocking_twin(peek_blocking)]
    pub fn peek<S, K: Key<S>>(
        &self,
        key: K,
    ) -> impl Future<Output = Outcome<Status>> + Send + use<S, K> {
        self.0.peek(key)
    }
}

impl fmt::Debug for ConcurrencyLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConcurrencyLimiter").field(&self.0).finish()
    }
}

impl SlotClaim {
    /// The slots that the call takes; 1 by default.
    pub fn cost(mut self, cost: u64) -> Self {
        self.0[0].request.limit.charge.cost = cost;
        self
    }

    /// As [`Claim::wait`]. A slot that this process frees is taken at once, and one that another
    /// frees within 100 ms.
    pub fn wait(mut self, at_most: Duration) -> Self {
        self.0[0] = self.0[0].clone().wait(at_most);
        self
    }

    /// As [`Claim::priority`].
    pub fn priority(mut self, priority: i32) -> Self {
        self.0[0].request.limit.charge.priority = priority;
        self
    }

    /// Adds a rate limit to the call, which then passes all of its limits or takes nothing.
    pub fn and(mut self, claim: Claim) -> Self {
        self.0.push(claim);
        self
    }

    /// Adds other slots to the call, in the same way.
    pub fn and_slots(mut self, claim: Self) -> Self {
        self.0.extend(claim.0);
        self
    }

    /// Makes the call. If the future is dropped first, the call holds nothing.
    ///
    /// # Errors
    ///
    /// If any of its limits refuses; [`RateLimitError::kind`](crate::RateLimitError::kind) says why.
    #[blocking_twin(acquire_blocking)]
    pub async fn acquire(self) -> Outcome<Slot> {
        admit(&self.0[..]).await.map(Slot::of_stack)
    }
}
