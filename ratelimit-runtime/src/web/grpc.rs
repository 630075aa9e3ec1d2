//! A refusal as a gRPC status. A bare 429 would reach a gRPC client as `UNAVAILABLE`.

use http::{HeaderMap, HeaderName};

use super::headers::Headers;
use super::{ClientIpError, reason};
use crate::{Claim, ErrorKind, RateLimitError};

const RESOURCE_EXHAUSTED: i32 = 8;
const INTERNAL: i32 = 13;
const UNAVAILABLE: i32 = 14;

const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
const DO_NOT_RETRY: i32 = -1;

#[derive(Debug)]
pub(super) struct GrpcStatus {
    pub(super) code: i32,
    pub(super) message: &'static str,
    pub(super) metadata: HeaderMap,
}

impl GrpcStatus {
    pub(super) fn refusal(error: &RateLimitError, stack: &[Claim]) -> Self {
        let (code, pushback) = match error.kind() {
            ErrorKind::Exceeded | ErrorKind::Never => (RESOURCE_EXHAUSTED, Some(pushback(error))),
            ErrorKind::Busy => (RESOURCE_EXHAUSTED, None),
            ErrorKind::Unavailable | ErrorKind::Overloaded => (UNAVAILABLE, None),
            ErrorKind::Invalid => (INTERNAL, None),
        };
        let mut metadata = HeaderMap::new();
        Headers::refused(error, stack).write_to(&mut metadata);
        if let Some(milliseconds) = pushback {
            metadata.insert(PUSHBACK, milliseconds.into());
        }
        Self {
            code,
            message: reason::report(error),
            metadata,
        }
    }

    pub(super) fn unknown_client(error: &ClientIpError) -> Self {
        Self {
            code: INTERNAL,
            message: error.report(),
            metadata: HeaderMap::new(),
        }
    }
}

/// The trailer is a signed 32-bit number of milliseconds, which ends short of 25 days.
fn pushback(error: &RateLimitError) -> i32 {
    error.retry_after().map_or(DO_NOT_RETRY, |wait| {
        i32::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(i32::MAX)
    })
}
