//! Names the cause of an error from Redis or the network.

use std::error::Error;
use std::fmt::Display;
use std::io;

use redis::{ErrorKind, RedisError};

use crate::model::failure::{Cause, Fault};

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
