//! The body and the future of the layer's service, whose insides are free to change.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{Either, Full};

use super::holding::Holding;

/// The inner service's body, or that of a refusal. No caller can name it.
pub(super) type ResponseBody<B> = Holding<Either<B, Full<Bytes>>>;

/// An empty body, which the layers that answer by themselves ask for.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::new(Either::Right(Full::default()), Vec::new())
    }
}

/// The response to one request.
pub struct ResponseFuture<T>(pub(super) BoxFuture<'static, T>);

impl<T> Future for ResponseFuture<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for ResponseFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
