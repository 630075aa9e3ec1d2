//! Applies each limit's outage policy.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use once_cell::sync::OnceCell;
use smallvec::SmallVec;

use super::account::{Account, Shortfall};
use super::arrears::Arrears;
use super::known::KnownRefusals;
use crate::model::call::{Grant, Resolved};
use crate::model::error::RateLimitError;
use crate::model::failure::{Failure, Fault, Overload};
use crate::model::on_outage::OnOutage;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::refusal::{Denial, Origin, Refusal};
use crate::model::status::DecidedBy;
use crate::model::subset::Subset;
use crate::model::time::{Clock, Micros};
use crate::slots::Holdings;
use crate::store::memory::{Full, Table};
use crate::store::{Listener, Store, Undecided};

const BY_POLICY: Origin = Origin::Store(DecidedBy::Outage);

pub(crate) struct Outage {
    default_policy: OnOutage,
    instances: u32,
    known: KnownRefusals,
    /// What [`OnOutage::Local`] counts in.
    local: Table,
    /// What [`OnOutage::Share`] counts in, and what waits for Redis under any policy.
    arrears: Arc<Arrears>,
    holdings: Arc<Holdings>,
    /// The pauses that did not reach Redis, and when the last of them ends.
    own_pauses: OnceCell<Box<KnownRefusals>>,
    own_pauses_end: AtomicU64,
}

impl Outage {
    pub fn new(
        default_policy: OnOutage,
        instances: u32,
        max_keys: usize,
        holdings: Arc<Holdings>,
        scheduler: Waker,
    ) -> Self {
        Self {
            default_policy,
            instances: instances.max(1),
            known: KnownRefusals::default(),
            local: Table::new(max_keys),
            arrears: Arc::new(Arrears::new(max_keys, scheduler)),
            holdings,
            own_pauses: OnceCell::new(),
            own_pauses_end: AtomicU64::new(0),
        }
    }

    /// Grants or refuses the limits that the store left undecided, all or nothing.
    pub fn decide(
        &self,
        limits: &[Resolved],
        undecided: &Undecided,
        grants: &mut [Grant],
        live_processes: u32,
        now: Micros,
    ) -> Result<(), Refusal> {
        if let Some(denial) = longest_refusal(&self.known, limits, undecided.failed(), now) {
            return Err(denial.refusal(limits, Origin::Remembered));
        }
        refuse_as_overloaded(limits, undecided.overloaded, undecided.overload, grants)?;
        undecided.fault.as_ref().map_or(Ok(()), |fault| {
            let processes = live_processes.max(self.instances);
            self.follow_policy(limits, undecided.unanswered, fault, grants, processes, now)
        })
    }

    fn follow_policy(
        &self,
        limits: &[Resolved],
        unanswered: Subset,
        fault: &Fault,
        grants: &mut [Grant],
        processes: u32,
        now: Micros,
    ) -> Result<(), Refusal> {
        let mut local = Subset::NONE;
        let mut shares = SmallVec::<[Charge; 2]>::new();
        for (index, limit) in unanswered.of(limits) {
            let (charge, policy) = (&limit.charge, self.policy_of(&limit.charge));
            let share = self.share_of(charge);
            grants[index] = Grant::free(DecidedBy::Outage, charge);
            match policy {
                OnOutage::Local | OnOutage::Share | OnOutage::Allow
                    if share.rule.is_slots() && share.cost > 0 =>
                {
                    let most = match policy {
                        OnOutage::Allow => u64::MAX,
                        OnOutage::Share => charge.rule.capacity.div_ceil(processes.into()),
                        _ => share.rule.capacity,
                    };
                    let answer = self.holdings.take_alone(&limit.charge, most, now);
                    Denial::or_grant(
                        limits,
                        Subset::only(index),
                        &[answer],
                        DecidedBy::Outage,
                        grants,
                    )
                    .map_or(Ok(()), |denial| Err(denial.refusal(limits, BY_POLICY)))?;
                }
                OnOutage::Local if share.cost <= share.rule.capacity => {
                    local = local | Subset::only(index);
                    shares.push(share);
                }
                OnOutage::Share if share.cost > 0 => {
                    self.take_share(limits, index, fault, grants, processes, now)?;
                }
                OnOutage::Allow => {}
                _ if share.cost == 0 => {}
                _ if !share.enforced => grants[index].answer.granted = 0,
                // A cost beyond this process's share is no "never": it passes once Redis is back.
                _ => return Err(unavailable(index, charge, fault)),
            }
        }

        let shares: SmallVec<[&Charge; 2]> = shares.iter().collect();
        match self.local.run_all(Action::Take, &shares, now) {
            Ok(answers) => Denial::or_grant(limits, local, &answers, DecidedBy::Outage, grants)
                .map_or(Ok(()), |denial| Err(denial.refusal(limits, BY_POLICY))),
            Err(Full) => refuse_as_overloaded(limits, local, Overload::Keys, grants),
        }
    }

    fn take_share(
        &self,
        limits: &[Resolved],
        index: usize,
        fault: &Fault,
        grants: &mut [Grant],
        processes: u32,
        now: Micros,
    ) -> Result<(), Refusal> {
        let (charge, in_doubt) = (&limits[index].charge, fault.may_have_run);
        match (self.arrears).change(charge, now, |account| {
            account.take(processes, in_doubt, now)
        }) {
            Some(Ok(answer)) => {
                grants[index] = Grant::counted(DecidedBy::Outage, answer);
                if in_doubt {
                    self.arrears
                        .lose(charge, Failure::Outage(fault.clone()), now);
                }
            }
            None => refuse_as_overloaded(limits, Subset::only(index), Overload::Keys, grants)?,
            Some(Err(_)) if !charge.enforced => grants[index].answer.granted = 0,
            Some(Err(Shortfall::BeyondShare)) => return Err(unavailable(index, charge, fault)),
            Some(Err(Shortfall::Exceeded(answer))) => {
                return Err(Denial {
                    limit: index,
                    answer,
                }
                .refusal(limits, BY_POLICY));
            }
        }
        Ok(())
    }

    /// Applies a refund or a debt of a grant that the policy made.
    pub fn settle(&self, action: Action, charge: &Charge, now: Micros) {
        if self.policy_of(charge) != OnOutage::Share {
            let _ = self.local.run(action, &self.share_of(charge), now);
            return;
        }
        let settle = |account: &mut Account| match action {
            Action::Refund { amount, receipt } => account.refund_share(amount, receipt),
            Action::Owe => account.owe(charge.cost, now),
            _ => account.forget_usage(),
        };
        if self.arrears.change(charge, now, settle).is_none() {
            self.arrears.lose(charge, Overload::Keys.into(), now);
        }
    }

    /// Sends some of what has waited for the store, and returns when to send more.
    pub fn send_arrears(&self, store: &Store, clock: &Clock) -> Micros {
        self.arrears.send(store, clock)
    }

    /// Sends it without waiting for the next retry.
    pub fn send_arrears_now(&self, store: &Store, clock: &Clock) {
        self.arrears.retry_now();
        self.arrears.send(store, clock);
    }

    /// Waits for the fate of every settlement, and fails if one is still waiting or was given up.
    pub async fn flush(&self, store: &Store, clock: &Clock) -> Result<(), Failure> {
        loop {
            self.send_arrears_now(store, clock);
            store.flush().await;
            if self.arrears.is_clear()? {
                return self.arrears.take_loss().map_or(Ok(()), Err);
            }
        }
    }

    /// Takes note of what the application asked of a budget, whether or not the store has done it.
    pub fn asked(&self, action: Action, charge: &Charge, has_failed: bool, now: Micros) {
        match (action, self.own_pauses.get()) {
            (Action::Pause(span), _) if has_failed => {
                (self.own_pauses.get_or_init(Box::default)).paused(&charge.budget, span, now, now);
                self.own_pauses_end
                    .fetch_max((now + span).0, Ordering::Relaxed);
            }
            (Action::Resume, Some(pauses)) => {
                pauses.note(action, charge, &Answer::default(), now, now)
            }
            _ => {}
        }
    }

    #[inline(always)]
    pub fn has_own_pauses(&self, now: Micros) -> bool {
        now.0 < self.own_pauses_end.load(Ordering::Relaxed)
    }

    /// The refusal by a pause that only this process knows of.
    #[inline(always)]
    pub fn own_pause(&self, limits: &[Resolved], open: Subset, now: Micros) -> Option<Denial> {
        if !self.has_own_pauses(now) {
            return None;
        }
        longest_refusal(self.own_pauses.get()?, limits, open, now)
    }

    fn policy_of(&self, charge: &Charge) -> OnOutage {
        charge.on_outage.unwrap_or(self.default_policy)
    }

    /// The charge as this process alone enforces it.
    fn share_of(&self, charge: &Charge) -> Charge {
        Charge {
            rule: charge.rule.shared_between(self.instances),
            ..*charge
        }
    }
}

impl Listener for Outage {
    fn answered(
        &self,
        action: Action,
        charge: &Charge,
        answer: &Answer,
        sent: Micros,
        received: Micros,
    ) {
        match action {
            Action::Report { released, taken } if taken > Some(released) => {
                self.holdings.renewed(charge, sent)
            }
            Action::Reset => self.settle(action, charge, received),
            _ => {}
        }
        if !charge.rule.is_slots() {
            self.known.note(action, charge, answer, sent, received);
            if self.policy_of(charge) == OnOutage::Share {
                (self.arrears.accounts).open(charge, received, |account| {
                    account.hear(answer, sent, received)
                });
            }
        }
    }

    fn uncharged(&self, charge: &Charge, answer: &Answer, sent: Micros, now: Micros) -> u64 {
        if self.policy_of(charge) != OnOutage::Share {
            return 0;
        }
        let missing = |account: &mut Account| account.missing_from(answer, sent);
        (self.arrears.accounts.visit(&charge.budget, now, missing)).unwrap_or(0)
    }

    fn unsettled(&self, action: Action, charge: &Charge, failure: Failure, now: Micros) {
        // A holder of slots repeats its totals until they arrive.
        if !charge.rule.is_slots() {
            self.arrears.unsettled(action, charge, failure, now);
        }
    }
}

#[cold]
fn longest_refusal(
    known: &KnownRefusals,
    limits: &[Resolved],
    among: Subset,
    now: Micros,
) -> Option<Denial> {
    (among.of(limits).filter(|(_, limit)| limit.charge.enforced))
        .filter_map(|(limit, Resolved { charge, .. })| {
            let answer = known.refusal(charge, now)?;
            Some(Denial { limit, answer })
        })
        .reduce(Denial::longer)
}

fn unavailable(limit: usize, charge: &Charge, fault: &Fault) -> Refusal {
    Refusal {
        limit,
        error: RateLimitError::failed(charge.budget.name, Failure::Outage(fault.clone())),
        origin: BY_POLICY,
    }
}

/// Refuses the call, unless none of these limits could have: they are shadows, or cost nothing.
fn refuse_as_overloaded(
    limits: &[Resolved],
    overloaded: Subset,
    cause: Overload,
    grants: &mut [Grant],
) -> Result<(), Refusal> {
    for (index, Resolved { charge, .. }) in overloaded.of(limits) {
        if charge.enforced && charge.cost > 0 {
            return Err(Refusal {
                limit: index,
                error: RateLimitError::failed(charge.budget.name, cause.into()),
                origin: Origin::Process,
            });
        }
        grants[index] = Grant::free(DecidedBy::Unlimited, charge);
    }
    Ok(())
}
