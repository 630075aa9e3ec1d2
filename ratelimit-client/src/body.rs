//! A response's body, whose start may have been read already.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;

/// No more of a refusal is read than this, and the rest of the frame that passes it.
const MAX_READ: usize = 16 * 1024;
const MAX_FRAMES: usize = 256;

/// The body of a provider's response, whole, though its start may have been looked at.
pub struct ResponseBody<B: Body> {
    read: VecDeque<Result<Frame<Bytes>, B::Error>>,
    /// `None` once it has ended.
    rest: Option<Pin<Box<B>>>,
}

impl<B: Body> Unpin for ResponseBody<B> {}

impl<B: Body<Data = Bytes>> ResponseBody<B> {
    pub(crate) fn new(body: B) -> Self {
        Self {
            read: VecDeque::new(),
            rest: Some(Box::pin(body)),
        }
    }

    pub(crate) async fn peek(&mut self) -> Vec<u8> {
        let mut start = Vec::new();
        while start.len() < MAX_READ
            && self.read.len() < MAX_FRAMES
            && let Some(rest) = &mut self.rest
        {
            let frame = rest.frame().await;
            match &frame {
                Some(Ok(frame)) => {
                    start.extend(frame.data_ref().into_iter().flatten().take(MAX_READ))
                }
                _ => self.rest = None,
            }
            self.read.extend(frame);
        }
        start
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match (self.read.pop_front(), &mut self.rest) {
            (None, Some(rest)) => rest.as_mut().poll_frame(cx),
            (frame, _) => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.rest.as_ref().is_none_or(|rest| rest.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let data = self.read.iter().flatten().filter_map(Frame::data_ref);
        let read: u64 = data.map(|data| data.len() as u64).sum();
        let rest = (self.rest.as_ref()).map_or(SizeHint::with_exact(0), |rest| rest.size_hint());
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(read));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(read));
        }
        hint
    }
}

impl<B: Body> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
