//! The only path to Redis: one task that owns the connections, and the handle that feeds it.
//!
//! The task enforces every deadline, so a caller needs no timer and may use any executor, or none.

mod batch;
mod breaker;
#[cfg(feature = "cluster")]
mod cluster;
mod command;
mod connect;
mod eviction;
mod fault;
mod inbox;
mod job;
mod lane;
mod node;
mod period;
mod probe;
mod queue;
mod rejection;
#[cfg(feature = "sentinel")]
mod sentinel;
mod settings;
mod silence;
mod start;
mod task;
mod topology;
mod window;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_channel::oneshot;
use futures_util::future::{BoxFuture, Either, select, try_join_all};
use once_cell::sync::OnceCell;
use tokio::runtime::Handle;

use command::Part;
use inbox::Inbox;
use job::Job;
pub(crate) use job::stopped;
use lane::Lane;
pub(crate) use lane::blocking;
use settings::Settings;
pub(crate) use settings::ping_charge;

use crate::model::failure::{Cause, Failure, Fault};
use crate::model::key::Budget;
use crate::model::operation::{Action, Operation};
use crate::model::quota::Algorithm;
use crate::model::time::{Micros, SteadyClock};
use crate::model::timer;
use crate::store::redis::endpoint::{Servers, Topology};
use crate::store::redis::transport::{
    Command, OnReplies, Recipient, Reclaim, Submission, Transport,
};

/// Connecting to a distant server can outlast a timeout or two, and a `ping` waits for it.
const PING_ATTEMPTS: usize = 4;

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
    has_run_a_command: AtomicBool,
}

impl Driver {
    pub fn start(
        servers: Servers,
        mut options: Options,
        clock: SteadyClock,
        reclaim: Reclaim,
    ) -> Self {
        Self {
            host: options.host.take(),
            settings: Arc::new(Settings::new(servers, options, clock, reclaim)),
            hosted: OnceCell::new(),
            own: OnceCell::new(),
            has_run_a_command: AtomicBool::new(false),
        }
    }

    fn lane(&self) -> Lane {
        Lane::of_caller(self.host.as_ref())
    }

    fn push(&self, lane: Lane, mut job: Job) {
        if let (Lane::Hosted, Some(host)) = (lane, &self.host) {
            let start = || start::on_host(&self.settings, host);
            match self.hosted.get_or_init(start).push(job) {
                None => return,
                Some(unsent) => job = unsent,
            }
        }
        match self
            .own
            .get_or_try_init(|| start::on_own_thread(&self.settings))
        {
            Ok(inbox) => drop(inbox.push(job)),
            Err(error) => job.fail(Failure::Outage(Cause::Unreachable.because(error))),
        }
    }

    /// A subject of [`ping_charge`] on each primary, as far as they are known. The shards behind
    /// one endpoint never are, so there it is enough subjects to be nearly sure of them all.
    fn ping_subjects(&self) -> Vec<u32> {
        match self.settings.topology() {
            None | Some(Topology::Single) => vec![0],
            Some(Topology::Cluster) => self.settings.ping_subjects.lock().clone(),
            // Names that are alike can share a shard.
            Some(_) => (0..128).map(|n: u32| n.wrapping_mul(0x9E37_79B9)).collect(),
        }
    }

    async fn write_to_all(&self, subjects: &[u32]) -> Result<(), Failure> {
        for subjects in subjects.chunks((self.settings.queue_capacity / 2).max(1)) {
            let now = self.settings.clock.now();
            try_join_all(subjects.iter().map(|&subject| self.write_to(subject, now))).await?;
        }
        Ok(())
    }

    async fn write_to(&self, subject: u32, now: Micros) -> Result<(), Failure> {
        let charge = ping_charge(subject, Algorithm::Counter);
        let outcomes = [Action::Pause(Micros::SECOND), Action::Resume].map(|action| {
            let (caller, outcome) = oneshot::channel();
            let operation = Arc::new(Operation::single(action, charge));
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

    fn run(&self, command: Command, deadline: Micros, reply: OnReplies) {
        let (part, now) = (Part::new(command, reply), self.settings.clock.now());
        let mut job = Job::command(part, now, deadline);
        // Calls wait for the first sync, and have no time for it to find its script missing.
        job.route.needs_text = !self.has_run_a_command.swap(true, Ordering::Relaxed);
        self.push(self.lane(), job);
    }

    fn topology(&self) -> Option<Topology> {
        self.settings.topology()
    }

    fn outage(&self) -> Option<Fault> {
        let of = |lane| self.settings.outage(lane).load();
        // Finding the caller's lane costs more than seeing that both are well.
        of(Lane::Own).or(of(Lane::Hosted))?;
        of(self.lane()).map(Fault::from)
    }

    fn shares_script(&self, first: &Budget, second: &Budget) -> bool {
        (self.settings.topology()).is_none_or(|found| topology::shares_script(found, first, second))
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            // The first round may be what discovers the primaries.
            let known = self.ping_subjects();
            let mut first = self.write_to_all(&known).await;
            for _ in 1..PING_ATTEMPTS {
                if matches!(first, Err(Failure::Overloaded)) {
                    first = self.write_to_all(&known).await;
                }
            }
            match self.ping_subjects() {
                found if found != known => self.write_to_all(&found).await,
                _ => first,
            }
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
                let patience = pin!(timer::sleep(
                    self.settings.timeout.duration().saturating_mul(3)
                ));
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

#[cfg(test)]
mod tests;
