//! A thread with a Tokio runtime of its own.

use std::sync::mpsc;
use std::{io, thread};

use tokio::runtime::{Builder, Handle, Runtime};

/// The runtime lasts until `serve` returns.
pub(crate) fn with_runtime(
    name: &str,
    serve: impl FnOnce(&Runtime) + Send + 'static,
) -> io::Result<Handle> {
    let (report, started) = mpsc::sync_channel(1);
    // The runtime is built on its thread: dropping one inside a caller's async task panics.
    // Without I/O it might sleep in `parking_lot`, whose list of sleepers a fork corrupts.
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            drop(report.send(Ok(runtime.handle().clone())));
            serve(&runtime);
        }
        Err(error) => drop(report.send(Err(error))),
    };
    thread::Builder::new().name(name.into()).spawn(run)?;
    started.recv().map_err(io::Error::other)?
}
