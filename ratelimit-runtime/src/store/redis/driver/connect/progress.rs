//! How an attempt to connect is getting on. Each step that is answered gives the next its time.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::InspectReader;

use crate::model::failure::{Cause, Fault};
use crate::model::time::{Micros, SteadyClock};

#[derive(Clone)]
pub(in super::super) struct Progress {
    clock: SteadyClock,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    stepped_at: Micros,
    has_reply: bool,
    suspicion: Option<Fault>,
}

impl Progress {
    pub fn new(clock: SteadyClock) -> Self {
        let state = Arc::default();
        Self { clock, state }
    }

    /// Notes a step that the server's own process had no part in, such as TCP's handshake.
    pub fn step(&self) {
        self.state.lock().stepped_at = self.clock.now();
    }

    /// Makes a step of whatever arrives on the stream.
    pub fn watch<S>(&self, stream: S) -> impl AsyncRead + AsyncWrite + Unpin + Send + use<S>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send,
    {
        let (clock, state) = (self.clock, Arc::downgrade(&self.state));
        InspectReader::new(stream, move |bytes: &[u8]| {
            if let Some(state) = state.upgrade().filter(|_| !bytes.is_empty()) {
                *state.lock() = State {
                    stepped_at: clock.now(),
                    has_reply: true,
                    suspicion: None,
                };
            }
        })
    }

    pub fn stepped_at(&self) -> Micros {
        self.state.lock().stepped_at
    }

    pub fn has_reply(&self) -> bool {
        self.state.lock().has_reply
    }

    /// Says what it means if nothing more arrives.
    #[cfg(feature = "tls")]
    pub fn suspect(&self, fault: Fault) {
        self.state.lock().suspicion = Some(fault);
    }

    pub fn cause_of_silence(&self) -> Fault {
        let suspicion = self.state.lock().suspicion.clone();
        suspicion.unwrap_or(Cause::Timeout.into())
    }
}
