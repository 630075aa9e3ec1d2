//! What a client is told of a request that is not served, in any protocol.

use http::StatusCode;

use super::ClientIpError;
use super::headers::Headers;
use super::policy::PolicyName;
use crate::{Claim, ErrorKind, RateLimitError, Reason};

#[derive(Debug)]
pub(super) struct Refusal {
    /// `None` if the client's address is unknown.
    pub error: Option<RateLimitError>,
    pub status: StatusCode,
    pub headers: Headers,
    /// The limit that refused. A block is no limit's doing.
    #[cfg_attr(
        not(any(feature = "axum", feature = "actix", feature = "tower")),
        allow(dead_code)
    )]
    pub policy: Option<PolicyName>,
    /// It goes into JSON and `grpc-message` as it is: printable ASCII with no `"`, `\` or `%`. The
    /// error's own text stays out, since it may hold a module path or a Redis address.
    detail: &'static str,
}

impl Refusal {
    /// `stack` is empty where only the error is at hand.
    pub fn new(error: RateLimitError, stack: &[Claim]) -> Self {
        let is_blocked = error.reason() == Some(Reason::Block);
        Self {
            status: status_of(&error),
            headers: Headers::refused(&error, stack),
            policy: (!is_blocked).then(|| PolicyName::of_refusal(&error, stack)),
            detail: match error.kind() {
                _ if is_blocked => "this caller is blocked",
                ErrorKind::Exceeded => "rate limit exceeded",
                ErrorKind::Busy => "too many requests are in flight",
                ErrorKind::Never => "the request costs more than the rate limit can ever allow",
                ErrorKind::Unavailable => "the rate limit cannot be checked right now",
                ErrorKind::Overloaded => {
                    "too many requests are waiting for the rate limit to be checked"
                }
                ErrorKind::Invalid => "the rate limit could not be applied to this request",
            },
            error: Some(error),
        }
    }

    pub fn unknown_client(error: &ClientIpError) -> Self {
        Self {
            error: None,
            status: StatusCode::INTERNAL_SERVER_ERROR,
            headers: Headers::default(),
            policy: None,
            detail: error.0,
        }
    }

    /// The text for the client. A fault of the server's own is logged, or it would be lost.
    pub fn report(&self) -> &'static str {
        match &self.error {
            Some(error) if error.kind() == ErrorKind::Invalid => {
                tracing::error!(%error, "a request failed because its rate limit is invalid");
            }
            Some(_) => {}
            None => tracing::error!("{}", self.detail),
        }
        self.detail
    }
}

pub(super) fn status_of(error: &RateLimitError) -> StatusCode {
    match error.kind() {
        ErrorKind::Exceeded | ErrorKind::Never | ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Unavailable | ErrorKind::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Invalid => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
