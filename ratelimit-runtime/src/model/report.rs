//! What a response says of a budget that somebody else counts.

use std::time::Duration;

use ratelimit_quota::MAX_LIMIT;

use super::operation::Receipt;
use super::time::Micros;

/// One call goes ahead to ask at least this often, whatever was reported.
const MAX_RESET: Micros = Micros::from_millis(86_400_000);

/// What came of a call on a [`Quota::reported`](crate::Quota::reported), for
/// [`Permit::report`](crate::Permit::report).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Report {
    pub(crate) finding: Finding,
    pub(crate) is_refused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    NoResponse,
    NoCount,
    Count(Count),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Count {
    pub remaining: u64,
    /// Zero if it is not known.
    pub limit: u64,
    pub reset_after: Micros,
    /// The time in which a bucket gains its whole limit, or zero for a window.
    pub refill: Option<Micros>,
}

/// A report, pinned to the grant that it is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Heard {
    pub finding: Finding,
    pub is_refused: bool,
    pub receipt: Receipt,
    pub granted_at: Micros,
}

impl Report {
    /// The call failed, or its response says nothing either way.
    pub const NOTHING: Self = Self::of(Finding::NoResponse);

    /// The provider answered, and keeps no count. Calls are then not held back, once
    /// any earlier count has been reset.
    pub const UNCOUNTED: Self = Self::of(Finding::NoCount);

    const fn of(finding: Finding) -> Self {
        Self {
            finding,
            is_refused: false,
        }
    }

    /// So many permits were left after the call, and more come within `reset_after`, at most a day.
    pub fn remaining(remaining: u64, reset_after: Duration) -> Self {
        Self::of(Finding::Count(Count {
            remaining: remaining.min(MAX_LIMIT),
            limit: 0,
            reset_after: Micros::from(reset_after).min(MAX_RESET),
            refill: None,
        }))
    }

    /// The most that can remain. Otherwise that is taken to be the most that was ever reported.
    pub fn limit(mut self, limit: u64) -> Self {
        if let Finding::Count(count) = &mut self.finding {
            count.limit = limit.min(MAX_LIMIT).max(count.remaining);
        }
        self
    }

    /// Permits come back bit by bit, the whole limit in this time; or, if it is zero, only at the
    /// reset. It holds for the fleet until another report says otherwise.
    pub fn refill(mut self, span: Duration) -> Self {
        if let Finding::Count(count) = &mut self.finding {
            count.refill = Some(Micros::from(span).min(MAX_RESET));
        }
        self
    }

    /// The provider refused the call for its rate, so another program must have spent the permits.
    pub fn refused(mut self) -> Self {
        self.is_refused = true;
        self
    }
}
