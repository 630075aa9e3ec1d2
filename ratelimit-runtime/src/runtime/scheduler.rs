//! The one thread for a runtime's background work. It starts when there first is some.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::{io, thread};

use once_cell::sync::OnceCell;

use crate::admission::Admission;
use crate::model::time::Micros;
use crate::telemetry;

/// How soon the thread ends after its runtime has been dropped.
const MAX_SLEEP: Micros = Micros::from_millis(5_000);

/// Waking it has [`Admission::maintain`] called soon. That must never wait for Redis.
pub(super) struct Scheduler {
    admission: Weak<Admission>,
    /// Not `parking_lot`'s condition variable, whose global list of sleepers is corrupt in a child
    /// that was forked while one slept.
    alarm: OnceCell<SyncSender<()>>,
}

impl Scheduler {
    pub fn new(admission: Weak<Admission>) -> Self {
        let alarm = OnceCell::new();
        Self { admission, alarm }
    }

    fn start(&self) -> io::Result<SyncSender<()>> {
        let (admission, (alarm, woken)) = (self.admission.clone(), mpsc::sync_channel(1));
        let run = move || {
            while let Some(admission) = admission.upgrade() {
                let maintain = move || admission.maintain() - admission.clock.now();
                let rest = catch_unwind(AssertUnwindSafe(maintain)).unwrap_or(Micros::SECOND);
                let _ = woken.recv_timeout(rest.min(MAX_SLEEP).duration());
            }
        };
        let thread = thread::Builder::new().name("ratelimit-scheduler".into());
        thread.spawn(run).map(|_| alarm)
    }
}

impl Wake for Scheduler {
    fn wake(self: Arc<Self>) {
        match self.alarm.get_or_try_init(|| self.start()) {
            // If the channel is full, the thread is due to wake already.
            Ok(alarm) => _ = alarm.try_send(()),
            Err(error) => telemetry::defer(move || {
                tracing::warn!(%error, "cannot start the thread for background work");
            }),
        }
    }
}
