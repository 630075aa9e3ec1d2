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

use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, join_all, try_join_all};
use once_cell::sync::OnceCell;

use command::Part;
use inbox::Inbox;
use job::Job;
use settings::Settings;
pub(crate) use settings::ping_charge;

use crate::model::failure::{Cause, Failure, Fault};
use crate::model::key::Budget;
use crate::model::operation::{Action, Operation};
use crate::model::quota::Algorithm;
use crate::model::time::{Micros, SteadyClock};
use crate::store::redis::endpoint::{Servers, Topology};
use crate::store::redis::group::Member;
use crate::store::redis::transport::{Command, OnReplies, Reclaim, Submission, Transport};

pub(crate) struct Options {
    pub prefix: String,
    pub timeout: Micros,
    pub connect_timeout: Micros,
    pub queue_capacity: usize,
    /// A server that refuses writes is still worth a connection.
    pub reads_when_full: bool,
}

/// The task starts on first use, and ends once this is dropped and its work is done.
pub(crate) struct Driver {
    settings: Arc<Settings>,
    inbox: OnceCell<Arc<Inbox>>,
}

impl Driver {
    pub fn start(servers: Servers, options: Options, clock: SteadyClock, reclaim: Reclaim) -> Self {
        Self {
            settings: Arc::new(Settings::new(servers, options, clock, reclaim)),
            inbox: OnceCell::new(),
        }
    }

    fn push(&self, mut job: Job) {
        match self.inbox.get_or_try_init(|| start::thread(&self.settings)) {
            Ok(inbox) => inbox.push(job),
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
            let operation = Operation::single(action, charge);
            self.ask(operation, now, now + self.settings.timeout)
        });
        join_all(outcomes)
            .await
            .into_iter()
            .try_for_each(|one| one.map(drop))
    }
}

impl Transport for Driver {
    fn submit(&self, submission: Submission) {
        let Submission {
            operation,
            queued,
            deadline,
            recipient,
        } = submission;
        self.push(Job::new(operation, queued, deadline, recipient));
    }

    fn join(&self, operation: &Operation, deadline: Micros) -> Option<Member> {
        self.inbox.get()?.join(operation, deadline)
    }

    fn run(&self, command: Command, deadline: Micros, reply: OnReplies) {
        let (part, now) = (Part::new(command, reply), self.settings.clock.now());
        self.push(Job::command(part, now, deadline));
    }

    fn topology(&self) -> Option<Topology> {
        self.settings.topology()
    }

    fn connect_timeout(&self) -> Micros {
        self.settings.connect_timeout
    }

    fn heard_at(&self) -> Micros {
        self.settings.heard_at.load()
    }

    fn outage(&self) -> Option<Fault> {
        self.settings.outage.load().map(Fault::from)
    }

    fn shares_script(&self, first: &Budget, second: &Budget) -> bool {
        (self.settings.topology()).is_none_or(|found| topology::shares_script(found, first, second))
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            // The first round may be what discovers the primaries.
            let known = self.ping_subjects();
            let first = self.write_to_all(&known).await;
            match self.ping_subjects() {
                found if found != known => self.write_to_all(&found).await,
                _ => first,
            }
        })
    }

    fn drain(&self) -> BoxFuture<'_, ()> {
        match self.inbox.get() {
            Some(inbox) => inbox.barrier().map(drop).boxed(),
            None => async {}.boxed(),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.inbox.get().into_iter().for_each(|inbox| inbox.close());
    }
}

#[cfg(test)]
mod tests;
