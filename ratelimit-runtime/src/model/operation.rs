//! What a store is asked, and what it answers. Redis and the in-process store share these terms.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::model::key::Budget;
use crate::model::quota::Rule;
use crate::model::time::Micros;

/// No budget counts beyond this, whatever its debts.
pub(crate) const MAX_USED: u64 = 1_000_000_000_000_000;

/// One limit's part in an operation.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    pub budget: Budget,
    pub rule: Rule,
    pub cost: u64,
}

impl Charge {
    pub fn costing(&self, cost: u64) -> Self {
        Self { cost, ..*self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Admit one call, and charge all of its budgets or none.
    Take,
    /// Answer as `Take` would, and charge nothing.
    Check,
    /// Hand over up to `cost` permits, to be spent within `life`.
    Lease {
        life: Micros,
    },
    /// Give back `amount` permits of a grant of `cost`.
    Refund {
        amount: u64,
        receipt: Receipt,
    },
    /// Add `cost` permits, whatever the limit.
    Owe,
    /// Forget the usage, and keep any pause.
    Reset,
    /// Refuse everything for this long. It never shortens a pause.
    Pause(Micros),
    Resume,
}

/// Only `Take` and `Check` have several charges, and never two on one budget.
#[derive(Clone)]
pub(crate) struct Operation {
    pub action: Action,
    pub charges: SmallVec<[Charge; 1]>,
}

impl Operation {
    pub fn single(action: Action, charge: Charge) -> Self {
        Self {
            action,
            charges: [charge].into(),
        }
    }

    /// Gives back the whole of a grant.
    pub fn refund(charge: Charge, receipt: Receipt) -> Self {
        let amount = charge.cost;
        Self::single(Action::Refund { amount, receipt }, charge)
    }
}

/// Ties a refund to the usage that its grant added. Any other refund would mint permits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Receipt {
    /// New whenever a budget's usage starts from nothing.
    pub generation: u64,
    pub stamp: Micros,
}

/// How one budget stands after an operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Answer {
    /// Calls admitted; for a lease, permits handed over.
    pub granted: u64,
    pub remaining: u64,
    pub reset_after: Micros,
    /// How long one more call of this cost must wait; for a lease, how long it may live.
    pub retry_after: Micros,
    pub receipt: Receipt,
}

/// An answer for each charge, in order.
pub(crate) type Answers = SmallVec<[Answer; 2]>;

/// Why a store gave no answer.
#[derive(Clone, Debug)]
pub(crate) enum Failure {
    Outage(Fault),
    /// The store works, but this process asks more of it than it can carry.
    Overloaded,
    /// The budgets are not on one Cluster node, so each must be asked alone. Nothing was charged.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Scattered,
}

/// What is wrong with Redis.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub cause: Cause,
    /// The server's or the system's own words.
    pub detail: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Unreachable,
    Timeout,
    ConnectionLost,
    Password,
    Permission,
    Certificate,
    OutOfMemory,
    Busy,
    Loading,
    ReadOnly,
    NoPrimary,
    Unexpected,
    Simulated,
}

impl Cause {
    pub fn because(self, detail: impl fmt::Display) -> Fault {
        let one_line = detail.to_string().replace(char::is_control, " ");
        Fault {
            cause: self,
            detail: Some(one_line.into()),
        }
    }
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        Self {
            cause,
            detail: None,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.cause {
            Cause::Unreachable => "cannot connect to Redis",
            Cause::Timeout => "Redis did not answer in time",
            Cause::ConnectionLost => "the connection to Redis was lost",
            Cause::Password => "the Redis user name or password is wrong or missing",
            Cause::Permission => "the Redis user lacks an ACL permission",
            Cause::Certificate => "a TLS certificate was not accepted",
            Cause::OutOfMemory => "Redis is out of memory",
            Cause::Busy => "Redis is busy with a script",
            Cause::Loading => "Redis is loading its data",
            Cause::ReadOnly => "Redis is a read-only replica",
            Cause::NoPrimary => "no Redis primary is serving",
            Cause::Unexpected => "Redis gave an unexpected reply",
            Cause::Simulated => "the sandbox is simulating an outage",
        })?;
        match &self.detail {
            Some(detail) => write!(f, " ({detail})"),
            None => Ok(()),
        }
    }
}
