//! Waiting for something that another process will do.

use std::thread;
use std::time::{Duration, Instant};

/// Far more than anything needs, so that only a real failure runs it out on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(45);

/// Polls until `condition` holds.
///
/// # Panics
///
/// If it never does, with `what` in the message.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    repeat_until(what, Duration::from_millis(10), condition);
}

/// [`wait_until`], for a condition that is also a steady load: it runs once in each `interval`.
#[track_caller]
pub fn repeat_until(what: &str, interval: Duration, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(interval);
    }
}
