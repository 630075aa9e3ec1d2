//! A node's connection, and the flights on it.

use std::sync::Arc;

use futures_util::future::AbortHandle;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;

use crate::model::time::Micros;
use crate::store::redis::driver::batch::Batch;
use crate::store::redis::driver::connect::Progress;
use crate::store::redis::driver::window::{Departure, Window};
use crate::store::redis::endpoint::Topology;
use crate::store::redis::job::Job;

/// Cancels a future of the task's when dropped.
pub(in super::super) struct Running(pub AbortHandle);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Default)]
pub(in super::super) enum Link {
    #[default]
    Down,
    Connecting {
        since: Micros,
        progress: Arc<Mutex<Progress>>,
        _attempt: Running,
    },
    Up(Box<Open>),
}

pub(in super::super) struct Open {
    pub commands: MultiplexedConnection,
    pub topology: Topology,
    pub window: Window,
    /// Takes no more work, and closes once the fate of what it has sent is known.
    pub is_retiring: bool,
    /// This process was frozen with flights on it, so its silence says nothing of the server.
    pub is_stale: bool,
    pub _io: Running,
    pub _watch: Running,
}

/// The commands that are written together, and whose replies are read together.
pub(in super::super) struct Flight {
    pub id: u64,
    pub batches: Vec<Batch>,
    pub departure: Departure,
}

impl Link {
    pub fn open(&self) -> Option<&Open> {
        match self {
            Self::Up(open) => Some(open),
            _ => None,
        }
    }

    /// `None` unless it is connecting.
    pub fn progress(&self) -> Option<Progress> {
        match self {
            Self::Connecting { progress, .. } => Some(progress.lock().clone()),
            _ => None,
        }
    }
}

impl Flight {
    pub fn jobs(&mut self) -> impl Iterator<Item = &mut Job> {
        (self.batches.iter_mut()).flat_map(|batch| batch.jobs.iter_mut().map(|(job, _)| job))
    }
}
