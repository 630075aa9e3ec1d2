//! What an error from Redis means for a batch.

use std::error::Error;
use std::fmt::Display;
use std::io;

use redis::{ErrorKind, RedisError};

use crate::model::operation::{Cause, Fault};

/// Every variant but `Failed` is sent before the script has written anything, so those batches,
/// and only those, are safe to send again.
pub(super) enum Rejection {
    NoScript,
    /// The server has been demoted, and a new connection may find its successor.
    ReadOnly(Fault),
    /// The slot belongs to the node at this `host:port`.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Moved(String),
    /// The slot is migrating, and these keys are at this `host:port`.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Ask(String),
    /// The slot is migrating, and the keys are not all on one side.
    TryAgain,
    Failed(Fault),
}

impl From<RedisError> for Rejection {
    fn from(error: RedisError) -> Self {
        let target = || {
            error
                .detail()
                .and_then(|detail| detail.split(' ').nth(1))
                .unwrap_or_default()
        };
        match (error.code(), describe(&error)) {
            (Some("NOSCRIPT"), _) => Self::NoScript,
            (Some("MOVED"), _) => Self::Moved(target().to_owned()),
            (Some("ASK"), _) => Self::Ask(target().to_owned()),
            (Some("TRYAGAIN"), _) => Self::TryAgain,
            (_, fault) if fault.cause == Cause::ReadOnly => Self::ReadOnly(fault),
            (_, fault) => Self::Failed(fault),
        }
    }
}

pub(super) fn describe(error: &RedisError) -> Fault {
    let text = match (error.code(), error.detail()) {
        (Some(code), Some(detail)) => format!("{code} {detail}"),
        _ => error.to_string(),
    };
    // Redis 6.2 wraps an error inside a script in ERR, and every version so wraps an ACL denial.
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let cause = if error.kind() == ErrorKind::AuthenticationFailed || says(&["NOAUTH", "WRONGPASS"])
    {
        Cause::Password
    } else if says(&["NOPERM", "ACL", "can't run this command", "can't access"]) {
        Cause::Permission
    } else if says(&["CROSSSLOT"]) {
        return not_standalone();
    } else if says(&["READONLY"]) {
        Cause::ReadOnly
    } else if says(&["OOM "]) {
        Cause::OutOfMemory
    } else if says(&["BUSY "]) {
        Cause::Busy
    } else if says(&["LOADING"]) {
        Cause::Loading
    } else if says(&["MASTERDOWN", "CLUSTERDOWN"]) {
        Cause::NoPrimary
    } else if error.is_io_error() {
        // Under TLS 1.3 a server rejects a client's certificate only after the handshake.
        if says(&["Certificate", "UnknownCA"]) {
            Cause::Certificate
        } else {
            Cause::ConnectionLost
        }
    } else {
        Cause::Unexpected
    };
    // An error may echo the command's arguments, which hold keys or a password.
    let echo = ["with args beginning", " to access the '"]
        .iter()
        .find_map(|start| text.find(start));
    cause.because(&text[..echo.unwrap_or(text.len())])
}

pub(super) fn not_standalone() -> Fault {
    Cause::Unexpected.because("the server is part of a Cluster: use a redis+cluster:// URL")
}

/// Says which of several servers the fault lies with.
pub(super) fn at(place: impl Display, fault: Fault) -> Fault {
    let detail = match fault.detail {
        Some(detail) => format!("{place}: {detail}"),
        None => place.to_string(),
    };
    Fault {
        detail: Some(detail.into()),
        ..fault
    }
}

pub(super) fn unreachable(error: &io::Error) -> Fault {
    let is_certificate = |inner: &(dyn Error + Send + Sync)| {
        inner
            .to_string()
            .to_ascii_lowercase()
            .contains("certificate")
    };
    let cause = if error.get_ref().is_some_and(is_certificate) {
        Cause::Certificate
    } else {
        Cause::Unreachable
    };
    cause.because(error)
}
