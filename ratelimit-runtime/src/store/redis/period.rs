//! Lets a drain wait for the jobs queued before it, and for no later one.

use std::sync::{Arc, OnceLock};

use futures_channel::oneshot;

/// The time between two drains. Each job queued in it keeps it alive.
pub(super) struct Period {
    _end: oneshot::Sender<()>,
    /// A later period cannot end before this one.
    next: OnceLock<Arc<Period>>,
}

impl Drop for Period {
    /// Ends the later periods in a loop, since a long chain of them would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.next.take();
        while let Some(mut period) = next.and_then(Arc::into_inner) {
            next = period.next.take();
        }
    }
}

pub(super) struct OpenPeriod {
    period: Arc<Period>,
    ended: oneshot::Receiver<()>,
}

impl Default for OpenPeriod {
    fn default() -> Self {
        let (_end, ended) = oneshot::channel();
        let next = OnceLock::new();
        let period = Arc::new(Period { _end, next });
        Self { period, ended }
    }
}

impl OpenPeriod {
    pub fn hold(&self) -> Arc<Period> {
        Arc::clone(&self.period)
    }

    /// Opens the next period. The receiver is cancelled when all earlier ones have ended.
    pub fn close(&mut self) -> oneshot::Receiver<()> {
        let closed = std::mem::take(self);
        closed.period.next.get_or_init(|| self.hold());
        closed.ended
    }
}
