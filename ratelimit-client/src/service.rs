//! A provider in front of a tower service.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use tower_layer::Layer;
use tower_service::Service;

use crate::body::ResponseBody;
use crate::budget::Demand;
use crate::exchange::{self, Transport};
use crate::provider::Provider;

/// A longer body, or one of unknown length, is streamed and so sent only once.
const MAX_KEPT: u64 = 8 << 20;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Outcome<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;

/// A service behind a [`Provider`]. It takes `http`'s requests or, with that feature, reqwest's.
#[derive(Clone, Debug)]
pub struct ProviderService<S> {
    provider: Arc<Provider>,
    inner: S,
}

impl<S> Layer<S> for Provider {
    type Service = ProviderService<S>;

    fn layer(&self, inner: S) -> ProviderService<S> {
        let provider = Arc::new(self.clone());
        ProviderService { provider, inner }
    }
}

/// The inner service is readied only now, so that a request holds none of its capacity while it waits.
async fn call<S, R>(service: &mut S, request: R) -> Result<S::Response, BoxError>
where
    S: Service<R, Error: Into<BoxError>>,
{
    poll_fn(|cx| service.poll_ready(cx).map_err(Into::into)).await?;
    service.call(request).await.map_err(Into::into)
}

enum Payload<B> {
    Kept(Bytes),
    Streamed(B),
}

struct Http<S, B>(S, PhantomData<fn(B)>);

impl<S, B, R> Transport for Http<S, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: Send> + Send,
    B: From<Bytes> + Send,
    R: Body<Data = Bytes>,
{
    type Request = Request<Payload<B>>;
    type Body = R;
    type Error = BoxError;

    fn headers(request: &mut Self::Request) -> &mut HeaderMap {
        request.headers_mut()
    }

    fn copy(request: &Self::Request) -> Option<Self::Request> {
        let Payload::Kept(bytes) = request.body() else {
            return None;
        };
        let mut copy = Request::new(Payload::Kept(bytes.clone()));
        (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
        (*copy.version_mut(), *copy.headers_mut()) = (request.version(), request.headers().clone());
        *copy.extensions_mut() = request.extensions().clone();
        Some(copy)
    }

    async fn send(&mut self, request: Self::Request) -> Result<Response<R>, BoxError> {
        let request = request.map(|payload| match payload {
            Payload::Kept(bytes) => bytes.into(),
            Payload::Streamed(body) => body,
        });
        call(&mut self.0, request).await
    }

    fn not_sent(error: impl std::error::Error + Send + Sync + 'static) -> BoxError {
        error.into()
    }
}

impl<S, B, R> Service<Request<B>> for ProviderService<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + From<Bytes> + Send + 'static,
    R: Body<Data = Bytes, Error: Send> + Send + 'static,
{
    type Response = Response<ResponseBody<R>>;
    type Error = BoxError;
    type Future = Outcome<Self::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { provider, inner } = self.clone();
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let (payload, bytes) = match body.size_hint().exact() {
                Some(..=MAX_KEPT) => {
                    let bytes = body.collect().await.map_err(Into::into)?.to_bytes();
                    (Payload::Kept(bytes.clone()), Some(bytes))
                }
                _ => (Payload::Streamed(body), None),
            };
            let demand = Demand::new(&provider, &parts, bytes.as_deref());
            let request = Request::from_parts(parts, payload);
            exchange::run(demand, Http(inner, PhantomData), request).await
        })
    }
}

#[cfg(feature = "reqwest")]
mod for_reqwest {
    use reqwest::{Request, Response};

    use super::{BoxError, Context, Outcome, Poll, ProviderService, Service, call};
    use crate::middleware::{self, Sender};

    struct Inner<S>(S);

    impl<S> Sender for Inner<S>
    where
        S: Service<Request, Response = Response, Error: Into<BoxError>, Future: Send> + Send,
    {
        type Error = BoxError;

        async fn send(&mut self, request: Request) -> Result<Response, BoxError> {
            call(&mut self.0, request).await
        }

        fn not_sent(error: impl std::error::Error + Send + Sync + 'static) -> BoxError {
            error.into()
        }
    }

    /// Such a request shows no extensions, so it has the default priority and cost.
    impl<S> Service<Request> for ProviderService<S>
    where
        S: Service<Request, Response = Response, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + 'static,
    {
        type Response = Response;
        type Error = BoxError;
        type Future = Outcome<Response>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, request: Request) -> Self::Future {
            let Self { provider, inner } = self.clone();
            let extensions = http::Extensions::new();
            Box::pin(
                async move { middleware::run(&provider, request, extensions, Inner(inner)).await },
            )
        }
    }
}
