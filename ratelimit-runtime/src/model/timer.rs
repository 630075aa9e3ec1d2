//! Sleeping on any executor, or none. A forked child starts a timer thread of its own.

use std::future::pending;
use std::pin::pin;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::select;
use once_cell::sync::{Lazy, OnceCell};
use tokio::runtime::{Builder, Handle};

use super::per_process::PerProcess;

static TIMER: Lazy<PerProcess<OnceCell<Handle>>> = Lazy::new(|| PerProcess::new(OnceCell::new()));

fn start() -> Result<Handle, mpsc::RecvError> {
    // The runtime is built on its thread: dropping one inside a caller's async task panics.
    let (report, started) = mpsc::sync_channel(1);
    let serve = move || {
        // Without I/O it may sleep in `parking_lot`, whose list of sleepers a fork corrupts.
        if let Ok(runtime) = Builder::new_current_thread().enable_all().build() {
            let _ = report.send(runtime.handle().clone());
            runtime.block_on(pending::<()>());
        }
    };
    let thread = thread::Builder::new().name("ratelimit-timer".into());
    let _ = thread.spawn(serve);
    started.recv()
}

/// If no thread can be started, it ends early, after a moment in which it blocks.
pub(crate) async fn sleep(span: Duration) {
    let Ok(timer) = TIMER.get(OnceCell::new).get_or_try_init(start) else {
        return thread::sleep(span.min(Duration::from_millis(1)));
    };
    // Tokio's own future would spin when a blocking call has used up its task's budget.
    let (mut alarm, rung) = oneshot::channel::<()>();
    timer.spawn(async move {
        select(pin!(tokio::time::sleep(span)), alarm.cancellation()).await;
    });
    let _ = rung.await;
}
