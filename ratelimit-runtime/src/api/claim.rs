//! A call on one limit, before it is made.

use std::fmt;
use std::time::Duration;

use crate::admission::AsRequest;
use crate::model::call::Request;
use crate::model::time::Micros;
use crate::runtime::Runtime;

/// A call on one limit that has not been made yet, from [`Limiter::claim`](crate::Limiter::claim).
///
/// Give it a cost or a time to wait, then acquire it alone or with others in
/// [`acquire_all`](crate::acquire_all). It holds its own copy of the key.
#[derive(Clone)]
#[must_use = "a claim limits nothing until it is acquired"]
pub struct Claim {
    pub(crate) request: Request,
    /// `None` is the sandbox or the global runtime.
    pub(crate) runtime: Option<Runtime>,
    /// Since when its call has waited in vain for the fleet's plans. The deadline runs from then.
    pub(crate) began: Option<Micros>,
}

impl Claim {
    /// The permits that the call takes; 1 by default. A cost of 0 always passes.
    #[inline]
    pub fn cost(mut self, cost: u64) -> Self {
        self.request.limit.charge.cost = cost;
        self
    }

    /// Waits up to this long for the permits, in turn with the waiters of every process. The call
    /// fails at once when they are known to come later than that.
    ///
    /// In [`acquire_all`](crate::acquire_all), the longest wait applies to the whole call.
    #[inline]
    pub fn wait(mut self, at_most: Duration) -> Self {
        self.request.max_wait = at_most.into();
        self.request.limit.charge.waits = !at_most.is_zero();
        self
    }

    /// Calls that [`wait`](Self::wait) on one budget are served by priority, highest first, and then
    /// by arrival. The default is 0. It means nothing to a call that does not wait.
    ///
    /// In [`acquire_all`](crate::acquire_all), the highest that is not 0 applies to the whole call.
    #[inline]
    pub fn priority(mut self, priority: i32) -> Self {
        self.request.limit.charge.priority = priority;
        self
    }
}

impl AsRequest for Claim {
    #[inline(always)]
    fn as_request(&self) -> &Request {
        &self.request
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim")
            .field("name", &self.request.name())
            .field("cost", &self.request.limit.charge.cost)
            .finish_non_exhaustive()
    }
}
