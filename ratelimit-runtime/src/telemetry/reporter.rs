//! The thread that calls the application's `tracing` subscriber and metrics recorder.
//!
//! Those may block, panic or call a limited function. So no code that holds one of our locks, or
//! runs on the driver or the scheduler, calls them itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::select;
use once_cell::sync::Lazy;

use crate::model::per_process::PerProcess;
use crate::model::timer;

/// Reports beyond this many are dropped while the subscriber is blocked.
const BACKLOG: usize = 1_024;

/// The longest that a caller waits for the subscriber.
const PATIENCE: Duration = Duration::from_millis(100);

type Report = Box<dyn FnOnce() + Send>;

static REPORTS: Lazy<PerProcess<SyncSender<Report>>> = Lazy::new(|| PerProcess::new(start()));

fn start() -> SyncSender<Report> {
    let (sender, reports) = sync_channel::<Report>(BACKLOG);
    let run = move || {
        for report in reports {
            let _ = catch_unwind(AssertUnwindSafe(report));
        }
    };
    // Without a thread there are no reports, and limits go on working.
    let _ = thread::Builder::new()
        .name("ratelimit-reporter".into())
        .spawn(run);
    sender
}

/// Runs `report` on the reporter's thread, after those deferred before it. It never waits.
pub(crate) fn defer(report: impl FnOnce() + Send + 'static) {
    let _ = REPORTS.get(start).try_send(Box::new(report));
}

/// Waits briefly for the reports deferred so far, since the program may be about to exit.
pub(crate) async fn catch_up() {
    let (done, reached) = oneshot::channel::<()>();
    defer(move || drop(done));
    select(reached, pin!(timer::sleep(PATIENCE))).await;
}
