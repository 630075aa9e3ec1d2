//! How a budget stands, as callers see it.

use std::time::Duration;

use crate::model::operation::{Answer, Charge};
use crate::model::time::Micros;

/// How one limit stood for one key, at the time of a call or a [`peek`](crate::Limiter::peek).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub(crate) name: &'static str,
    limit: u64,
    /// The most that can remain: the limit, or a bucket's burst.
    pub(crate) capacity: u64,
    window: Micros,
    remaining: u64,
    reset_after: Micros,
    retry_after: Micros,
}

impl Status {
    #[inline]
    pub(crate) fn new(charge: &Charge, answer: &Answer) -> Self {
        Self {
            name: charge.budget.name,
            limit: charge.rule.limit,
            capacity: charge.rule.capacity,
            window: charge.rule.per,
            remaining: answer.remaining,
            reset_after: answer.reset_after,
            retry_after: answer.retry_after,
        }
    }

    /// The same refusal, seen later.
    pub(crate) fn retrying_after(&self, retry_after: Micros) -> Self {
        Self {
            retry_after,
            reset_after: self.reset_after - (self.retry_after - retry_after),
            ..*self
        }
    }

    /// The limit's name.
    #[must_use]
    pub fn name(&self) -> &str {
        self.name
    }

    /// The permits in each window; `u64::MAX` if unlimited.
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The window's length; zero if unlimited.
    #[must_use]
    pub fn window(&self) -> Duration {
        self.window.duration()
    }

    /// The permits that could be taken now: none during a pause, and up to a bucket's burst.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// How long until the whole budget is free again, if nothing more is taken.
    #[must_use]
    pub fn reset_after(&self) -> Duration {
        self.reset_after.duration()
    }

    /// How long another call of the same cost would have to wait (after `peek`, a cost of 1).
    /// `None` if it would pass now, or never.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        (!self.retry_after.is_zero()).then(|| self.retry_after.duration())
    }
}

/// Where a call was decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DecidedBy {
    /// By Redis, for the whole fleet.
    Redis,
    /// From permits that this process had drawn from Redis in advance.
    Lease,
    /// By the in-process store, which stands in for Redis when none is configured.
    Memory,
    /// By the [outage policy](crate::OnOutage), because Redis did not answer.
    Outage,
    /// By nothing: the quota is unlimited, or a shadow limit could not be checked.
    Unlimited,
}
