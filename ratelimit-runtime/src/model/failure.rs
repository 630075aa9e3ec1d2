//! Why a store gave no answer.

use std::fmt;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    Outage(Fault),
    /// The store works, but this process asks more of it than it can carry.
    Overloaded,
    /// The budgets are not on one Cluster node, so each must be asked alone. Nothing was charged.
    Scattered,
}

/// What is wrong with Redis.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub cause: Cause,
    /// The server's or the system's own words.
    pub detail: Option<Arc<str>>,
    /// The operation had been sent, so Redis may have run it. It must never be sent again.
    pub may_have_run: bool,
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
            may_have_run: false,
        }
    }
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        Self {
            cause,
            detail: None,
            may_have_run: false,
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
