//! A response's body that holds its call's slots until it ends or the client leaves.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::Slot;

pin_project_lite::pin_project! {
    #[derive(Debug)]
    pub struct Holding<B> {
        #[pin]
        body: B,
        slots: Vec<Slot>,
    }
}

impl<B> Holding<B> {
    pub(super) fn new(body: B, slots: Vec<Slot>) -> Self {
        Self { body, slots }
    }

    /// A server may keep a body that has ended for as long as its connection lasts.
    fn poll_with<T, E>(
        self: Pin<&mut Self>,
        poll: impl FnOnce(Pin<&mut B>) -> Poll<Option<Result<T, E>>>,
    ) -> Poll<Option<Result<T, E>>> {
        let this = self.project();
        let polled = poll(this.body);
        if let Poll::Ready(None | Some(Err(_))) = polled {
            this.slots.clear();
        }
        polled
    }
}

#[cfg(any(feature = "axum", feature = "tower"))]
impl<B: http_body::Body> http_body::Body for Holding<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<B::Data>, B::Error>>> {
        self.poll_with(|body| body.poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> http_body::SizeHint {
        self.body.size_hint()
    }
}

#[cfg(feature = "actix")]
impl<B: actix_web::body::MessageBody> actix_web::body::MessageBody for Holding<B> {
    type Error = B::Error;

    fn size(&self) -> actix_web::body::BodySize {
        self.body.size()
    }

    fn poll_next(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<actix_web::web::Bytes, B::Error>>> {
        self.poll_with(|body| body.poll_next(cx))
    }

    fn try_into_bytes(self) -> Result<actix_web::web::Bytes, Self> {
        let Self { body, slots } = self;
        body.try_into_bytes().map_err(|body| Self { body, slots })
    }
}
