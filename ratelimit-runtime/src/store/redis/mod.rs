//! The store that a fleet shares: Redis, and what this process knows of it without asking.

pub(crate) mod command;
mod denials;
pub(crate) mod driver;
pub(crate) mod endpoint;
pub(crate) mod group;
pub(crate) mod job;
mod lease;
mod leases;
mod leasing;
mod log_copies;
mod period;
mod portions;
mod round_trip;
pub(crate) mod script;
mod settlement;
pub(crate) mod transport;

use std::sync::{Arc, Weak};
use std::task::Waker;

use self::command::{Command, OnReply, Script};
use self::denials::{Denials, Fingerprint, Recall};
use self::endpoint::Topology;
use self::job::Job;
use self::leases::Leases;
use self::log_copies::{LogCopies, is_costly};
use self::transport::{Hooks, Options, Transport};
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
    pub(super) transport: Box<dyn Transport>,
    pub(super) options: Options,
    denials: Option<Denials>,
    log_copies: LogCopies,
    leases: Leases,
    /// Each settlement under way holds a clone.
    pub(super) settlements: Arc<()>,
    clock: Clock,
    listener: Arc<dyn Listener>,
    /// Asks for a call of [`RedisStore::maintain`].
    scheduler: Waker,
    /// For the replies that no caller waits for.
    this: Weak<Self>,
}

/// A call that the store has begun, and that only Redis can finish.
#[derive(Clone, Copy)]
pub(crate) struct Pending {
    pub(super) started: Micros,
    limits: Subset,
    fingerprint: Option<Fingerprint>,
    /// It asks again about a remembered denial.
    is_recheck: bool,
}

impl Pending {
    #[inline(always)]
    pub(super) fn new(limits: Subset, started: Micros) -> Self {
        Self {
            started,
            limits,
            fingerprint: None,
            is_recheck: false,
        }
    }

    pub fn limits(&self) -> Subset {
        self.limits
    }

    /// The same call, for other limits of its stack, within the same deadline.
    pub fn for_limits(self, limits: Subset) -> Self {
        Self { limits, ..self }
    }

    /// The same call, with a deadline that runs from an earlier time.
    pub fn since(self, started: Micros) -> Self {
        Self { started, ..self }
    }
}

impl RedisStore {
    pub fn new(
        connect: impl FnOnce(Hooks) -> Box<dyn Transport>,
        options: Options,
        remember_denials: bool,
        clock: Clock,
        listener: Arc<dyn Listener>,
        scheduler: Waker,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let store = this.clone();
            let reclaim = move |refund: Operation| {
                if let Some(store) = store.upgrade()
                    && !store.listener.has_admitted(&refund.charges[0])
                {
                    store.give_back([refund]);
                }
            };
            let hearer = Arc::downgrade(&listener);
            let connected = move |now: Micros| {
                if let Some(listener) = hearer.upgrade() {
                    listener.connected(now);
                }
            };
            Self {
                transport: connect(Hooks {
                    reclaim: Box::new(reclaim),
                    connected: Box::new(connected),
                }),
                options,
                denials: remember_denials.then(Denials::new),
                log_copies: LogCopies::default(),
                leases: Leases::default(),
                settlements: Arc::default(),
                clock,
                listener,
                scheduler,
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
                let answer = self.leases.portions.spend(charge, now)?;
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
    ) -> Result<Decision, Pending> {
        let mut pending = Pending::new(open, now);
        if let Some(denials) = &self.denials {
            let call = denials.fingerprint(open.of(limits).map(|(at, limit)| (at, &limit.charge)));
            pending.fingerprint = Some(call);
            match denials.recall(call, now) {
                Recall::Denied(denial) => return Ok(Decision::Denied(denial, Origin::Remembered)),
                recall => pending.is_recheck = matches!(recall, Recall::Recheck),
            }
        }
        for (index, limit) in open.of(limits) {
            if limit.lease
                && let Some(answer) = self.spend_lease(&limit.charge, now)
            {
                grants[index] = Grant::counted(DecidedBy::Lease, answer);
                pending.limits = pending.limits - Subset::only(index);
            }
        }
        if pending.limits.is_empty() {
            self.conclude_recheck(limits, &pending);
            return Ok(Decision::Granted);
        }
        if let Some(limit) = open.single()
            && is_costly(&limits[limit].charge)
            && !pending.is_recheck
            && !limits[limit].lease
            && let Some(answer) = self.denial_from_copy(&limits[limit].charge, now)
        {
            return Ok(Decision::Denied(
                Denial { limit, answer },
                Origin::Remembered,
            ));
        }
        self.unless_down(pending)
    }

    #[inline(always)]
    pub(super) fn unless_down(&self, pending: Pending) -> Result<Decision, Pending> {
        let cause = self.transport.known().outage.load().ok_or(pending)?;
        let undecided = Undecided::because(pending.limits, Failure::Outage(cause.into()));
        Ok(Decision::Undecided(undecided))
    }

    /// For an admitted call. If it rechecked a denial, permits came back early, and other callers
    /// must stop going by that denial.
    #[inline(always)]
    fn conclude_recheck(&self, limits: &[Resolved], pending: &Pending) {
        if pending.is_recheck {
            (limits.iter()).for_each(|limit| self.forget_denials(&limit.charge.budget));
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
            self.end_lease(&charge.budget);
        }
        let sent = self.clock.now();
        let operation = Operation::single(action, *charge);
        let outcome = (self.transport.ask(operation, began, self.deadline(began))).await;
        if action != Action::Peek {
            self.forget(&charge.budget);
        }
        let answer = outcome?[0];
        (self.listener).answered(action, charge, &answer, sent, self.clock.now());
        Ok(answer)
    }

    pub fn forget(&self, budget: &Budget) {
        self.forget_denials(budget);
        self.end_lease(budget);
    }

    fn forget_denials(&self, budget: &Budget) {
        if let Some(denials) = &self.denials {
            denials.forget(budget);
        }
    }

    pub fn prefix(&self) -> &str {
        &self.options.prefix
    }

    fn deadline(&self, began: Micros) -> Micros {
        began + self.options.timeout
    }

    pub fn topology(&self) -> Option<Topology> {
        self.transport.known().topology.load()
    }

    /// Runs a script other than the one for budgets. `reply` runs by the deadline, unless the script
    /// is patient.
    pub fn run_script(
        &self,
        script: &'static Script,
        keys: Vec<String>,
        arguments: Vec<Vec<u8>>,
        reply: OnReply,
    ) {
        let command = Command::Script {
            script,
            keys,
            arguments,
        };
        let now = self.clock.now();
        (self.transport).submit(Job::for_command(command, now, self.deadline(now), reply));
    }
}

impl Drop for RedisStore {
    fn drop(&mut self) {
        self.give_back(self.leases.sweep(Micros::MAX));
    }
}
