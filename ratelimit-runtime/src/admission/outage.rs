//! What decides when Redis does not: each limit's outage policy.

use smallvec::SmallVec;

use super::attempt::{Attempt, longest_denial, overloaded, refusal};
use super::stack::Picks;
use super::{Origin, Refusal, Verdict};
use crate::api::claim::Grant;
use crate::model::error::RateLimitError;
use crate::model::failure::{Failure, Fault};
use crate::model::operation::{Action, Charge};
use crate::model::status::DecidedBy;
use crate::runtime::config::OnOutage;
use crate::store::memory::Full;

const ORIGIN: Origin = Origin::Store(DecidedBy::Outage);

impl Attempt<'_> {
    /// Finishes an attempt whose remaining claims Redis cannot decide.
    pub fn without_redis(mut self, picks: Picks, fault: Fault) -> Verdict {
        self.by_policy(Action::Take, picks, &fault)?;
        self.commit()
    }

    /// Takes or only checks these claims, all or nothing.
    pub fn by_policy(&mut self, action: Action, picks: Picks, fault: &Fault) -> Verdict {
        let runtime = self.runtime;
        let mut local = Picks::NONE;
        let mut shares = SmallVec::<[Charge; 2]>::new();
        for index in picks.indexes() {
            let claim = &mut self.claims[index];
            let share = runtime.local_share(&claim.charge);
            claim.grant = Grant::free(DecidedBy::Outage, &claim.charge);
            match claim.on_outage.unwrap_or(runtime.config.on_outage) {
                OnOutage::Local if share.cost <= share.rule.capacity => {
                    local = local | Picks::only(index);
                    shares.push(share);
                }
                OnOutage::Allow => {}
                _ if share.cost == 0 => {}
                _ if claim.is_shadow() => claim.grant.answer.granted = 0,
                // A cost beyond this process's share is no "never": it passes once Redis is back.
                OnOutage::Local | OnOutage::Deny => {
                    let error =
                        RateLimitError::failed(share.budget.name, Failure::Outage(fault.clone()));
                    return Err(Refusal {
                        error,
                        origin: ORIGIN,
                    });
                }
            }
        }

        let shares: SmallVec<[&Charge; 2]> = shares.iter().collect();
        let denial = match runtime
            .fallback
            .run_all(action, &shares, runtime.clock.now())
        {
            Ok(answers) if action == Action::Take => {
                self.record(local, &answers, DecidedBy::Outage)
            }
            Ok(answers) => longest_denial(self.claims, local, &answers),
            Err(Full) => return overloaded(self.claims, local),
        };
        denial.map_or(Ok(()), |denial| Err(refusal(self.claims, &denial, ORIGIN)))
    }
}
