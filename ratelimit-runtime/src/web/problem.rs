//! A refusal as an HTTP response, with an RFC 9457 problem for its body.

use http::StatusCode;

use super::ClientIpError;
use super::policy::PolicyName;
use crate::{Claim, ErrorKind, RateLimitError, Reason};

pub(super) const CONTENT_TYPE: &str = "application/problem+json";

/// The error's own text stays out of the body: it may hold a module path or a Redis address.
#[derive(Debug)]
pub(super) struct Problem {
    pub(super) status: StatusCode,
    pub(super) body: Vec<u8>,
}

impl Problem {
    pub(super) fn status_of(error: &RateLimitError) -> StatusCode {
        match error.kind() {
            ErrorKind::Exceeded | ErrorKind::Never | ErrorKind::Busy => {
                StatusCode::TOO_MANY_REQUESTS
            }
            ErrorKind::Unavailable | ErrorKind::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Invalid => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub(super) fn refusal(error: &RateLimitError, stack: &[Claim]) -> Self {
        let status = Self::status_of(error);
        let detail = super::reason::report(error);
        let (kind, title) = match status {
            StatusCode::TOO_MANY_REQUESTS => ("quota-exceeded", "Quota exceeded"),
            StatusCode::SERVICE_UNAVAILABLE => {
                ("temporary-reduced-capacity", "Temporary reduced capacity")
            }
            _ => return Self::internal(detail),
        };
        let mut policy = Vec::new();
        if error.reason() != Some(Reason::Block) {
            PolicyName::of_refusal(error, stack).write_quoted(&mut policy);
        }
        let body: &[&[u8]] = &[
            br#"{"type":"https://iana.org/assignments/http-problem-types#"#,
            kind.as_bytes(),
            br#"","title":""#,
            title.as_bytes(),
            br#"","status":"#,
            status.as_str().as_bytes(),
            br#","detail":""#,
            detail.as_bytes(),
            br#"","violated-policies":["#,
            &policy,
            b"]}",
        ];
        Self {
            status,
            body: body.concat(),
        }
    }

    pub(super) fn unknown_client(error: &ClientIpError) -> Self {
        Self::internal(error.report())
    }

    fn internal(detail: &'static str) -> Self {
        let body =
            format!(r#"{{"title":"Internal Server Error","status":500,"detail":"{detail}"}}"#);
        Self {
            status: StatusCode::INTERNAL_SERVER_ERROR,
            body: body.into_bytes(),
        }
    }

    #[cfg(any(feature = "axum", feature = "tower"))]
    pub(super) fn into_response<B: From<Vec<u8>>>(self) -> http::Response<B> {
        let mut response = http::Response::new(self.body.into());
        *response.status_mut() = self.status;
        let content_type = http::HeaderValue::from_static(CONTENT_TYPE);
        response
            .headers_mut()
            .insert(http::header::CONTENT_TYPE, content_type);
        response
    }
}
