//! Applies each limit's outage policy.

use super::Outage;
use super::alone::{Division, Refused};
use super::record::Record;
use crate::model::call::{Grant, Resolved};
use crate::model::error::RateLimitError;
use crate::model::failure::{Failure, Fault, Overload};
use crate::model::on_outage::OnOutage;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::refusal::{Denial, Origin, Refusal};
use crate::model::status::DecidedBy;
use crate::model::time::Micros;
use crate::store::Undecided;

const BY_POLICY: Origin = Origin::Store(DecidedBy::Outage);

impl Outage {
    /// Grants or refuses the limits that the store left undecided. After a refusal the caller gives
    /// back what the others have granted.
    pub fn decide(
        &self,
        limits: &[Resolved],
        undecided: &Undecided,
        grants: &mut [Grant],
        now: Micros,
    ) -> Result<(), Refusal> {
        let known = (undecided.failed().of(limits))
            .filter(|(_, limit)| limit.charge.enforced)
            .filter_map(|(limit, Resolved { charge, .. })| {
                let answer =
                    self.visit(charge.budget.id, |record| record.known_refusal(charge, now))?;
                Some(Denial { limit, answer })
            });
        if let Some(denial) = known.reduce(Denial::longer) {
            return Err(denial.refusal(limits, Origin::Remembered));
        }
        for (index, Resolved { charge, .. }) in undecided.overloaded.of(limits) {
            if can_refuse(charge) {
                return Err(failed(index, charge, undecided.overload.into()));
            }
            grants[index] = Grant::free(DecidedBy::Unlimited, charge);
        }
        let Some(fault) = &undecided.fault else {
            return Ok(());
        };

        // Each limit has its say, so that each can earn a strike and the longest wait is known.
        let (mut denial, mut failure) = (None, None);
        for (limit, Resolved { charge, .. }) in undecided.unanswered.of(limits) {
            grants[limit] = Grant::free(DecidedBy::Outage, charge);
            let mut fail = |cause| _ = failure.get_or_insert_with(|| failed(limit, charge, cause));
            match self.follow_policy(charge, fault, now) {
                Ok(None) => {}
                Ok(Some(answer)) => grants[limit] = Grant::counted(DecidedBy::Outage, answer),
                Err(_) if !charge.enforced => grants[limit].answer.granted = 0,
                Err(Refused::Exceeded(answer)) => {
                    denial = (denial.into_iter().chain([Denial { limit, answer }]))
                        .reduce(Denial::longer);
                }
                Err(Refused::Unavailable) => fail(Failure::Outage(fault.clone())),
                Err(Refused::Full) => fail(Overload::Keys.into()),
            }
        }
        let denial = denial.map(|denial| denial.refusal(limits, BY_POLICY));
        denial.or(failure).map_or(Ok(()), Err)
    }

    /// `None` admits the call without counting it.
    fn follow_policy(
        &self,
        charge: &Charge,
        fault: &Fault,
        now: Micros,
    ) -> Result<Option<Answer>, Refused> {
        let (policy, division) = (self.policy_of(charge), self.division_of(charge));
        match policy {
            _ if charge.cost == 0 => Ok(None),
            OnOutage::Deny => Err(Refused::Unavailable),
            _ if charge.rule.is_slots() => {
                let part = |record: &mut Record| {
                    record.follow(charge);
                    record.part_of_slots(division.processes, now)
                };
                let most = match policy {
                    OnOutage::Allow => Some(u64::MAX),
                    OnOutage::Share => self.visit(charge.budget.id, part),
                    _ => None,
                };
                let most = most.unwrap_or(charge.rule.capacity.div_ceil(division.processes.into()));
                match self.holdings.take_alone(charge, most, now) {
                    answer @ Answer { granted: 0, .. } => Err(Refused::Exceeded(answer)),
                    answer => Ok(Some(answer)),
                }
            }
            OnOutage::Allow => Ok(None),
            OnOutage::Share | OnOutage::Local => {
                let in_doubt = fault.may_have_run && !division.is_local;
                let decide =
                    |record: &mut Record| record.decide_alone(charge, division, in_doubt, now);
                let answer = self
                    .change(charge, now, decide)
                    .unwrap_or(Err(Refused::Full))?;
                if in_doubt {
                    self.give_up(charge, Failure::Outage(fault.clone()), now);
                }
                Ok(Some(answer))
            }
        }
    }

    pub(super) fn division_of(&self, charge: &Charge) -> Division {
        let is_local = self.policy_of(charge) == OnOutage::Local;
        Division {
            processes: match is_local {
                true => self.fleet.instances,
                false => self.fleet.callers_of(&charge.budget),
            },
            is_local,
            has_reached_store: self.fleet.has_reached_store(),
        }
    }

    /// Applies a refund, a debt or a reset of a grant that the policy made.
    pub fn settle(&self, action: Action, charge: &Charge, grant: &Answer, now: Micros) {
        let is_local = self.policy_of(charge) == OnOutage::Local;
        let settle = |record: &mut Record| match action {
            Action::Reset => _ = record.keep_settlement(action, charge, now),
            _ => record.settle_alone(action, charge, grant, is_local, now),
        };
        if self.change(charge, now, settle).is_err() {
            self.give_up(charge, Overload::Keys.into(), now);
        }
    }
}

pub(super) fn can_refuse(charge: &Charge) -> bool {
    charge.enforced && charge.cost > 0
}

fn failed(limit: usize, charge: &Charge, failure: Failure) -> Refusal {
    Refusal {
        limit,
        origin: match failure {
            Failure::Outage(_) => BY_POLICY,
            _ => Origin::Process,
        },
        error: RateLimitError::failed(charge.budget.name, failure),
    }
}
