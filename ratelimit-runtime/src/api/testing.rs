//! Tests for limited code, with no Redis and no sleeping.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::model::time::{Clock, Micros};
use crate::runtime::Runtime;
use crate::runtime::assemble::assemble;
use crate::runtime::config::Config;
use crate::runtime::current::SANDBOXES;

/// 2030-01-01 00:00 UTC, where a fixed window of a second, a minute, an hour or a day begins.
const START: Micros = Micros::from_millis(1_893_456_000_000);

/// An in-process store of one test's own, with a clock that only the test moves.
///
/// While a sandbox is entered, it takes the place of the global runtime for the attribute and for
/// every [`Limiter`](crate::Limiter) that is not bound to a runtime. Clones share the store.
///
/// ```
/// use std::time::Duration;
/// use ratelimit_runtime::{Quota, acquire_blocking, testing::Sandbox};
///
/// let sandbox = Sandbox::new();
/// let _entered = sandbox.enter();
///
/// assert!(acquire_blocking(Quota::per_hour(1), "report").is_ok());
/// assert!(acquire_blocking(Quota::per_hour(1), "report").is_err());
/// sandbox.advance(Duration::from_secs(3_600));
/// assert!(acquire_blocking(Quota::per_hour(1), "report").is_ok());
/// ```
///
/// A call that waits follows the sandbox's clock too:
///
/// ```
/// use std::{thread, time::Duration};
/// use ratelimit_runtime::{Limiter, Quota, testing::Sandbox};
///
/// static DIGESTS: Limiter = Limiter::new("digests", Quota::per_hour(1));
/// let (sandbox, hour) = (Sandbox::new(), Duration::from_secs(3_600));
///
/// thread::scope(|threads| {
///     threads.spawn(|| {
///         let _entered = sandbox.enter();
///         for _ in 0..2 {
///             DIGESTS.claim(7).wait(2 * hour).acquire_blocking().unwrap();
///         }
///     });
///     while sandbox.waiting() == 0 {
///         thread::yield_now();
///     }
///     sandbox.advance(hour);
/// });
/// ```
///
/// To test a calendar period, start the clock near its end with [`starting_at`](Self::starting_at).
/// Leases do nothing in a sandbox.
#[derive(Clone, Debug)]
pub struct Sandbox(Runtime);

/// Keeps a [`Sandbox`] entered on this thread until it is dropped.
#[derive(Debug)]
#[must_use = "the sandbox is left as soon as this is dropped"]
pub struct Entered {
    runtime: Runtime,
    on_this_thread: PhantomData<*const ()>,
}

impl Sandbox {
    /// An empty store, whose clock stands at a midnight UTC.
    #[must_use]
    pub fn new() -> Self {
        Self::with_config(Config::new("memory://"))
    }

    /// A sandbox with the application's settings, such as its outage policy. The URL is not used.
    #[must_use]
    pub fn with_config(config: Config) -> Self {
        Self::starting_at(START.system_time(), config)
    }

    /// A sandbox with these settings, whose clock stands at a chosen instant from 1970 on.
    #[must_use]
    pub fn starting_at(instant: SystemTime, config: Config) -> Self {
        let since_epoch = instant.duration_since(SystemTime::UNIX_EPOCH);
        let clock = Clock::manual(Micros::ZERO);
        clock.advance(since_epoch.unwrap_or_default().into());
        let admission = assemble(&config, clock, None, None);
        Self(Runtime::around(Arc::new(admission), config))
    }

    /// What its clock says.
    #[must_use]
    pub fn now(&self) -> SystemTime {
        let now = (self.0.admission()).map_or(Micros::ZERO, |admission| admission.clock.now());
        SystemTime::UNIX_EPOCH + now.duration()
    }

    /// Enters the sandbox on this thread, which covers a `#[test]` or a single-threaded
    /// `#[tokio::test]` with the tasks that it spawns. For another thread, enter a clone there.
    pub fn enter(&self) -> Entered {
        SANDBOXES.with_borrow_mut(|entered| entered.push(self.0.clone()));
        Entered {
            runtime: self.0.clone(),
            on_this_thread: PhantomData,
        }
    }

    /// Runs a future in the sandbox, on whichever threads poll it.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let sandbox = self.clone();
        async move {
            let mut future = pin!(future);
            poll_fn(|cx| {
                let _entered = sandbox.enter();
                future.as_mut().poll(cx)
            })
            .await
        }
    }

    /// Moves the clock forward, and wakes the calls that were waiting for that.
    pub fn advance(&self, span: Duration) {
        if let Ok(admission) = self.0.admission() {
            admission.clock.advance(span.into());
            admission.maintain();
        }
    }

    /// Starts or ends an outage, in which calls follow their outage policy. The store keeps its
    /// counts, as Redis would.
    pub fn set_outage(&self, down: bool) {
        if let Ok(admission) = self.0.admission() {
            admission.store.simulate_outage(down);
            admission.catch_up_now();
        }
    }

    /// Makes the store lose all of its data, as Redis does when it restarts empty. The process puts
    /// back what it knows, at once or when an outage ends, unless [`Config::restore`] is off.
    pub fn forget(&self) {
        if let Ok(admission) = self.0.admission() {
            admission.simulate_loss();
        }
    }

    /// How many calls are asleep, waiting for permits. A test that has started some on other tasks
    /// or threads can watch this to know when to [`advance`](Self::advance).
    #[must_use]
    pub fn waiting(&self) -> usize {
        self.0
            .admission()
            .map_or(0, |admission| admission.sleepers())
    }
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // Guards may be dropped in any order, or while the thread is ending.
        let _ = SANDBOXES.try_with(|entered| {
            let mut entered = entered.borrow_mut();
            if let Some(index) = entered
                .iter()
                .rposition(|one| one.id() == self.runtime.id())
            {
                entered.remove(index);
            }
        });
    }
}
