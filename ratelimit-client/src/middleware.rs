//! A provider in front of reqwest.

use http::{Extensions, HeaderMap};
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{Error, Middleware, Next};

use crate::budget::Demand;
use crate::exchange::{self, Transport};
use crate::provider::Provider;

/// Sends one of reqwest's requests.
pub(crate) trait Sender: Send {
    type Error;

    fn send(
        &mut self,
        request: Request,
    ) -> impl Future<Output = Result<Response, Self::Error>> + Send;

    fn not_sent(error: impl std::error::Error + Send + Sync + 'static) -> Self::Error;
}

struct Reqwest<S>(S);

/// A response loses its URL on the way to `http`'s type and back.
#[derive(Clone)]
struct FinalUrl(Url);

impl<S: Sender> Transport for Reqwest<S> {
    type Request = Request;
    type Body = Body;
    type Error = S::Error;

    fn headers(request: &mut Request) -> &mut HeaderMap {
        request.headers_mut()
    }

    fn copy(request: &Request) -> Option<Request> {
        request.try_clone()
    }

    async fn send(&mut self, request: Request) -> Result<http::Response<Body>, S::Error> {
        let mut response = self.0.send(request).await?;
        let url = FinalUrl(response.url().clone());
        response.extensions_mut().insert(url);
        Ok(response.into())
    }

    fn not_sent(error: impl std::error::Error + Send + Sync + 'static) -> S::Error {
        S::not_sent(error)
    }
}

pub(crate) async fn run<S: Sender>(
    provider: &Provider,
    request: Request,
    extensions: Extensions,
    sender: S,
) -> Result<Response, S::Error> {
    let (mut parts, ()) = http::Request::new(()).into_parts();
    parts.uri = request.url().as_str().parse().unwrap_or_default();
    (parts.method, parts.headers) = (request.method().clone(), request.headers().clone());
    parts.extensions = extensions;
    let demand = Demand::new(provider, &parts, request.body().and_then(Body::as_bytes));

    let mut response = exchange::run(demand, Reqwest(sender), request).await?;
    if let Some(FinalUrl(url)) = response.extensions_mut().remove()
        && let Ok(with_url) = http::Response::builder().url(url).body(())
    {
        response
            .extensions_mut()
            .extend(with_url.into_parts().0.extensions);
    }
    Ok(response.map(Body::wrap).into())
}

impl Sender for (Next<'_>, &mut Extensions) {
    type Error = Error;

    async fn send(&mut self, request: Request) -> Result<Response, Error> {
        self.0.clone().run(request, self.1).await
    }

    fn not_sent(error: impl std::error::Error + Send + Sync + 'static) -> Error {
        Error::middleware(error)
    }
}

#[async_trait::async_trait]
impl Middleware for Provider {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        run(self, request, extensions.clone(), (next, extensions)).await
    }
}
