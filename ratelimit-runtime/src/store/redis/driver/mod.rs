//! The only path to Redis: one task that owns the connections, and the handle that feeds it.
//!
//! The task enforces every deadline, so a caller needs no timer and may use any executor, or none.

mod batch;
mod breaker;
#[cfg(feature = "cluster")]
mod cluster;
mod connect;
mod fault;
mod inbox;
mod job;
mod lane;
mod node;
mod period;
mod probe;
mod rejection;
#[cfg(feature = "sentinel")]
mod sentinel;
mod settings;
mod task;

use std::sync::Arc;
use std::thread;

use futures_channel::oneshot;
use futures_timer::Delay;
use futures_util::future::{BoxFuture, Either, select, try_join_all};
use once_cell::sync::OnceCell;
use tokio::runtime::Handle;

use inbox::Inbox;
use job::Job;
#[allow(unused_imports)]
pub(crate) use lane::{Lane, blocking};
use settings::Settings;
pub(crate) use settings::ping_charge;

use crate::model::failure::{Cause, Failure, Fault};
use crate::model::key::Budget;
use crate::model::operation::{Action, Operation};
use crate::model::quota::Algorithm;
use crate::model::time::{Micros, SteadyClock};
use crate::store::redis::endpoint::Servers;
use crate::store::redis::transport::{
    Command, NodeReply, OnReplies, Reclaim, Submission, Transport,
};
pub(crate) use crate::store::redis::transport::{Outcome, Recipient};

pub(crate) struct Options {
    pub prefix: String,
    pub timeout: Micros,
    pub queue_capacity: usize,
    /// The runtime of `Config::spawn_on`.
    pub host: Option<Handle>,
}

/// Each task starts on first use, and ends once this is dropped and its work is done.
pub(crate) struct Driver {
    settings: Arc<Settings>,
    host: Option<Handle>,
    hosted: OnceCell<Arc<Inbox>>,
    own: OnceCell<Arc<Inbox>>,
}

impl Driver {
    pub fn start(servers: Servers, options: Options, clock: SteadyClock, reclaim: Reclaim) -> Self {
        Self::with(servers, options, clock, Some(reclaim))
    }

    fn with(
        servers: Servers,
        mut options: Options,
        clock: SteadyClock,
        reclaim: Option<Reclaim>,
    ) -> Self {
        Self {
            host: options.host.take(),
            settings: Arc::new(Settings::new(servers, options, clock, reclaim)),
            hosted: OnceCell::new(),
            own: OnceCell::new(),
        }
    }

    fn lane(&self) -> Lane {
        Lane::of_caller(self.host.as_ref())
    }

    fn push(&self, lane: Lane, mut job: Job) {
        if let (Lane::Hosted, Some(host)) = (lane, &self.host) {
            match self.hosted.get_or_init(|| self.start_on(host)).push(job) {
                None => return,
                Some(unsent) => job = unsent,
            }
        }
        match self.own.get_or_try_init(|| self.start_thread()) {
            Ok(inbox) => drop(inbox.push(job)),
            Err(error) => job.fail(Failure::Outage(Cause::Unreachable.because(error))),
        }
    }

    fn start_on(&self, host: &Handle) -> Arc<Inbox> {
        let inbox = Arc::new(Inbox::new(self.settings.queue_capacity));
        let settings = Arc::clone(&self.settings);
        host.spawn(task::run(settings, Lane::Hosted, Arc::clone(&inbox)));
        inbox
    }

    fn start_thread(&self) -> std::io::Result<Arc<Inbox>> {
        let inbox = Arc::new(Inbox::new(self.settings.queue_capacity));
        let task = task::run(Arc::clone(&self.settings), Lane::Own, Arc::clone(&inbox));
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
        started.recv().map_or(Ok(inbox), Err)
    }

    async fn write_to(&self, subject: u32, now: Micros) -> Result<(), Failure> {
        let charge = ping_charge(subject, Algorithm::Counter);
        let outcomes = [Action::Pause(Micros::SECOND), Action::Resume].map(|action| {
            let (caller, outcome) = oneshot::channel();
            let operation = Operation::single(action, charge);
            let deadline = now + self.settings.timeout;
            let job = Job::new(operation, now, deadline, Recipient::Caller(caller));
            self.push(self.lane(), job);
            outcome
        });
        let outcomes = try_join_all(outcomes).await.map_err(|_| stopped())?;
        outcomes.into_iter().try_for_each(|one| one.map(drop))
    }
}

impl Transport for Driver {
    fn submit(&self, submission: Submission) {
        let Submission {
            operation,
            queued,
            deadline,
            recipient,
            follows,
        } = submission;
        let lane = follows.map_or_else(|| self.lane(), Lane::of_connection);
        self.push(lane, Job::new(operation, queued, deadline, recipient));
    }

    fn run(&self, _command: Command, _deadline: Micros, reply: OnReplies) {
        let fault = Cause::Unexpected.because("the driver runs only operations on budgets");
        reply(vec![NodeReply {
            node: String::new(),
            value: Err(Failure::Outage(fault)),
        }]);
    }

    fn outage(&self) -> Option<Fault> {
        let of = |lane| self.settings.outage(lane).load();
        // Finding the caller's lane costs more than seeing that both are well.
        of(Lane::Own).or(of(Lane::Hosted))?;
        of(self.lane()).map(Fault::from)
    }

    fn shares_script(&self, first: &Budget, second: &Budget) -> bool {
        !self.settings.is_cluster() || first.shares_hash_tag(second)
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            let now = self.settings.clock.now();
            let write = |subject| self.write_to(subject, now);
            // On a Cluster, the first round may be what discovers the primaries.
            let known = self.ping_subjects();
            let first = try_join_all(known.iter().copied().map(write)).await;
            match self.ping_subjects() {
                found if found != known => try_join_all(found.into_iter().map(write)).await,
                _ => first,
            }
            .map(drop)
        })
    }

    fn drain(&self) -> BoxFuture<'_, Result<(), Failure>> {
        let own = self.own.get().map(|inbox| inbox.barrier());
        let hosted = self.hosted.get().map(|inbox| (inbox, inbox.barrier()));
        Box::pin(async move {
            if let Some(ended) = own {
                let _ = ended.await;
            }
            let Some((inbox, mut ended)) = hosted else {
                return Ok(());
            };
            loop {
                let turns = inbox.turns();
                let patience = Delay::new(self.settings.timeout.duration().saturating_mul(3));
                match select(&mut ended, patience).await {
                    Either::Left(_) => return Ok(()),
                    Either::Right(_) if inbox.turns() != turns => {}
                    Either::Right(_) => {
                        let fix = "if `Config::spawn_on` was given a runtime, it has to be running";
                        return Err(Failure::Outage(Cause::Timeout.because(fix)));
                    }
                }
            }
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let started = self.own.get().into_iter().chain(self.hosted.get());
        started.for_each(|inbox| inbox.close());
    }
}

/// For the callers that still choose a lane themselves.
impl Driver {
    pub fn new(
        servers: Servers,
        config: &crate::runtime::config::Config,
        clock: SteadyClock,
    ) -> Self {
        let options = Options {
            prefix: config.prefix.clone(),
            timeout: config.timeout.into(),
            queue_capacity: config.queue_capacity,
            host: config.spawn_on.as_ref().map(|host| host.0.clone()),
        };
        Self::with(servers, options, clock, None)
    }

    pub fn lane_for_waiting(&self, preferred: Lane) -> Lane {
        match preferred {
            Lane::Hosted => self.lane(),
            Lane::Own => Lane::Own,
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.settings.is_cluster()
    }

    pub fn outage(&self, preferred: Lane) -> Option<Fault> {
        let of = |lane| self.settings.outage(lane).load();
        of(Lane::Own).or(of(Lane::Hosted))?;
        of(self.lane_for_waiting(preferred)).map(Fault::from)
    }

    pub fn ping_subjects(&self) -> Vec<u32> {
        self.settings.ping_subjects.lock().clone()
    }

    pub fn submit(
        &self,
        lane: Lane,
        operation: Operation,
        now: Micros,
        deadline: Micros,
        recipient: Recipient,
    ) {
        self.push(lane, Job::new(operation, now, deadline, recipient));
    }
}

/// The task went away with an operation in hand, as it does when its runtime shuts down.
pub(crate) fn stopped() -> Failure {
    Failure::Outage(Cause::ConnectionLost.because("the runtime that served it has shut down"))
}
