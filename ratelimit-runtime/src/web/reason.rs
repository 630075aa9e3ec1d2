//! Why a call was refused, in words fit for a client.

use crate::{ErrorKind, RateLimitError, Reason};

/// The text goes into JSON and `grpc-message` as it is: printable ASCII with no `"`, `\` or `%`.
///
/// An invalid limit is the server's fault and the client is not told which, so it is logged here,
/// where the error would otherwise be lost.
pub(super) fn report(error: &RateLimitError) -> &'static str {
    match error.kind() {
        _ if error.reason() == Some(Reason::Block) => "this caller is blocked",
        ErrorKind::Exceeded => "rate limit exceeded",
        ErrorKind::Busy => "too many requests are in flight",
        ErrorKind::Never => "the request costs more than the rate limit can ever allow",
        ErrorKind::Unavailable => "the rate limit cannot be checked right now",
        ErrorKind::Overloaded => "too many requests are waiting for the rate limit to be checked",
        ErrorKind::Invalid => {
            tracing::error!(%error, "a request failed because its rate limit is invalid");
            "the rate limit could not be applied to this request"
        }
    }
}
