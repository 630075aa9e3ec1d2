//! A refusal as a gRPC status. A bare 429 would reach a gRPC client as `UNAVAILABLE`.

use http::{HeaderMap, StatusCode};

use super::refusal::Refusal;
use crate::ErrorKind;

const RESOURCE_EXHAUSTED: i32 = 8;
const INTERNAL: i32 = 13;
const UNAVAILABLE: i32 = 14;

const DO_NOT_RETRY: i32 = -1;

impl Refusal {
    pub fn grpc_code(&self) -> i32 {
        match self.status {
            StatusCode::TOO_MANY_REQUESTS => RESOURCE_EXHAUSTED,
            StatusCode::SERVICE_UNAVAILABLE => UNAVAILABLE,
            _ => INTERNAL,
        }
    }

    pub fn grpc_metadata(&self) -> HeaderMap {
        let mut metadata = HeaderMap::new();
        self.headers.write_to(&mut metadata);
        if let Some(error) = &self.error
            && matches!(error.kind(), ErrorKind::Exceeded | ErrorKind::Never)
        {
            // The trailer is a signed 32-bit number of milliseconds, which ends short of 25 days.
            let pushback = error.retry_after().map_or(DO_NOT_RETRY, |wait| {
                i32::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(i32::MAX)
            });
            metadata.insert("grpc-retry-pushback-ms", pushback.into());
        }
        metadata
    }
}
