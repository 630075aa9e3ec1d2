//! Applies each limit's outage policy.

use std::sync::Arc;

use smallvec::SmallVec;

use super::known::KnownRefusals;
use crate::model::call::{Grant, OnOutage, Resolved};
use crate::model::error::RateLimitError;
use crate::model::failure::{Failure, Fault};
use crate::model::operation::{Action, Answer, Charge};
use crate::model::refusal::{Denial, Origin, Refusal};
use crate::model::status::DecidedBy;
use crate::model::subset::Subset;
use crate::model::time::Micros;
use crate::slots::Holdings;
use crate::store::memory::{Full, Table};
use crate::store::{Listener, Undecided};

const BY_POLICY: Origin = Origin::Store(DecidedBy::Outage);

pub(crate) struct Outage {
    default_policy: OnOutage,
    instances: u32,
    known: KnownRefusals,
    /// What [`OnOutage::Local`] counts in.
    local: Table,
    holdings: Arc<Holdings>,
}

impl Outage {
    pub fn new(
        default_policy: OnOutage,
        instances: u32,
        max_keys: usize,
        holdings: Arc<Holdings>,
    ) -> Self {
        Self {
            default_policy,
            instances: instances.max(1),
            known: KnownRefusals::default(),
            local: Table::new(max_keys),
            holdings,
        }
    }

    /// Grants or refuses the limits that the store left undecided, all or nothing.
    pub fn decide(
        &self,
        limits: &[Resolved],
        undecided: &Undecided,
        grants: &mut [Grant],
        now: Micros,
    ) -> Result<(), Refusal> {
        let known = (undecided.failed().of(limits))
            .filter(|(_, limit)| limit.charge.enforced)
            .filter_map(|(index, limit)| {
                let answer = self.known.refusal(&limit.charge, now)?;
                Some(Denial {
                    limit: index,
                    answer,
                })
            });
        if let Some(denial) = known.reduce(Denial::longer) {
            return Err(denial.refusal(limits, Origin::Remembered));
        }
        refuse_as_overloaded(limits, undecided.overloaded, grants)?;
        undecided.fault.as_ref().map_or(Ok(()), |fault| {
            self.follow_policy(limits, undecided.unanswered, fault, grants, now)
        })
    }

    fn follow_policy(
        &self,
        limits: &[Resolved],
        unanswered: Subset,
        fault: &Fault,
        grants: &mut [Grant],
        now: Micros,
    ) -> Result<(), Refusal> {
        let mut local = Subset::NONE;
        let mut shares = SmallVec::<[Charge; 2]>::new();
        for (index, limit) in unanswered.of(limits) {
            let share = self.share_of(&limit.charge);
            grants[index] = Grant::free(DecidedBy::Outage, &limit.charge);
            match limit.on_outage.unwrap_or(self.default_policy) {
                policy @ (OnOutage::Local | OnOutage::Allow)
                    if share.rule.is_slots() && share.cost > 0 =>
                {
                    let most = if policy == OnOutage::Allow {
                        u64::MAX
                    } else {
                        share.rule.capacity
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
                OnOutage::Allow => {}
                _ if share.cost == 0 => {}
                _ if !share.enforced => grants[index].answer.granted = 0,
                // A cost beyond this process's share is no "never": it passes once Redis is back.
                OnOutage::Local | OnOutage::Deny => {
                    let failure = Failure::Outage(fault.clone());
                    return Err(Refusal {
                        limit: index,
                        error: RateLimitError::failed(share.budget.name, failure),
                        origin: BY_POLICY,
                    });
                }
            }
        }

        let shares: SmallVec<[&Charge; 2]> = shares.iter().collect();
        match self.local.run_all(Action::Take, &shares, now) {
            Ok(answers) => Denial::or_grant(limits, local, &answers, DecidedBy::Outage, grants)
                .map_or(Ok(()), |denial| Err(denial.refusal(limits, BY_POLICY))),
            Err(Full) => refuse_as_overloaded(limits, local, grants),
        }
    }

    /// Applies a refund or a debt of a grant that the policy made.
    pub fn settle(&self, action: Action, charge: &Charge, now: Micros) {
        let _ = self.local.run(action, &self.share_of(charge), now);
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
        }
    }
}

/// Refuses the call, unless none of these limits could have: they are shadows, or cost nothing.
fn refuse_as_overloaded(
    limits: &[Resolved],
    overloaded: Subset,
    grants: &mut [Grant],
) -> Result<(), Refusal> {
    for (index, Resolved { charge, .. }) in overloaded.of(limits) {
        if charge.enforced && charge.cost > 0 {
            return Err(Refusal {
                limit: index,
                error: RateLimitError::failed(charge.budget.name, Failure::Overloaded),
                origin: Origin::Process,
            });
        }
        grants[index] = Grant::free(DecidedBy::Unlimited, charge);
    }
    Ok(())
}
