//! The only path to Redis: one task that owns the connections, and the handle that feeds it.
//!
//! The task enforces every deadline, so a caller needs no timer and may use any executor, or none.

mod batch;
mod breaker;
#[cfg(feature = "cluster")]
mod cluster;
mod connect;
mod fault;
mod job;
mod node;
mod probe;
mod rejection;
#[cfg(feature = "sentinel")]
mod sentinel;
mod settings;
mod task;

use std::sync::Arc;
use std::thread;

use once_cell::sync::OnceCell;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, error::TrySendError};

use job::Job;
pub(crate) use job::{Outcome, Recipient};
use settings::Settings;
pub(crate) use settings::ping_charge;

use crate::model::failure::{Cause, Failure, Fault};
use crate::model::operation::Operation;
use crate::model::time::{Micros, SteadyClock};
use crate::runtime::config::Config;
use crate::store::redis::endpoint::Servers;

/// Which copy of the task serves a call. Operations keep their order within a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// The task on the application's runtime, if `Config::spawn_on` gave one and it still runs.
    Hosted,
    /// The task on a thread of our own, which no caller can block.
    Own,
}

/// Each task starts on first use, and ends once this is dropped and its work is done.
pub(crate) struct Driver {
    settings: Arc<Settings>,
    host: Option<Handle>,
    hosted: OnceCell<mpsc::Sender<Job>>,
    own: OnceCell<mpsc::Sender<Job>>,
}

impl Driver {
    pub fn new(servers: Servers, config: &Config, clock: SteadyClock) -> Self {
        Self {
            settings: Arc::new(Settings::new(servers, config, clock)),
            host: config.spawn_on.as_ref().map(|host| host.0.clone()),
            hosted: OnceCell::new(),
            own: OnceCell::new(),
        }
    }

    /// The lane for a caller that is about to wait. From outside the application's runtime there
    /// is no telling whether anything drives it.
    pub fn lane_for_waiting(&self, preferred: Lane) -> Lane {
        let is_current = |host: &Handle| Handle::try_current().is_ok_and(|h| h.id() == host.id());
        match &self.host {
            Some(host) if preferred == Lane::Hosted && is_current(host) => Lane::Hosted,
            _ => Lane::Own,
        }
    }

    /// Whether an operation's budgets have to share a hash tag.
    pub fn is_cluster(&self) -> bool {
        self.settings.is_cluster()
    }

    /// Why calls would fail at once, if the breaker of the only node is open.
    pub fn outage(&self, preferred: Lane) -> Option<Fault> {
        let of = |lane| self.settings.outage(lane).load();
        // Finding the caller's lane costs more than seeing that both are well.
        of(Lane::Own).or(of(Lane::Hosted))?;
        of(self.lane_for_waiting(preferred)).map(Fault::from)
    }

    /// A subject of [`ping_charge`] for each primary known so far.
    pub fn ping_subjects(&self) -> Vec<u32> {
        self.settings.ping_subjects.lock().clone()
    }

    /// Queues an operation. Its recipient hears back by the deadline, whatever happens.
    pub fn submit(
        &self,
        lane: Lane,
        operation: Operation,
        now: Micros,
        deadline: Micros,
        recipient: Recipient,
    ) {
        let mut job = Job::new(operation, now, deadline, recipient);
        if let (Lane::Hosted, Some(host)) = (lane, &self.host) {
            match self
                .hosted
                .get_or_init(|| self.start_on(host))
                .try_send(job)
            {
                Ok(()) => return,
                Err(TrySendError::Full(mut job)) => return job.fail(Failure::Overloaded),
                Err(TrySendError::Closed(unsent)) => job = unsent,
            }
        }
        match self.own.get_or_try_init(|| self.start_thread()) {
            Ok(inbox) => match inbox.try_send(job) {
                Ok(()) => {}
                Err(TrySendError::Full(mut job)) => job.fail(Failure::Overloaded),
                Err(TrySendError::Closed(mut job)) => job.fail(stopped()),
            },
            Err(error) => job.fail(Failure::Outage(Cause::Unreachable.because(error))),
        }
    }

    /// The inbox only hands over to the nodes' queues, which hold the real bound.
    fn inbox(&self) -> (mpsc::Sender<Job>, mpsc::Receiver<Job>) {
        mpsc::channel(2 * self.settings.queue_capacity.max(1_024))
    }

    fn start_on(&self, host: &Handle) -> mpsc::Sender<Job> {
        let (sender, inbox) = self.inbox();
        host.spawn(task::run(Arc::clone(&self.settings), Lane::Hosted, inbox));
        sender
    }

    fn start_thread(&self) -> std::io::Result<mpsc::Sender<Job>> {
        let (sender, inbox) = self.inbox();
        let task = task::run(Arc::clone(&self.settings), Lane::Own, inbox);
        // The runtime is built on its thread: dropping one inside a caller's async task panics.
        let (report, started) = std::sync::mpsc::sync_channel(1);
        thread::Builder::new()
            .name("ratelimit-driver".into())
            .spawn(move || {
                match tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()
                {
                    Ok(runtime) => {
                        drop(report);
                        runtime.block_on(task);
                    }
                    Err(error) => drop(report.send(error)),
                }
            })?;
        started.recv().map_or(Ok(sender), Err)
    }
}

/// The task went away with an operation in hand, as it does when its runtime shuts down.
pub(crate) fn stopped() -> Failure {
    Failure::Outage(Cause::ConnectionLost.because("the runtime that served it has shut down"))
}
