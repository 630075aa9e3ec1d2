//! The store that a fleet shares: Redis, and what this process knows of it without asking.

mod denials;
pub(crate) mod driver;
pub(crate) mod endpoint;
mod lease;
mod leases;
mod outbox;
pub(crate) mod script;
pub(crate) mod transport;

use std::pin::pin;
use std::sync::{Arc, Once, Weak};
use std::thread;

use futures_channel::oneshot;
use futures_util::future::{Either, select, try_join_all};

pub(crate) use denials::{Denial, Denials, Fingerprint, Recall};
use lease::Errands;
pub(crate) use leases::Leases;
use outbox::Outbox;

use crate::model::failure::{Cause, Failure};
use crate::model::operation::{Action, Answer, Charge, Operation, Receipt};
use crate::model::quota::Algorithm;
use crate::model::time::{Micros, SteadyClock};
use crate::outage::known::Standing;
use crate::runtime::config::Config;
use crate::store::redis::endpoint::Servers;
use driver::{Driver, Lane, Outcome, Recipient};

pub(crate) struct Fleet {
    pub driver: Driver,
    pub denials: Option<Denials>,
    pub standing: Arc<Standing>,
    pub timeout: Micros,
    leases: Leases,
    outbox: Outbox,
    sweeper: Once,
    clock: SteadyClock,
}

impl Fleet {
    pub fn new(servers: Servers, config: &Config, clock: SteadyClock) -> Self {
        Self {
            driver: Driver::new(servers, config, clock),
            denials: config.remember_denials.then(Denials::new),
            standing: Arc::default(),
            timeout: config.timeout.into(),
            leases: Leases::default(),
            outbox: Outbox::new(),
            sweeper: Once::new(),
            clock,
        }
    }

    /// Queues an operation. The outcome arrives by the deadline.
    pub fn ask(
        &self,
        lane: Lane,
        operation: Operation,
        now: Micros,
        deadline: Micros,
    ) -> oneshot::Receiver<Outcome> {
        let (caller, outcome) = oneshot::channel();
        self.driver
            .submit(lane, operation, now, deadline, Recipient::Caller(caller));
        outcome
    }

    /// Runs an operation on one budget, and forgets whatever it may have made untrue.
    pub async fn run(
        &self,
        lane: Lane,
        action: Action,
        charge: &Charge,
    ) -> Result<Answer, Failure> {
        let (lane, now) = (self.driver.lane_for_waiting(lane), self.clock.now());
        let outcome = self
            .ask(
                lane,
                Operation::single(action, *charge),
                now,
                now + self.timeout,
            )
            .await;
        if action != Action::Check {
            self.forget_denials(charge);
            self.give_back(lane, self.leases.revoke(&charge.budget));
        }
        let answers = outcome.unwrap_or_else(|_| Err(driver::stopped()))?;
        let answer = answers.first().copied().unwrap_or_default();
        let budget = &charge.budget;
        match action {
            Action::Pause(span) => self.standing.paused(budget, span, now, self.clock.now()),
            Action::Reset => self.standing.was_reset(budget),
            Action::Resume => self.standing.resumed(budget),
            _ => self.standing.revise(&charge.costing(0), &answer, now),
        }
        Ok(answer)
    }

    /// Queues a refund or a debt, ahead of this process's next call. It is never sent twice.
    pub fn settle(&self, lane: Lane, operation: Operation) {
        let Some(&charge) = operation.charges.first() else {
            return;
        };
        let (now, is_debt) = (self.clock.now(), operation.action == Action::Owe);
        let (standing, settlement) = (Arc::clone(&self.standing), self.outbox.settlement());
        let recipient = Recipient::Callback(Box::new(move |outcome: Outcome| {
            if let Ok([answer]) = outcome.as_deref() {
                standing.revise(&charge, answer, now);
            }
            settlement.conclude(outcome);
        }));
        self.driver
            .submit(lane, operation, now, now + self.timeout, recipient);
        // In this order, a denial that counts as remembered afterwards was decided after the refund.
        self.forget_denials(&charge);
        if is_debt && self.leases.is_overdrawn_by(&charge) {
            self.give_back(lane, self.leases.revoke(&charge.budget));
        }
    }

    /// Gives back every lease, and waits for the fate of every refund and debt.
    pub async fn flush(&self, lane: Lane) -> Result<(), Failure> {
        let lane = self.driver.lane_for_waiting(lane);
        self.give_back(lane, self.leases.sweep(Micros::MAX));
        let drained = async {
            self.outbox.drain().await;
            // A lease that was on its way has only now been sent back.
            self.outbox.drain().await;
        };
        // The driver keeps the deadlines of both rounds, unless its host is not running.
        let patience = futures_timer::Delay::new(3 * self.timeout.duration());
        if let Either::Right(_) = select(pin!(drained), patience).await {
            let detail = "if `Config::spawn_on` was given a runtime, it has to be running";
            return Err(Failure::Outage(Cause::Timeout.because(detail)));
        }
        self.outbox.take_loss().map_or(Ok(()), Err)
    }

    /// Writes to every primary.
    pub async fn ping(&self, lane: Lane) -> Result<(), Failure> {
        let (lane, now) = (self.driver.lane_for_waiting(lane), self.clock.now());
        let write = |subject| {
            let charge = driver::ping_charge(subject, Algorithm::Counter);
            let outcomes = [Action::Pause(Micros::SECOND), Action::Resume].map(|action| {
                self.ask(
                    lane,
                    Operation::single(action, charge),
                    now,
                    now + self.timeout,
                )
            });
            async {
                try_join_all(outcomes)
                    .await
                    .map_err(|_| driver::stopped())?
                    .into_iter()
                    .try_for_each(|o| o.map(drop))
            }
        };
        // On a Cluster, the first round may be what discovers the primaries.
        let known = self.driver.ping_subjects();
        let first = try_join_all(known.iter().copied().map(write)).await;
        match self.driver.ping_subjects() {
            discovered if discovered != known => {
                try_join_all(discovered.into_iter().map(write)).await
            }
            _ => first,
        }
        .map(drop)
    }

    /// Spends leased permits if there are enough, and draws more ahead of need.
    #[inline(always)]
    pub fn spend_lease(
        self: &Arc<Self>,
        lane: Lane,
        charge: &Charge,
        now: Micros,
    ) -> Option<Answer> {
        let (answer, errands) = self.leases.spend(charge, now);
        if let Some(errands) = errands {
            self.run_errands(lane, charge, errands, now);
        }
        answer
    }

    /// Undoes `spend_lease`, for a call that another limit refused.
    pub fn put_back(&self, lane: Lane, charge: &Charge, receipt: Receipt) {
        if !self.leases.put_back(charge, receipt) {
            self.settle(lane, Operation::refund(*charge, receipt));
        }
    }

    /// Gives back the permits that this process holds of a budget, and returns whether it had any.
    pub fn reclaim_lease(&self, lane: Lane, charge: &Charge) -> bool {
        let unspent = self.leases.empty(&charge.budget);
        let had_any = !unspent.is_empty();
        self.give_back(lane, unspent);
        had_any
    }

    #[cold]
    fn run_errands(self: &Arc<Self>, lane: Lane, charge: &Charge, errands: Errands, now: Micros) {
        self.sweeper.call_once(|| self.start_sweeper());
        self.give_back(lane, errands.unspent);
        let Some(request) = errands.request else {
            return;
        };
        let (fleet, budget) = (Arc::downgrade(self), charge.budget);
        let operation = Operation::single(
            Action::Lease { life: request.life },
            charge.costing(request.permits),
        );
        let (charge, period) = (*charge, self.outbox.hold());
        let receive = move |outcome: Outcome| {
            let _period = period;
            let Some(fleet) = fleet.upgrade() else { return };
            let answer = outcome
                .ok()
                .and_then(|answers| answers.first().copied())
                .unwrap_or_default();
            fleet.standing.revise(&charge.costing(0), &answer, now);
            if !fleet.leases.receive(&budget, &answer, now) && answer.granted > 0 {
                fleet.settle(
                    lane,
                    Operation::refund(charge.costing(answer.granted), answer.receipt),
                );
            }
        };
        self.driver.submit(
            lane,
            operation,
            now,
            now + self.timeout,
            Recipient::Callback(Box::new(receive)),
        );
    }

    /// A key that has gone quiet makes no call that could return its permits, so a thread does.
    fn start_sweeper(self: &Arc<Self>) {
        let fleet = Arc::downgrade(self);
        let started = thread::Builder::new()
            .name("ratelimit-leases".into())
            .spawn(move || {
                while let Some(pause) = Weak::upgrade(&fleet).map(|fleet| fleet.sweep()) {
                    thread::sleep(pause.duration());
                }
            });
        if let Err(error) = started {
            tracing::warn!(%error, "cannot start the thread that returns unspent leases");
        }
    }

    /// Returns how long to rest: a large table is swept less often, and an empty one seldom.
    fn sweep(&self) -> Micros {
        self.give_back(Lane::Hosted, self.leases.sweep(self.clock.now()));
        match self.leases.len() as u64 {
            0 => Micros::from_millis(100),
            keys => Micros(keys * 5).max(Micros::from_millis(10)),
        }
    }

    fn give_back(&self, lane: Lane, unspent: Vec<Operation>) {
        unspent
            .into_iter()
            .for_each(|refund| self.settle(lane, refund));
    }

    fn forget_denials(&self, charge: &Charge) {
        if let Some(denials) = &self.denials {
            denials.forget(&charge.budget);
        }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.give_back(Lane::Hosted, self.leases.sweep(Micros::MAX));
    }
}
