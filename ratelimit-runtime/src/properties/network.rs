//! A process whose clock and way to Redis are simulated. All else in it is the code that ships.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::redis::TimedRedis;
use crate::model::failure::{Cause, Failure};
use crate::model::operation::{Answers, Operation};
use crate::model::time::{Clock, Micros};
use crate::runtime::assemble::assemble;
use crate::store::redis::command::Command;
use crate::store::redis::endpoint::Topology;
use crate::store::redis::group::Member;
use crate::store::redis::job::Job;
use crate::store::redis::transport::{Hooks, Known, NodeReply, Transport};
use crate::{Config, OnOutage, Runtime};

#[derive(Default)]
struct Outbox {
    /// What the store has handed to the transport since the network last looked.
    operations: Mutex<Vec<Job>>,
    commands: Mutex<Vec<Job>>,
    known: Known,
}

impl Transport for Arc<Outbox> {
    fn submit(&self, job: Job) {
        match job.command() {
            Some(_) => self.commands.lock().push(job),
            None => self.operations.lock().push(job),
        }
    }

    fn ask(&self, operation: Operation, queued: Micros, deadline: Micros) -> Member {
        let (job, member) = Job::for_caller(operation, queued, deadline);
        self.submit(job);
        member
    }

    fn known(&self) -> &Known {
        &self.known
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(std::future::ready(Ok(())))
    }

    fn inspect(&self, _: redis::Cmd) -> BoxFuture<'_, Vec<NodeReply>> {
        panic!("the simulation inspects no server");
    }

    fn drain(&self) -> BoxFuture<'_, ()> {
        panic!("the simulation does not flush");
    }
}

fn take(jobs: &Mutex<Vec<Job>>) -> Vec<Job> {
    std::mem::take(&mut *jobs.lock())
}

pub struct Process {
    pub runtime: Runtime,
    clock: Clock,
    outbox: Arc<Outbox>,
    hooks: Hooks,
    /// In order, each with the time at which it arrives. A reply that is lost has no answers.
    outbound: VecDeque<(Micros, Job)>,
    inbound: VecDeque<(Micros, Job, Option<Answers>)>,
}

/// A network that delays, stalls and loses replies.
pub struct Network<'a> {
    pub redis: &'a mut TimedRedis,
    pub now: Micros,
    pub rng: Rng,
    pub max_delay: Micros,
    /// The refunds that would undo each grant whose reply was lost.
    pub lost: Vec<Operation>,
    pub loses_one_in: u16,
    pub lost_replies: u64,
}

impl Process {
    /// Its clock runs at the true rate, from an origin of its own.
    pub fn start(config: Config, origin: Micros) -> Self {
        let (clock, outbox, mut hooks) = (Clock::manual(origin), Arc::<Outbox>::default(), None);
        let connect = Box::new(|given| {
            hooks = Some(given);
            Box::new(outbox.clone()) as Box<dyn Transport>
        });
        let admission = assemble(&config, clock.clone(), Some(connect), None);
        Self {
            runtime: Runtime::around(Arc::new(admission), config),
            hooks: hooks.unwrap(),
            clock,
            outbox,
            outbound: VecDeque::new(),
            inbound: VecDeque::new(),
        }
    }

    /// One that has no board, and refuses what Redis does not decide.
    pub fn strict(rng: &mut Rng) -> Self {
        let config = Config::new("redis://simulated").on_outage(OnOutage::Deny);
        Self::start(config.control(false), Micros(rng.u64(..1 << 40)))
    }

    /// From now on, no script of this process holds the limits of two subjects.
    pub fn find_shards(&self) {
        self.outbox.known.topology.store(Some(Topology::Tags));
    }

    /// Moves its clock, and runs what its scheduler would.
    pub fn advance(&self, span: Micros) {
        self.clock.advance(span);
        self.runtime.admission().unwrap().maintain();
    }

    /// Fails all that it has sent, as a server that goes down does.
    pub fn refuse_connection(&mut self) {
        let unsent = take(&self.outbox.operations);
        for (_, mut job) in self.outbound.drain(..) {
            job.fail_with(&Cause::ConnectionLost.into());
        }
        for mut job in unsent.into_iter().chain(take(&self.outbox.commands)) {
            job.fail_with(&Cause::Unreachable.into());
        }
        self.receive(Micros::MAX);
    }

    /// Makes a new connection, as after a restart that was too quick for anything to fail.
    /// No reply outlives the old one.
    pub fn reconnect(&mut self) {
        self.receive(Micros::MAX);
        (self.hooks.connected)(self.clock.now());
    }

    /// Delivers the replies that have arrived, and returns whether there were any.
    fn receive(&mut self, now: Micros) -> bool {
        let arrived = (self.inbound.iter()).take_while(|(arrives, ..)| *arrives <= now);
        let arrived = arrived.count();
        for (_, mut job, answers) in self.inbound.drain(..arrived) {
            match answers {
                Some(answers) => job.succeed(answers, &self.hooks.reclaim),
                None => job.fail_with(&Cause::ConnectionLost.into()),
            }
        }
        arrived > 0
    }

    pub fn is_quiet(&self) -> bool {
        self.outbound.is_empty()
            && self.inbound.is_empty()
            && self.outbox.operations.lock().is_empty()
    }
}

impl<'a> Network<'a> {
    pub fn new(redis: &'a mut TimedRedis, now: Micros, max_delay: Micros, rng: Rng) -> Self {
        Self {
            redis,
            now,
            rng,
            max_delay,
            lost: Vec::new(),
            loses_one_in: 40,
            lost_replies: 0,
        }
    }

    /// The scripts of the board take no time.
    fn run_commands(&mut self, outbox: &Outbox) {
        for mut job in take(&outbox.commands) {
            if let Some(Command::Script {
                script,
                keys,
                arguments,
            }) = job.command()
            {
                let value = (self.redis).eval(self.now, script.text, (keys.len(), keys, arguments));
                job.reply(Ok(value));
            }
        }
    }

    /// Ends a process as a normal exit does.
    pub fn see_off(&mut self, process: Process) {
        let outbox = process.outbox.clone();
        drop(process);
        self.run_commands(&outbox);
    }

    fn arrival(&mut self) -> Micros {
        let is_stall = self.rng.u16(..300) == 0;
        let most = if is_stall { 250_000 } else { self.max_delay.0 };
        self.now + Micros(self.rng.u64(..=most))
    }

    /// Takes what the process has sent, and has Redis run what has arrived, as one batch.
    fn send(&mut self, process: &mut Process) {
        for mut job in take(&process.outbox.operations) {
            job.is_sent = true;
            process.outbound.push_back((self.arrival(), job));
        }
        let arrived = (process.outbound.iter()).take_while(|(arrives, _)| *arrives <= self.now);
        let operations: Vec<_> = arrived
            .filter_map(|(_, job)| job.operation().cloned())
            .collect();
        if operations.is_empty() {
            return;
        }
        let replies = self.redis.run(self.now, &operations);
        let (arrives, is_lost) = (self.arrival(), self.rng.u16(..self.loses_one_in) == 0);
        self.lost_replies += u64::from(is_lost);
        let batch = process.outbound.drain(..operations.len());
        for (((_, job), operation), (_, answers)) in batch.zip(&operations).zip(replies) {
            if is_lost {
                self.lost.extend(operation.undo(&answers));
            }
            (process.inbound).push_back((arrives, job, (!is_lost).then_some(answers)));
        }
    }

    /// Moves everything that is due. Returns whether the process had any reply.
    pub fn carry(&mut self, process: &mut Process) -> bool {
        self.run_commands(&process.outbox);
        self.send(process);
        process.receive(self.now)
    }
}
