//! A layer that limits every request to an HTTP router or a gRPC server.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, mem};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use http_body_util::{Either, Full};
use smallvec::SmallVec;
use tower_layer::Layer;
use tower_service::Service;

use super::client_ip::peer;
use super::headers::Headers;
use super::opaque::{ResponseBody, ResponseFuture};
use super::refusal::Refusal;
use super::{ClientIp, ClientIpError};
use crate::api::admit::admit;
use crate::{Claim, Limiter, RateLimitError, Slot};

type Stack = SmallVec<[Claim; 1]>;
type ClaimsOf = dyn Fn(&Parts) -> Result<Stack, ClientIpError> + Send + Sync;
type Refuse = dyn Fn(&RateLimitError) -> Response<Full<Bytes>> + Send + Sync;

/// Limits every request to the service inside it, and answers as the `http` flag does.
///
/// A request whose content type is gRPC is refused with a gRPC status instead of a 429, so one
/// layer serves an axum router, a tonic server, or both on one port.
///
/// ```
/// use http::request::Parts;
/// use ratelimit_runtime::{Limiter, Quota, RateLimitLayer};
///
/// static SITE: Limiter = Limiter::new("site", Quota::per_minute(600));
///
/// let by_address = RateLimitLayer::per_client_ip(SITE.clone());
/// let by_path = RateLimitLayer::new(|request: &Parts| SITE.claim(request.uri.path()));
/// ```
#[derive(Clone)]
pub struct RateLimitLayer {
    claims: Arc<ClaimsOf>,
    refuse: Option<Arc<Refuse>>,
}

impl RateLimitLayer {
    /// Charges each request what `claims` makes of its head: one [`Claim`], several that pass or
    /// fail together, or none. See [`RequestClaims`].
    pub fn new<C: RequestClaims>(claims: impl Fn(&Parts) -> C + Send + Sync + 'static) -> Self {
        Self {
            claims: Arc::new(move |request| claims(request).into_stack()),
            refuse: None,
        }
    }

    /// Gives each [`ClientIp`] its own budget of `limiter`. The trusted proxies and the header
    /// style are those of the limiter's own runtime, if it has one.
    ///
    /// The peer is found through the `axum` or the `tonic` feature. On another server, put its
    /// `SocketAddr` in the request's extensions.
    pub fn per_client_ip(limiter: Limiter) -> Self {
        Self::new(move |request| {
            let runtime = limiter.runtime.as_ref();
            ClientIp::resolve(runtime, peer(&request.extensions), &request.headers)
                .map(|ip| limiter.claim(ip))
        })
    }

    /// Answers refused HTTP requests with the response of `refuse`, to which the rate-limit headers
    /// are added. gRPC requests keep their status.
    #[must_use]
    pub fn on_refusal<B: Into<Bytes>>(
        mut self,
        refuse: impl Fn(&RateLimitError) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        self.refuse = Some(Arc::new(move |error| {
            refuse(error).map(|body| Full::new(body.into()))
        }));
        self
    }

    fn refuse<B>(&self, request: &Parts, refusal: Refusal) -> Response<ResponseBody<B>> {
        let response = match (grpc_content_type(request), &self.refuse, &refusal.error) {
            (Some(content_type), ..) => trailers_only(&refusal, content_type),
            (None, Some(refuse), Some(error)) => {
                let own = refuse(error);
                refusal.complete(own)
            }
            _ => refusal.into_response(),
        };
        response.map(|body| ResponseBody::new(Either::Right(body), Vec::new()))
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer").finish_non_exhaustive()
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimitService<S>;

    fn layer(&self, inner: S) -> RateLimitService<S> {
        RateLimitService {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`RateLimitLayer`] makes.
#[derive(Clone, Debug)]
pub struct RateLimitService<S> {
    inner: S,
    layer: RateLimitLayer,
}

impl<S, In, Out> Service<Request<In>> for RateLimitService<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    In: Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // Readiness belongs to the instance that was polled, so that one takes the request.
        let unpolled = self.clone();
        let Self { mut inner, layer } = mem::replace(self, unpolled);
        ResponseFuture(Box::pin(async move {
            let (head, body) = request.into_parts();
            let stack = match (layer.claims)(&head) {
                Ok(stack) => stack,
                Err(error) => return Ok(layer.refuse(&head, Refusal::unknown_client(&error))),
            };
            let (headers, slots) = match admit(&stack[..]).await {
                Ok(permits) => {
                    let headers = Headers::admitted(&permits);
                    let slots = permits.into_iter().filter(|permit| permit.is_for_slots);
                    (headers, slots.map(Slot::new).collect())
                }
                Err(error) => return Ok(layer.refuse(&head, Refusal::new(error, &stack))),
            };
            drop(stack);
            let mut response = inner.call(Request::from_parts(head, body)).await?;
            headers.write_to(response.headers_mut());
            Ok(response.map(|body| ResponseBody::new(Either::Left(body), slots)))
        }))
    }
}

/// The content type to answer in, if the request is gRPC or gRPC-Web.
fn grpc_content_type(request: &Parts) -> Option<HeaderValue> {
    let asked = request.headers.get(CONTENT_TYPE)?.as_bytes();
    let begins = |prefix: &&str| {
        let start = asked.get(..prefix.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    [
        "application/grpc-web-text",
        "application/grpc-web",
        "application/grpc",
    ]
    .into_iter()
    .find(begins)
    .map(HeaderValue::from_static)
}

/// gRPC's form for a call that fails before any message: a 200 with the status in its headers.
fn trailers_only(refusal: &Refusal, content_type: HeaderValue) -> Response<Full<Bytes>> {
    let mut response = Response::default();
    let headers = response.headers_mut();
    *headers = refusal.grpc_metadata();
    headers.insert(CONTENT_TYPE, content_type);
    headers.insert("grpc-status", refusal.grpc_code().into());
    headers.insert("grpc-message", HeaderValue::from_static(refusal.report()));
    response
}

/// What the function given to [`RateLimitLayer::new`] may return.
///
/// | type | meaning |
/// | --- | --- |
/// | [`Claim`] | one limit |
/// | `[Claim; N]`, `Vec<Claim>` | several, all or nothing |
/// | [`SlotClaim`](crate::SlotClaim) | slots, held until the response's body ends or the client leaves |
/// | `Option<_>` | `None` lets the request through unlimited |
/// | `Result<_, ClientIpError>` | an error is answered with a 500 |
pub trait RequestClaims: sealed::IntoStack {}

impl<C: sealed::IntoStack> RequestClaims for C {}

mod sealed {
    use super::{Claim, ClientIpError, Stack};

    pub trait IntoStack {
        fn into_stack(self) -> Result<Stack, ClientIpError>;
    }

    impl IntoStack for Claim {
        fn into_stack(self) -> Result<Stack, ClientIpError> {
            Ok(Stack::from_buf([self]))
        }
    }

    impl IntoStack for crate::SlotClaim {
        fn into_stack(self) -> Result<Stack, ClientIpError> {
            Ok(self.0)
        }
    }

    impl<const N: usize> IntoStack for [Claim; N] {
        fn into_stack(self) -> Result<Stack, ClientIpError> {
            Ok(self.into_iter().collect())
        }
    }

    impl IntoStack for Vec<Claim> {
        fn into_stack(self) -> Result<Stack, ClientIpError> {
            Ok(self.into())
        }
    }

    impl<C: IntoStack> IntoStack for Option<C> {
        fn into_stack(self) -> Result<Stack, ClientIpError> {
            self.map_or_else(|| Ok(Stack::new()), C::into_stack)
        }
    }

    impl<C: IntoStack> IntoStack for Result<C, ClientIpError> {
        fn into_stack(self) -> Result<Stack, ClientIpError> {
            self?.into_stack()
        }
    }
}
