//! Why a store gave no answer.

use std::fmt;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    Outage(Fault),
    /// The store works, but this process asks more of it than it can carry.
    Overloaded(Overload),
    /// The budgets are not on one Cluster node, so each must be asked alone. Nothing was charged.
    Scattered,
}

impl Failure {
    /// Redis is there, and will not do this however often it is asked.
    pub fn is_refusal(&self) -> bool {
        let is_refusal = |cause| {
            matches!(
                cause,
                Cause::Permission | Cause::Forbidden | Cause::Unexpected
            )
        };
        matches!(self, Self::Outage(fault) if is_refusal(fault.cause))
    }

    pub fn may_have_run(&self) -> bool {
        matches!(self, Self::Outage(fault) if fault.may_have_run)
    }
}

/// What a process ran out of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Overload {
    #[default]
    Deadline,
    Queue,
    Keys,
    LateCharge,
    Connecting,
    Migration,
}

impl From<Overload> for Failure {
    fn from(cause: Overload) -> Self {
        Self::Overloaded(cause)
    }
}

impl fmt::Display for Overload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deadline => "Redis answers, but did not decide this call within `timeout`",
            Self::Connecting => "Redis answers, but connecting took longer than `connect_timeout`",
            Self::Migration => "its keys are moving between Cluster nodes; try again",
            Self::Queue => "more calls are waiting for Redis than `queue_capacity` allows",
            Self::Keys => "this process counts more keys than `max_local_keys` allows",
            Self::LateCharge => "what is left is owed for calls that were admitted in an outage",
        })
    }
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
    Credentials,
    Permission,
    Forbidden,
    Database,
    Certificate,
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    Handshake,
    OutOfMemory,
    NoReplicas,
    CannotSave,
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

impl Fault {
    /// Reads the text of a TLS error, for an alert by which the server refuses our certificate.
    pub fn refused_certificate(error: &str) -> Option<Self> {
        let (_, alert) = error.split_once("fatal alert")?;
        let advice = if alert.contains("CertificateRequired") {
            "the server wants a client certificate: name one with ?tls_cert=FILE&tls_key=FILE"
        } else if alert.contains("Certificate") || alert.contains("UnknownCA") {
            "the server refused the client certificate in `tls_cert`: check its issuer and its dates"
        } else {
            return None;
        };
        Some(Cause::Certificate.because(advice))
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
            Cause::Credentials => "the credentials callback gave no login",
            Cause::Forbidden => "Redis has disabled a command that the rate limiter needs",
            Cause::Database => "Redis refused the database number in the URL",
            Cause::Handshake => "the TLS handshake with Redis failed",
            Cause::Certificate => "a TLS certificate was not accepted",
            Cause::OutOfMemory => "Redis is out of memory",
            Cause::NoReplicas => "Redis refuses writes, since too few replicas are in step",
            Cause::CannotSave => "Redis refuses writes, since it cannot save to disk",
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
