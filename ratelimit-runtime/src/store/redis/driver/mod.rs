//! The only path to Redis: one task that owns the connections, and the handle that feeds it.
//!
//! The task enforces every deadline, so a caller needs no timer and may use any executor, or none.

mod batch;
mod breaker;
mod cluster;
mod connect;
mod eviction;
mod fault;
mod inbox;
mod node;
mod probe;
mod queue;
mod rejection;
mod settings;
mod silence;
mod task;
mod topology;
mod window;

use std::sync::Arc;

use futures_channel::oneshot;
use futures_util::future::{BoxFuture, FutureExt, join_all, try_join_all};
use once_cell::sync::OnceCell;

use self::inbox::Inbox;
use self::settings::Settings;
pub(crate) use self::settings::ping_charge;
use super::command::Command;
use super::endpoint::{Servers, Topology};
use super::group::Member;
use super::job::Job;
use super::transport::Options;
use super::transport::{Hooks, Known, NodeReply, Transport};
use crate::model::failure::{Cause, Failure, Overload};
use crate::model::operation::{Action, Operation};
use crate::model::quota::Algorithm;
use crate::model::time::{Micros, SteadyClock};

/// The task starts on first use, and ends once this is dropped and its work is done.
pub(crate) struct Driver {
    settings: Arc<Settings>,
    inbox: OnceCell<Arc<Inbox>>,
}

impl Driver {
    pub fn start(servers: Servers, options: Options, clock: SteadyClock, hooks: Hooks) -> Self {
        let known = Known::default();
        known.topology.store(servers.topology);
        let settings = Settings {
            servers,
            options,
            clock,
            hooks,
            known,
            slots: Default::default(),
            eviction: Default::default(),
        };
        Self {
            settings: Arc::new(settings),
            inbox: OnceCell::new(),
        }
    }

    /// A subject of [`ping_charge`] on each primary, as far as they are known. The shards behind
    /// one endpoint never are, so there it is enough subjects to be nearly sure of them all.
    fn ping_subjects(&self) -> Vec<u32> {
        if self.settings.topology().is_some_and(Topology::has_shards) {
            // Names that are alike can share a shard.
            return (0..128).map(|n: u32| n.wrapping_mul(0x9E37_79B9)).collect();
        }
        let slots = self.settings.slots.lock();
        match &slots.primaries[..] {
            [] => vec![0],
            primaries => primaries
                .iter()
                .map(|one| slots.ping_subject(one))
                .collect(),
        }
    }

    async fn write_to_all(&self, subjects: &[u32]) -> Result<(), Failure> {
        let options = &self.settings.options;
        for subjects in subjects.chunks((options.queue_capacity / 2).max(1)) {
            let (now, mut outcomes) = (self.settings.clock.now(), Vec::new());
            for &subject in subjects {
                for action in [Action::Pause(Micros::SECOND), Action::Resume] {
                    let write = Operation::single(action, ping_charge(subject, Algorithm::Counter));
                    outcomes.push(self.ask(write, now, now + options.timeout));
                }
            }
            try_join_all(outcomes).await?;
        }
        Ok(())
    }

    async fn ask_node(&self, node: String, command: Command) -> NodeReply {
        let ((sender, value), now) = (oneshot::channel(), self.settings.clock.now());
        let deadline = now + self.settings.options.timeout;
        let reply = Box::new(|value| drop(sender.send(value)));
        self.submit(Job::for_command(command, now, deadline, reply));
        let value = value.await.unwrap_or(Err(Overload::Deadline.into()));
        NodeReply { node, value }
    }
}

impl Transport for Driver {
    fn submit(&self, mut job: Job) {
        match self.inbox.get_or_try_init(|| task::start(&self.settings)) {
            Ok(inbox) => inbox.push(job),
            Err(error) => job.fail_with(&Cause::Unreachable.because(error)),
        }
    }

    fn ask(&self, operation: Operation, queued: Micros, deadline: Micros) -> Member {
        if let Some(member) = (self.inbox.get()).and_then(|inbox| inbox.join(&operation, deadline))
        {
            return member;
        }
        let (job, member) = Job::for_caller(operation, queued, deadline);
        self.submit(job);
        member
    }

    fn known(&self) -> &Known {
        &self.settings.known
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

    fn inspect(&self, command: redis::Cmd) -> BoxFuture<'_, Vec<NodeReply>> {
        let ask = |node, slot| {
            let command = command.clone();
            self.ask_node(node, Command::Plain { command, slot })
        };
        let slots = self.settings.slots.lock();
        let replies = match &slots.primaries[..] {
            [] => vec![ask(self.settings.servers.layout.to_string(), 0)],
            all => all
                .iter()
                .map(|one| ask(one.to_string(), slots.slot_of(one)))
                .collect(),
        };
        join_all(replies).boxed()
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
        if let Some(inbox) = self.inbox.get() {
            inbox.close();
        }
    }
}

#[cfg(test)]
mod tests;
