//! A process whose clock and way to Redis are simulated. All else in it is the code that ships.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::redis::TimedRedis;
use crate::model::failure::{Cause, Failure, Fault};
use crate::model::key::Budget;
use crate::model::operation::{Answers, Operation};
use crate::model::time::{Clock, Micros};
use crate::runtime::assemble::assemble;
use crate::store::redis::transport::{
    Command, NodeReply, OnReplies, Reclaim, Submission, Transport,
};
use crate::{Config, Runtime};

/// What the store has handed to the transport since the network last looked.
#[derive(Clone, Default)]
struct Outbox(
    Arc<Mutex<Vec<Submission>>>,
    Arc<Mutex<Vec<(Command, OnReplies)>>>,
);

impl Transport for Outbox {
    fn submit(&self, submission: Submission) {
        self.0.lock().push(submission);
    }

    fn run(&self, command: Command, _: Micros, reply: OnReplies) {
        self.1.lock().push((command, reply));
    }

    fn outage(&self) -> Option<Fault> {
        None
    }

    fn shares_script(&self, first: &Budget, second: &Budget) -> bool {
        first.shares_hash_tag(second)
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>> {
        panic!("the simulation does not ping");
    }

    fn drain(&self) -> BoxFuture<'_, ()> {
        panic!("the simulation does not flush");
    }
}

struct Reply {
    submission: Submission,
    answers: Option<Answers>,
}

pub struct Process {
    pub runtime: Runtime,
    clock: Clock,
    outbox: Outbox,
    reclaim: Reclaim,
    /// In order, each with the time at which it arrives.
    outbound: VecDeque<(Micros, Submission)>,
    inbound: VecDeque<(Micros, Reply)>,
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
        let (clock, outbox, mut reclaim) = (Clock::manual(origin), Outbox::default(), None);
        let connect = Box::new(|given| {
            reclaim = Some(given);
            Box::new(outbox.clone()) as Box<dyn Transport>
        });
        let admission = assemble(&config, clock.clone(), Some(connect), None);
        Self {
            runtime: Runtime::around(Arc::new(admission), config),
            reclaim: reclaim.unwrap(),
            clock,
            outbox,
            outbound: VecDeque::new(),
            inbound: VecDeque::new(),
        }
    }

    /// Moves its clock, and runs what its scheduler would.
    pub fn advance(&self, span: Micros) {
        self.clock.advance(span);
        self.runtime.admission().unwrap().maintain();
    }

    /// Fails all that it has sent, as a server that goes down does.
    pub fn refuse_connection(&mut self) {
        let unsent = std::mem::take(&mut *self.outbox.0.lock());
        let unreachable = || Failure::Outage(Cause::Unreachable.into());
        let outbound = self
            .outbound
            .drain(..)
            .map(|(_, submission)| (submission, lost()));
        for (submission, failure) in
            outbound.chain(unsent.into_iter().map(|one| (one, unreachable())))
        {
            drop(submission.recipient.deliver(Err(failure)));
        }
        for (_, reply) in self.outbox.take_commands() {
            reply(vec![NodeReply {
                node: String::new(),
                value: Err(unreachable()),
            }]);
        }
        self.receive(Micros::MAX);
    }

    /// Delivers the replies that have arrived, and returns whether there were any.
    fn receive(&mut self, now: Micros) -> bool {
        let arrived = self
            .inbound
            .iter()
            .take_while(|(arrives, _)| *arrives <= now)
            .count();
        for (
            _,
            Reply {
                submission,
                answers,
            },
        ) in self.inbound.drain(..arrived)
        {
            for answers in submission.recipient.deliver(answers.ok_or_else(lost)) {
                (submission.operation.undo(&answers)).for_each(&self.reclaim);
            }
        }
        arrived > 0
    }

    pub fn is_quiet(&self) -> bool {
        self.outbound.is_empty() && self.inbound.is_empty() && self.outbox.0.lock().is_empty()
    }
}

impl Outbox {
    fn take_commands(&self) -> Vec<(Command, OnReplies)> {
        std::mem::take(&mut *self.1.lock())
    }
}

fn lost() -> Failure {
    Failure::Outage(Fault {
        may_have_run: true,
        ..Cause::ConnectionLost.into()
    })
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
        for (command, reply) in outbox.take_commands() {
            let Command::Script {
                script,
                keys,
                arguments,
            } = command
            else {
                panic!("the simulation inspects no server");
            };
            let value = Ok(self
                .redis
                .eval(self.now, script.text, (keys.len(), keys, arguments)));
            reply(vec![NodeReply {
                node: String::new(),
                value,
            }]);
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
        for submission in process.outbox.0.lock().drain(..) {
            process.outbound.push_back((self.arrival(), submission));
        }
        let arrived = (process.outbound.iter()).take_while(|(arrives, _)| *arrives <= self.now);
        let operations: Vec<_> = arrived.map(|(_, sent)| (*sent.operation).clone()).collect();
        if operations.is_empty() {
            return;
        }
        let replies = self.redis.run(self.now, &operations);
        let (arrives, is_lost) = (self.arrival(), self.rng.u16(..self.loses_one_in) == 0);
        self.lost_replies += u64::from(is_lost);
        let batch = process.outbound.drain(..operations.len());
        for ((_, submission), (_, answers)) in batch.zip(replies) {
            if is_lost {
                self.lost.extend(submission.operation.undo(&answers));
            }
            let reply = Reply {
                submission,
                answers: (!is_lost).then_some(answers),
            };
            process.inbound.push_back((arrives, reply));
        }
    }

    /// Moves everything that is due. Returns whether the process had any reply.
    pub fn carry(&mut self, process: &mut Process) -> bool {
        self.run_commands(&process.outbox);
        self.send(process);
        process.receive(self.now)
    }
}
