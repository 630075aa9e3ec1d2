//! Starts the driver's thread, and its task again after a panic.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use tokio::runtime::Builder;

use super::inbox::Inbox;
use super::settings::Settings;
use super::task;
use crate::telemetry;

/// Keeps a task that panics at once from spinning.
const REST: Duration = Duration::from_millis(10);

pub(super) fn thread(settings: &Arc<Settings>) -> io::Result<Arc<Inbox>> {
    let inbox = Arc::new(Inbox::new(settings.queue_capacity));
    let (settings, served) = (Arc::clone(settings), Arc::clone(&inbox));
    // The runtime is built on its thread: dropping one inside a caller's async task panics.
    let (report, started) = mpsc::sync_channel(1);
    let serve = move || {
        let runtime = match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => return drop(report.send(error)),
        };
        drop(report);
        let run = || runtime.block_on(task::run(Arc::clone(&settings), &served));
        while catch_unwind(AssertUnwindSafe(run)).is_err() {
            telemetry::defer(|| tracing::error!("the Redis driver panicked, and starts again"));
            thread::sleep(REST);
        }
    };
    thread::Builder::new()
        .name("ratelimit-driver".into())
        .spawn(serve)?;
    started.recv().map_or(Ok(inbox), Err)
}
