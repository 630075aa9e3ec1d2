//! Starts a lane's task, and sees that its work goes on should the task die.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::Duration;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};

use super::inbox::Inbox;
use super::lane::Lane;
use super::settings::Settings;
use super::task;
use crate::telemetry;

/// Keeps a task that panics at once from spinning.
const REST: Duration = Duration::from_millis(10);

/// Closes the inbox when the hosted task ends, by a panic or with its runtime. Later jobs then go
/// to the driver's own thread.
struct Hosted(Arc<Inbox>);

impl Drop for Hosted {
    fn drop(&mut self) {
        self.0.close();
        self.0.take(&mut Vec::new(), Waker::noop());
    }
}

pub(super) fn on_host(settings: &Arc<Settings>, host: &Handle) -> Arc<Inbox> {
    let inbox = Arc::new(Inbox::new(settings.queue_capacity));
    let (settings, hosted) = (Arc::clone(settings), Hosted(Arc::clone(&inbox)));
    host.spawn(async move {
        let hosted = hosted;
        task::run(settings, Lane::Hosted, &hosted.0).await;
    });
    inbox
}

pub(super) fn on_own_thread(settings: &Arc<Settings>) -> io::Result<Arc<Inbox>> {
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
        let run = || runtime.block_on(task::run(Arc::clone(&settings), Lane::Own, &served));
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
