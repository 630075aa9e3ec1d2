//! A process whose clock and way to Redis are simulated. All else in it is the code that ships.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::redis::TimedRedis;
use crate::model::failure::{Cause, Failure, Fault};
use crate::model::key::Budget;
use crate::model::operation::{Action, Answer, Answers, Operation};
use crate::model::time::{Clock, Micros};
use crate::runtime::assemble::assemble;
use crate::store::redis::transport::{Command, OnReplies, Reclaim, Submission, Transport};
use crate::{Config, Runtime};

/// What the store has handed to the transport since the network last looked.
#[derive(Clone, Default)]
struct Outbox(Arc<Mutex<Vec<Submission>>>);

impl Transport for Outbox {
    fn submit(&self, submission: Submission) {
        self.0.lock().push(submission);
    }

    fn run(&self, _: Command, _: Micros, _: OnReplies) {
        panic!("the simulated network carries only operations on budgets");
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

    /// Fails what it has sent since the network last looked, as a server that is down does.
    pub fn refuse_connection(&self) {
        let unsent = std::mem::take(&mut *self.outbox.0.lock());
        for submission in unsent {
            drop(
                submission
                    .recipient
                    .deliver(Err(Failure::Outage(Cause::Unreachable.into()))),
            );
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.outbound.is_empty() && self.inbound.is_empty() && self.outbox.0.lock().is_empty()
    }
}

impl Network<'_> {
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
        let (arrives, is_lost) = (self.arrival(), self.rng.u8(..40) == 0);
        let batch = process.outbound.drain(..operations.len());
        for ((_, submission), (_, mut answers)) in batch.zip(replies) {
            if submission.operation.action == Action::Take {
                let grants = answers.iter_mut().filter(|answer| answer.granted > 0);
                grants.for_each(|answer| answer.reset_after = self.now);
            }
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
        self.send(process);
        let arrived = (process.inbound.iter()).take_while(|(arrives, _)| *arrives <= self.now);
        let arrived = arrived.count();
        for (
            _,
            Reply {
                submission,
                answers,
            },
        ) in process.inbound.drain(..arrived)
        {
            let lost = Failure::Outage(Fault {
                may_have_run: true,
                ..Cause::ConnectionLost.into()
            });
            if let Some(Ok(answers)) = submission.recipient.deliver(answers.ok_or(lost)) {
                (submission.operation.undo(&answers)).for_each(&process.reclaim);
            }
        }
        arrived > 0
    }
}

/// When Redis admitted a call. The network writes that over the grant's `reset_after`, which no
/// stage reads.
pub fn decided_at(answer: &Answer) -> Micros {
    answer.reset_after
}
