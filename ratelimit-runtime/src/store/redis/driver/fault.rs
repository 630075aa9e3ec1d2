//! Names the cause of an error from Redis or the network.

use std::fmt::Display;

use redis::{ErrorKind, RedisError};

use crate::model::failure::{Cause, Fault};

/// How servers say that a command is renamed, missing or barred from scripts.
const FORBIDDEN: [&str; 6] = [
    "unknown command",
    "unsupported command",
    "Unknown Redis command",
    "Unknown command",
    "not allowed from script",
    "command is not allowed",
];

/// How they say that an ACL is in the way.
const DENIED: [&str; 5] = [
    "NOPERM",
    "ACL",
    "no permissions",
    "can't run this command",
    "can't access",
];

/// Redis does not always say which command of a script it refused.
const COMMANDS: &str =
    "EVAL, EVALSHA, TIME, MGET, SET, SETRANGE, DEL, ZADD, ZREM, ZRANGE and PEXPIREAT";

/// The words of the other causes, in the order in which they are looked for.
const CAUSES: [(&str, Cause); 11] = [
    ("READONLY", Cause::ReadOnly),
    ("OOM ", Cause::OutOfMemory),
    ("NOREPLICAS", Cause::NoReplicas),
    ("MISCONF", Cause::CannotSave),
    ("BUSY ", Cause::Busy),
    ("LOADING", Cause::Loading),
    ("MASTERDOWN", Cause::NoPrimary),
    ("CLUSTERDOWN", Cause::NoPrimary),
    ("switch database", Cause::Database),
    ("SELECT is not allowed", Cause::Database),
    ("DB index", Cause::Database),
];

/// After these, an error echoes the command's arguments, which hold keys or a password.
const ECHOES: [&str; 3] = [
    ", with args beginning",
    "with args beginning",
    " to access the '",
];

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Self {
        let text = match (error.code(), error.detail()) {
            (Some(code), Some(detail)) => format!("{code} {detail}"),
            _ => error.to_string(),
        };
        let echo = ECHOES.iter().find_map(|start| text.find(start));
        let text = &text[..echo.unwrap_or(text.len())];
        // Redis 6.2 wraps an error inside a script in ERR, and every version so wraps an ACL denial.
        let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
        if says(&FORBIDDEN) {
            Cause::Forbidden.because(format_args!("{text}; {}", remedy("enable", text)))
        } else if error.kind() == ErrorKind::AuthenticationFailed || says(&["NOAUTH", "WRONGPASS"])
        {
            Cause::Password.because(text)
        } else if says(&DENIED) {
            Cause::Permission.because(format_args!("{text}; {}", remedy("grant", text)))
        } else if let Some((_, cause)) = CAUSES.iter().find(|(words, _)| text.contains(words)) {
            cause.because(text)
        } else if error.is_io_error() {
            // Under TLS 1.3 a server rejects a client's certificate only after the handshake.
            Self::refused_certificate(text).unwrap_or(Cause::ConnectionLost.because(text))
        } else {
            Cause::Unexpected.because(text)
        }
    }
}

pub(super) fn says(fault: &Fault, words: &str) -> bool {
    (fault.detail.as_ref()).is_some_and(|detail| detail.contains(words))
}

fn remedy(verb: &str, text: &str) -> String {
    if text.contains("command") && text.contains("script") {
        format!("{verb} each of {COMMANDS}")
    } else if text.contains("command") || verb == "enable" {
        format!("{verb} that command")
    } else {
        format!("{verb} the keys that start with the limiter's prefix, as in ~ratelimit:*")
    }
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
