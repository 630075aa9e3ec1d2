//! Runs the application's credentials callback where it can do no harm.
//!
//! Each run has a thread to itself, so it may block or panic. All runs share one Tokio runtime that
//! outlives them, since an HTTP client leaves tasks on the runtime where it was first used.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::credentials::{Callback, Credentials};
use crate::model::failure::{Cause, Fault};
use crate::model::thread::with_runtime;

/// A run is cancelled after this long.
pub(crate) const LONGEST_RUN: Duration = Duration::from_secs(30);

/// A run that blocks cannot be cancelled, so this bounds the threads that are lost to it.
const MAX_RUNS: usize = 4;

/// A run that has taken this long may be stuck, so another starts beside it. Each further one is
/// given twice as long.
const STUCK: Duration = Duration::from_secs(1);

/// How long the answer of a slow run serves other connections. Without that, a callback that takes
/// longer than a connection may would never get one opened.
const REUSE: Duration = Duration::from_secs(30);

type Answer = Result<Credentials, Fault>;

#[derive(Clone)]
pub(crate) struct Fetcher {
    callback: Callback,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// When each run under way began, oldest first.
    runs: Vec<Instant>,
    /// They all get the next answer.
    waiters: Vec<oneshot::Sender<Answer>>,
    /// The answer of a slow run, and until when it serves.
    kept: Option<(Credentials, Instant)>,
    host: Option<Host>,
}

/// The thread that drives the runs' I/O and timers, until this is dropped.
struct Host {
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Fetcher {
    pub fn new(callback: Callback) -> Self {
        Self {
            callback,
            state: Arc::default(),
        }
    }

    /// Asks the callback, or joins a run that is under way. The run goes on after `patience`.
    pub async fn fetch(&self, patience: Duration) -> Answer {
        let (waiter, answer) = oneshot::channel();
        {
            let mut state = self.state.lock();
            state.kept.take_if(|(_, until)| *until <= Instant::now());
            if let Some((credentials, _)) = &state.kept {
                return Ok(credentials.clone());
            }
            let count = state.runs.len();
            let is_stuck = |began: &Instant| began.elapsed() >= STUCK * (1 << (count - 1));
            if count < MAX_RUNS && state.runs.last().is_none_or(is_stuck) {
                (self.start(&mut state, patience / 4))
                    .map_err(|error| Cause::Credentials.because(error))?;
            }
            state.waiters.retain(|waiter| !waiter.is_closed());
            state.waiters.push(waiter);
        }
        match timeout(patience, answer).await {
            Ok(Ok(answer)) => answer,
            _ => Err(too_slow(patience)),
        }
    }

    /// Drops the answer that was kept, since Redis has refused it. Returns whether there was one.
    pub fn forget(&self) -> bool {
        self.state.lock().kept.take().is_some()
    }

    /// Starts a run, whose answer is kept if it takes longer than `slow`.
    fn start(&self, state: &mut State, slow: Duration) -> io::Result<()> {
        let host = state.host.take().map_or_else(Host::start, Ok)?;
        let runtime = state.host.insert(host).runtime.clone();
        let (callback, shared) = (self.callback.clone(), Arc::clone(&self.state));
        let began = Instant::now();
        let work = move || {
            let answer = run(&callback, &runtime);
            let mut state = shared.lock();
            if let Some(index) = state.runs.iter().position(|run| *run == began) {
                state.runs.remove(index);
            }
            if let Ok(credentials) = &answer {
                let left = credentials.time_left().unwrap_or(Duration::MAX);
                let until = Instant::now() + REUSE.min(left / 4);
                state.kept = (began.elapsed() > slow).then(|| (credentials.clone(), until));
            }
            let waiters = std::mem::take(&mut state.waiters);
            drop(state);
            for waiter in waiters {
                let _ = waiter.send(answer.clone());
            }
        };
        (thread::Builder::new().name("ratelimit-login".into())).spawn(work)?;
        state.runs.push(began);
        Ok(())
    }
}

fn run(callback: &Callback, runtime: &Handle) -> Answer {
    let ask = || runtime.block_on(async { timeout(LONGEST_RUN, callback.ask()).await });
    match catch_unwind(AssertUnwindSafe(ask)) {
        Ok(Ok(answer)) => answer.map_err(|error| Cause::Credentials.because(error)),
        Ok(Err(_)) => Err(too_slow(LONGEST_RUN)),
        Err(_) => Err(Cause::Credentials.because("it panicked")),
    }
}

fn too_slow(patience: Duration) -> Fault {
    Cause::Credentials.because(format_args!("it did not answer within {patience:?}"))
}

impl Host {
    fn start() -> io::Result<Self> {
        let (_stop, stopped) = oneshot::channel();
        let runtime = with_runtime("ratelimit-login-io", |runtime| {
            drop(runtime.block_on(stopped))
        })?;
        Ok(Self { runtime, _stop })
    }
}
