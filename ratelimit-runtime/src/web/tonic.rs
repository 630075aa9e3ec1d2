//! Conversions that let a tonic method take the plain attribute.

use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Status};

use super::grpc::GrpcStatus;
use super::{ClientIp, ClientIpError};
use crate::RateLimitError;

/// `RESOURCE_EXHAUSTED` with `grpc-retry-pushback-ms`, or `UNAVAILABLE` when the limit could not be
/// checked.
impl From<RateLimitError> for Status {
    fn from(error: RateLimitError) -> Self {
        status(GrpcStatus::refusal(&error, &[]))
    }
}

impl<T> TryFrom<&Request<T>> for ClientIp {
    type Error = ClientIpError;

    fn try_from(request: &Request<T>) -> Result<Self, ClientIpError> {
        Self::of_request(None, request.extensions(), request.metadata().as_ref())
    }
}

impl From<ClientIpError> for Status {
    fn from(error: ClientIpError) -> Self {
        status(GrpcStatus::unknown_client(&error))
    }
}

fn status(status: GrpcStatus) -> Status {
    let metadata = MetadataMap::from_headers(status.metadata);
    Status::with_metadata(Code::from_i32(status.code), status.message, metadata)
}
