//! Keeps track of the operations that no caller waits for, so that `flush` can.

use std::mem;
use std::sync::{Arc, OnceLock};

use futures_channel::oneshot;
use parking_lot::Mutex;

use crate::model::failure::Failure;
use crate::store::redis::driver::{self, Outcome};
use crate::telemetry::metrics;

pub(super) struct Outbox {
    open: Mutex<(Arc<Period>, oneshot::Receiver<()>)>,
    /// Why a refund or a debt was lost, since this was last asked.
    loss: Arc<Mutex<Option<Failure>>>,
}

/// The time between two drains. Each operation begun in it keeps it alive.
pub(super) struct Period {
    _end: oneshot::Sender<()>,
    /// A later period cannot end before this one.
    next: OnceLock<Arc<Period>>,
}

impl Period {
    fn start() -> (Arc<Self>, oneshot::Receiver<()>) {
        let (_end, ended) = oneshot::channel();
        let next = OnceLock::new();
        (Arc::new(Self { _end, next }), ended)
    }
}

/// A refund or a debt under way. It is lost unless Redis answers before this is dropped.
pub(super) struct Settlement {
    failure: Option<Failure>,
    is_answered: bool,
    loss: Arc<Mutex<Option<Failure>>>,
    _period: Arc<Period>,
}

impl Settlement {
    pub fn conclude(mut self, outcome: Outcome) {
        (self.is_answered, self.failure) = (outcome.is_ok(), outcome.err());
    }
}

impl Drop for Settlement {
    fn drop(&mut self) {
        if !self.is_answered {
            metrics::lost_settlement();
            *self.loss.lock() = Some(self.failure.take().unwrap_or_else(driver::stopped));
        }
    }
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            open: Mutex::new(Period::start()),
            loss: Arc::default(),
        }
    }

    /// A drain waits until this is dropped.
    pub fn hold(&self) -> Arc<Period> {
        Arc::clone(&self.open.lock().0)
    }

    pub fn settlement(&self) -> Settlement {
        Settlement {
            failure: None,
            is_answered: false,
            loss: Arc::clone(&self.loss),
            _period: self.hold(),
        }
    }

    /// Waits for all that has begun so far, and not for what begins meanwhile.
    pub async fn drain(&self) {
        let ended = {
            let mut open = self.open.lock();
            let (period, ended) = mem::replace(&mut *open, Period::start());
            period.next.get_or_init(|| Arc::clone(&open.0));
            ended
        };
        let _ = ended.await;
    }

    pub fn take_loss(&self) -> Option<Failure> {
        self.loss.lock().take()
    }
}
