//! Sleeping on any executor, or none. A forked child starts a timer thread of its own.

use std::future::pending;
use std::pin::pin;
use std::thread;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::select;
use once_cell::sync::{Lazy, OnceCell};
use tokio::runtime::Handle;

use super::per_process::PerProcess;
use super::thread::with_runtime;

static TIMER: Lazy<PerProcess<OnceCell<Handle>>> = Lazy::new(|| PerProcess::new(OnceCell::new()));

/// If no thread can be started, it ends early, after a moment in which it blocks.
pub(crate) async fn sleep(span: Duration) {
    let start = || with_runtime("ratelimit-timer", |runtime| runtime.block_on(pending()));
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
