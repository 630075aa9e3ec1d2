//! Conversions that let a tonic method take the plain attribute.

use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Status};

use super::client_ip::peer;
use super::refusal::Refusal;
use super::{ClientIp, ClientIpError};
use crate::RateLimitError;

/// `RESOURCE_EXHAUSTED` with `grpc-retry-pushback-ms`, or `UNAVAILABLE` when the limit could not be
/// checked.
impl From<RateLimitError> for Status {
    fn from(error: RateLimitError) -> Self {
        status(Refusal::new(error, &[]))
    }
}

impl<T> TryFrom<&Request<T>> for ClientIp {
    type Error = ClientIpError;

    fn try_from(request: &Request<T>) -> Result<Self, ClientIpError> {
        Self::resolve(
            None,
            peer(request.extensions()),
            request.metadata().as_ref(),
        )
    }
}

impl From<ClientIpError> for Status {
    fn from(error: ClientIpError) -> Self {
        status(Refusal::unknown_client(&error))
    }
}

fn status(refusal: Refusal) -> Status {
    let metadata = MetadataMap::from_headers(refusal.grpc_metadata());
    Status::with_metadata(
        Code::from_i32(refusal.grpc_code()),
        refusal.report(),
        metadata,
    )
}
