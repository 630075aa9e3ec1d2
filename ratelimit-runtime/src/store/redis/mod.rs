//! The store that a fleet shares: Redis, and what this process knows of it without asking.

mod denials;
pub(crate) mod driver;
pub(crate) mod endpoint;
mod group;
mod lease;
mod leases;
mod leasing;
mod log_copies;
mod portions;
mod round_trip;
pub(crate) mod script;
mod settlement;
pub(crate) mod transport;

use std::sync::{Arc, Weak};
use std::task::Waker;

use futures_channel::oneshot;

use self::denials::{Denials, Fingerprint, Recall};
use self::endpoint::Topology;
use self::leases::Leases;
use self::log_copies::{LogCopies, is_costly};
use self::transport::{Command, NodeReply, OnReplies, Reclaim, Script, Transport};
use super::decision::{AtHand, Decision, Undecided};
use super::listener::Listener;
use crate::model::call::{Grant, Resolved};
use crate::model::failure::Failure;
use crate::model::key::Budget;
use crate::model::operation::{Action, Answer, Charge, Operation};
use crate::model::refusal::{Denial, Origin};
use crate::model::status::DecidedBy;
use crate::model::subset::Subset;
use crate::model::time::{Clock, Micros};

pub(crate) struct RedisStore {
    transport: Box<dyn Transport>,
    denials: Option<Denials>,
    log_copies: LogCopies,
    leases: Leases,
    /// Each settlement under way holds a clone.
    settlements: Arc<()>,
    prefix: String,
    timeout: Micros,
    clock: Clock,
    listener: Arc<dyn Listener>,
    scheduler: Waker,
    /// For the replies that no caller waits for.
    this: Weak<Self>,
}

pub(crate) struct Settings {
    pub prefix: String,
    pub timeout: Micros,
    pub remember_denials: bool,
    pub clock: Clock,
    pub listener: Arc<dyn Listener>,
    /// Asks for a call of [`RedisStore::maintain`].
    pub scheduler: Waker,
}

/// What is left of a call that has to go to Redis.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub started: Micros,
    pub limits: Subset,
    fingerprint: Option<Fingerprint>,
    /// It asks again about a remembered denial.
    is_recheck: bool,
}

impl Ticket {
    pub fn for_limits(&self, limits: Subset) -> Self {
        Self { limits, ..*self }
    }
}

impl RedisStore {
    pub fn new(
        settings: Settings,
        connect: impl FnOnce(Reclaim) -> Box<dyn Transport>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let store = this.clone();
            Self {
                transport: connect(Box::new(move |refund: Operation| {
                    if let Some(store) = store.upgrade()
                        && !refund
                            .charges
                            .iter()
                            .all(|one| store.listener.has_admitted(one))
                    {
                        store.give_back([refund]);
                    }
                })),
                denials: settings.remember_denials.then(Denials::new),
                log_copies: LogCopies::default(),
                leases: Leases::default(),
                settlements: Arc::default(),
                prefix: settings.prefix,
                timeout: settings.timeout,
                clock: settings.clock,
                listener: settings.listener,
                scheduler: settings.scheduler,
                this: this.clone(),
            }
        })
    }

    #[inline(always)]
    pub fn answer_at_hand(
        &self,
        limit: &Resolved,
        now: impl FnOnce() -> Option<Micros>,
    ) -> Option<AtHand> {
        let charge = &limit.charge;
        let denied = self.denials.as_ref().and_then(|denials| {
            let call = denials.fingerprint([(0, charge)].into_iter());
            denials.may_hold(call).then_some((denials, call))
        });
        if denied.is_none() && !limit.lease {
            return None;
        }
        let now = now()?;
        match denied.map(|(denials, call)| denials.peek(call, now)) {
            Some(Recall::Denied(denial)) => Some(AtHand::Denied(denial.answer)),
            None | Some(Recall::Unknown) if limit.lease => {
                let answer = self.leases.spend_at_hand(charge, now)?;
                Some(AtHand::Granted(Grant::counted(DecidedBy::Lease, answer)))
            }
            _ => None,
        }
    }

    /// Answers from a remembered denial or from leases, or says that Redis is down.
    #[inline(always)]
    pub fn answer_now(
        &self,
        limits: &[Resolved],
        open: Subset,
        grants: &mut [Grant],
        now: Micros,
    ) -> Result<Decision, Ticket> {
        let mut ticket = Ticket {
            started: now,
            limits: open,
            fingerprint: None,
            is_recheck: false,
        };
        if let Some(denials) = &self.denials {
            let call = denials.fingerprint(open.of(limits).map(|(at, limit)| (at, &limit.charge)));
            ticket.fingerprint = Some(call);
            match denials.recall(call, now) {
                Recall::Denied(denial) => return Ok(Decision::Denied(denial, Origin::Remembered)),
                recall => ticket.is_recheck = matches!(recall, Recall::Recheck),
            }
        }
        for (index, limit) in open.of(limits) {
            if limit.lease
                && let Some(answer) = self.spend_lease(&limit.charge, now)
            {
                grants[index] = Grant::counted(DecidedBy::Lease, answer);
                ticket.limits = ticket.limits - Subset::only(index);
            }
        }
        if ticket.limits.is_empty() {
            self.conclude_recheck(limits, &ticket);
            return Ok(Decision::Granted);
        }
        if let Some(limit) = open.single()
            && is_costly(&limits[limit].charge)
            && !ticket.is_recheck
            && !limits[limit].lease
            && let Some(answer) = self.denial_from_copy(&limits[limit].charge, now)
        {
            return Ok(Decision::Denied(
                Denial { limit, answer },
                Origin::Remembered,
            ));
        }
        self.unless_down(ticket)
    }

    pub fn begin_afresh(&self, open: Subset, now: Micros) -> Result<Decision, Ticket> {
        self.unless_down(Ticket {
            started: now,
            limits: open,
            fingerprint: None,
            is_recheck: false,
        })
    }

    #[inline(always)]
    fn unless_down(&self, ticket: Ticket) -> Result<Decision, Ticket> {
        let fault = self.transport.outage().ok_or(ticket)?;
        let undecided = Undecided::because(ticket.limits, Failure::Outage(fault));
        Ok(Decision::Undecided(undecided))
    }

    /// For an admitted call. If it rechecked a denial, permits came back early, and other callers
    /// must stop going by that denial.
    #[inline(always)]
    fn conclude_recheck(&self, limits: &[Resolved], ticket: &Ticket) {
        if ticket.is_recheck {
            (limits.iter()).for_each(|limit| self.forget_denials(&limit.charge));
        }
    }

    /// Runs an operation on one budget, and forgets whatever it may have made untrue.
    pub async fn administer(
        &self,
        action: Action,
        charge: &Charge,
        began: Micros,
    ) -> Result<Answer, Failure> {
        if matches!(action, Action::CapRemaining(_)) {
            // Afterwards, what the lease gave back would be left over and above.
            self.give_back(self.leases.revoke(&charge.budget));
        }
        let sent = self.clock.now();
        let operation = Operation::single(action, *charge);
        let outcome = (self.transport.ask(operation, began, began + self.timeout)).await;
        if action != Action::Peek {
            self.forget(&charge.budget);
        }
        let answers = outcome?;
        let answer = answers.first().copied().unwrap_or_default();
        (self.listener).answered(action, charge, &answer, sent, self.clock.now());
        Ok(answer)
    }

    pub fn forget(&self, budget: &Budget) {
        (self.denials.iter()).for_each(|denials| denials.forget(budget));
        self.give_back(self.leases.revoke(budget));
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn timeout(&self) -> Micros {
        self.timeout
    }

    pub fn longest_wait(&self) -> Micros {
        self.timeout + self.transport.connect_timeout()
    }

    pub fn heard_at(&self) -> Micros {
        self.transport.heard_at()
    }

    /// Runs a script other than the one for budgets. `reply` runs by the deadline.
    pub fn run_script(
        &self,
        script: &'static Script,
        keys: Vec<String>,
        arguments: Vec<Vec<u8>>,
        reply: OnReplies,
    ) {
        let command = Command::Script {
            script,
            keys,
            arguments,
        };
        (self.transport).run(command, self.clock.now() + self.timeout, reply);
    }

    pub fn topology(&self) -> Option<Topology> {
        self.transport.topology()
    }

    pub async fn inspect(&self, command: redis::Cmd) -> Vec<NodeReply> {
        let (sender, replies) = oneshot::channel();
        let (command, deadline) = (
            Command::Everywhere(command),
            self.clock.now() + self.timeout,
        );
        (self.transport).run(
            command,
            deadline,
            Box::new(|replies| drop(sender.send(replies))),
        );
        replies.await.unwrap_or_default()
    }

    pub async fn ping(&self) -> Result<(), Failure> {
        self.transport.ping().await
    }

    fn forget_denials(&self, charge: &Charge) {
        if let Some(denials) = &self.denials {
            denials.forget(&charge.budget);
        }
    }
}

impl Drop for RedisStore {
    fn drop(&mut self) {
        self.give_back(self.leases.sweep(Micros::MAX));
    }
}
