//! An attempt to connect, and its progress. Each step that is answered gives the next its time.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::aio::AsyncStream;
use tokio_util::io::InspectReader;

use super::Stream;
use crate::model::failure::Fault;
use crate::model::time::Micros;
use crate::store::redis::driver::settings::Settings;

#[derive(Clone)]
pub(in super::super) struct Attempt {
    pub settings: Arc<Settings>,
    pub progress: Arc<Mutex<Progress>>,
}

#[derive(Clone, Default)]
pub(in super::super) struct Progress {
    pub stepped_at: Micros,
    pub has_reply: bool,
    /// What it means if nothing more arrives.
    pub suspicion: Option<Fault>,
}

impl Attempt {
    pub fn new(settings: &Arc<Settings>) -> Self {
        Self {
            settings: Arc::clone(settings),
            progress: Arc::default(),
        }
    }

    /// Notes a step that the server's own process had no part in, such as TCP's handshake.
    pub(super) fn step(&self) {
        self.progress.lock().stepped_at = self.settings.clock.now();
    }

    /// Makes a step of whatever arrives on the stream.
    pub(super) fn watch(&self, stream: impl AsyncStream + Send + 'static) -> Stream {
        let (clock, progress) = (self.settings.clock, Arc::downgrade(&self.progress));
        Box::pin(InspectReader::new(stream, move |bytes: &[u8]| {
            if let Some(progress) = progress.upgrade().filter(|_| !bytes.is_empty()) {
                *progress.lock() = Progress {
                    stepped_at: clock.now(),
                    has_reply: true,
                    suspicion: None,
                };
            }
        }))
    }
}
