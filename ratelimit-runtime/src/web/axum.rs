//! axum's extractor and response traits.

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use http::request::Parts;

use super::holding::Holding;
use super::refusal::Refusal;
use super::{ClientIp, ClientIpError, Limited};
use crate::RateLimitError;

impl<T: IntoResponse> IntoResponse for Limited<T> {
    fn into_response(self) -> Response {
        let (response, headers) = match self.outcome {
            Ok(admitted) => admitted,
            Err(refusal) => return refusal.into_response(),
        };
        let mut response = response.into_response();
        headers.write_to(response.headers_mut());
        if self.slots.is_empty() {
            return response;
        }
        response.map(|body| Body::new(Holding::new(body, self.slots)))
    }
}

/// The refusal that the `http` flag sends. The error stays in the response's extensions, for
/// middleware that wants to answer differently:
///
/// ```
/// use axum::response::{IntoResponse, Response};
/// use axum::{Router, middleware::map_response};
/// use ratelimit_runtime::RateLimitError;
///
/// async fn restyle(response: Response) -> Response {
///     if response.extensions().get::<RateLimitError>().is_none() {
///         return response;
///     }
///     let (mut head, _) = response.into_parts();
///     head.headers.remove("content-type");
///     head.headers.remove("content-length");
///     (head, "slow down").into_response()
/// }
///
/// let app: Router = Router::new().layer(map_response(restyle));
/// ```
impl IntoResponse for RateLimitError {
    fn into_response(self) -> Response {
        Refusal::new(self, &[]).into_response()
    }
}

impl<S: Sync> FromRequestParts<S> for ClientIp {
    type Rejection = ClientIpError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ClientIpError> {
        Self::try_from(&*request)
    }
}

impl IntoResponse for ClientIpError {
    fn into_response(self) -> Response {
        Refusal::unknown_client(&self).into_response()
    }
}
