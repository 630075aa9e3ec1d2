//! Turns claims on plans into an ordinary stack, under the plans that are in force.

use std::ops::Deref;
use std::sync::Arc;

use arc_swap::Guard;
use futures_util::future::join_all;
use smallvec::SmallVec;

use super::{Outcome, Plan, PlanClaim, PlanPermit};
use crate::api::admit::admit;
use crate::api::claim::Claim;
use crate::api::permit::Permit;
use crate::api::slot::Slot;
use crate::model::alert::Levels;
use crate::model::call::Terms;
use crate::model::error::{Flaw, RateLimitError};
use crate::model::operation::Action;
use crate::model::plans::Entry;
use crate::model::status::Status;
use crate::model::time::Micros;
use crate::runtime::current;
use crate::steering::plans::Edition;

/// The claims on single quotas that some [`PlanClaim`]s stand for.
#[derive(Default)]
pub struct Expansion {
    claims: SmallVec<[Claim; 2]>,
    /// How many of them each part became.
    counts: SmallVec<[u8; 8]>,
}

impl Expansion {
    /// Admits all of the parts or none, and returns their slots.
    #[inline]
    pub(crate) async fn admit(&mut self, parts: &[PlanClaim]) -> Outcome<Vec<Slot>> {
        self.expand(parts).await?;
        let has_slots = self.iter().any(|one| one.request.limit.coded.is_slots());
        let verdict = match (self.first_chunk::<1>(), self.first_chunk::<2>()) {
            _ if has_slots => {
                let permits = Box::pin(self.admit_keeping(parts)).await?;
                return Ok(permits.into_iter().filter_map(|one| one.slot).collect());
            }
            // The stages are compiled for each size of array.
            (Some(one), None) => admit::<_, ()>(one).await.map(drop),
            (_, Some(two)) if self.len() == 2 => admit::<_, ()>(two).await.map(drop),
            _ => admit::<_, ()>(&self[..]).await.map(drop),
        };
        (verdict.map(|()| Vec::new())).map_err(|error| explain(error, parts))
    }

    /// The same, with a permit for each part.
    pub(crate) async fn acquire(&mut self, parts: &[PlanClaim]) -> Outcome<Permits> {
        self.expand(parts).await?;
        self.admit_keeping(parts).await
    }

    async fn admit_keeping(&self, parts: &[PlanClaim]) -> Outcome<Permits> {
        let permits = admit::<_, Permit>(&self[..]).await;
        let mut permits = permits.map_err(|error| explain(error, parts))?.into_iter();
        let gather = |(part, &count): (&PlanClaim, &u8)| {
            let mut slot = None;
            let mut own = permits.by_ref().take(count.into()).map(|permit| {
                if !permit.is_for_slots || part.plan.is_none() {
                    return permit;
                }
                // The slot outlasts a permit that is settled, so that has only a copy to show.
                let copy = permit.uncounted();
                slot = Some(Slot::new(permit));
                copy
            });
            let mut permit = own.next()?;
            permit.others = own.collect();
            Some(PlanPermit { permit, slot })
        };
        Ok(parts.iter().zip(&self.counts).filter_map(gather).collect())
    }

    #[inline]
    async fn expand(&mut self, parts: &[PlanClaim]) -> Outcome<()> {
        let (edition, began) = current_edition(parts).await?;
        for part in parts {
            let before = self.len();
            match &part.plan {
                None => self.claims.push(part.claim.clone()),
                Some(plan) => self.add(&part.claim, plan, edition.as_deref()),
            }
            self.counts.push((self.len() - before) as u8);
        }
        self.claims.iter_mut().for_each(|claim| claim.began = began);
        Ok(())
    }

    #[inline]
    fn add(&mut self, claim: &Claim, plan: &Plan, edition: Option<&Edition>) {
        let entry = match find(claim, plan, edition) {
            Ok(entry) => entry,
            Err(flaw) => {
                let mut claim = claim.clone();
                claim.request.limit.terms = Terms::Invalid(flaw);
                return self.claims.push(claim);
            }
        };
        let rates = (entry.quotas.iter().filter(|(_, rule)| !rule.is_slots())).count();
        for (at, (quota, rule)) in entry.quotas.iter().enumerate() {
            self.claims.push(claim.clone());
            let Some(limit) = self.claims.last_mut().map(|one| &mut one.request.limit) else {
                continue;
            };
            let in_calendar = quota.in_calendar(plan.zone, plan.anchor);
            let rule = in_calendar.map_or(Ok(Some(*rule)), |quota| quota.rule());
            limit.plan = entry.tag;
            // An unlimited quota keeps its levels, since an override may give it a number.
            if at + 1 != rates || matches!(rule, Ok(Some(one)) if !one.ends_at_once()) {
                limit.charge.alert_at = Levels::NONE;
            }
            if at >= rates {
                (limit.lease, limit.has_lockout, limit.charge.lockout) = (false, false, &[]);
                limit.charge.cost = if rates > 0 { 1 } else { limit.charge.cost };
            }
            limit.take_rule(rule);
        }
    }
}

pub(crate) type Permits = SmallVec<[PlanPermit; 1]>;

impl Deref for Expansion {
    type Target = [Claim];

    #[inline]
    fn deref(&self) -> &[Claim] {
        &self.claims
    }
}

#[inline]
fn find<'a>(claim: &Claim, plan: &Plan, edition: Option<&'a Edition>) -> Result<&'a Entry, Flaw> {
    let limit = &claim.request.limit;
    let edition = match (limit.terms, edition) {
        (Terms::Invalid(flaw), _) if flaw != Flaw::NeedsPlan => return Err(flaw),
        (_, None) => return Err(Flaw::NoPlans),
        (_, Some(edition)) => edition,
    };
    (edition.use_entry(plan.id, limit.charge.budget.name_id)).ok_or_else(|| {
        match edition.plans.of_plan(&plan.name()) {
            [] => Flaw::UnknownPlan,
            _ => Flaw::NotInPlan,
        }
    })
}

/// The plans in force, and since when the call has waited in vain for the fleet's, if it has.
#[inline]
pub(super) async fn current_edition(
    parts: &[PlanClaim],
) -> Outcome<(Guard<Option<Arc<Edition>>>, Option<Micros>)> {
    let sandbox = current::sandbox();
    let bound = parts.iter().find_map(|part| part.claim.runtime.as_ref());
    let terms = parts.iter().map(|part| match part.plan {
        Some(_) => Terms::Limited,
        None => part.claim.request.limit.terms,
    });
    let admission = current::admission(bound.or(sandbox.as_ref()), terms)?;
    let began = match parts.iter().find(|part| part.plan.is_some()) {
        Some(PlanClaim { claim, .. })
            if claim.began.is_none() && !admission.has_current_plans() =>
        {
            (Box::pin(admission.await_plans()).await)
                .map_err(|failure| RateLimitError::failed(claim.request.name(), failure))?
        }
        part => part.and_then(|part| part.claim.began),
    };
    Ok((admission.plans.edition(), began))
}

/// Reads or resets each quota of the parts.
pub(super) async fn administer(parts: &[PlanClaim], action: Action) -> Outcome<Vec<Status>> {
    let mut expansion = Expansion::default();
    expansion.expand(parts).await?;
    let mut claims = expansion.claims;
    claims.retain(|one| action == Action::Peek || !one.request.limit.coded.is_slots());
    // Each reset has to be sent, or kept for later, even if another fails.
    let outcomes = join_all(claims.into_iter().map(|one| one.administer(action))).await;
    Outcome::from_iter(outcomes).map_err(|error| explain(error, parts))
}

/// Adds the plan's name to an error that is about it.
fn explain(error: RateLimitError, parts: &[PlanClaim]) -> RateLimitError {
    if !error.is_about_a_plan() {
        return error;
    }
    let mut named = (parts.iter()).filter(|part| part.claim.request.name() == error.name());
    let plan = named.find_map(|part| part.plan.as_ref()).map(Plan::name);
    error.in_plan(&plan.unwrap_or_default())
}
