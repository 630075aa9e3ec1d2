//! The one thread for a runtime's background work. It starts when there first is some.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Wake;
use std::thread;

use crate::admission::Admission;
use crate::model::time::Micros;
use crate::telemetry;

/// How soon the thread ends after its runtime has been dropped.
const MAX_SLEEP: Micros = Micros::from_millis(5_000);

/// Waking it has [`Admission::maintain`] called soon. That must never wait for Redis.
pub(super) struct Scheduler {
    admission: Weak<Admission>,
    state: Mutex<State>,
    /// Not `parking_lot`'s, whose global list of sleepers is corrupt in a child that was forked
    /// while one slept.
    woken: Condvar,
}

#[derive(Default)]
struct State {
    is_started: bool,
    is_woken: bool,
}

impl Scheduler {
    pub fn new(admission: Weak<Admission>) -> Self {
        Self {
            admission,
            state: Mutex::default(),
            woken: Condvar::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self) {
        while let Some(admission) = self.admission.upgrade() {
            let maintain = move || admission.maintain() - admission.clock.now();
            let rest = catch_unwind(AssertUnwindSafe(maintain)).unwrap_or(Micros::SECOND);
            let mut state = self.state();
            if !state.is_woken {
                let woken = self
                    .woken
                    .wait_timeout(state, rest.min(MAX_SLEEP).duration());
                state = woken.unwrap_or_else(PoisonError::into_inner).0;
            }
            state.is_woken = false;
        }
    }
}

impl Wake for Scheduler {
    fn wake(self: Arc<Self>) {
        let mut state = self.state();
        state.is_woken = true;
        if state.is_started {
            self.woken.notify_one();
            return;
        }
        let scheduler = Arc::clone(&self);
        let thread = thread::Builder::new().name("ratelimit-scheduler".into());
        match thread.spawn(move || scheduler.run()) {
            Ok(_) => state.is_started = true,
            Err(error) => telemetry::defer(move || {
                tracing::warn!(%error, "cannot start the thread for background work");
            }),
        }
    }
}
