//! Turns claims on plans into an ordinary stack, under the plans that are in force.

use std::ops::Deref;
use std::slice;

use smallvec::SmallVec;

use super::{Outcome, Plan, PlanClaim, PlanPermit};
use crate::admission::Admission;
use crate::api::admit::{admit, admit_since};
use crate::api::claim::Claim;
use crate::api::permit::Permit;
use crate::api::slot::Slot;
use crate::model::alert::Levels;
use crate::model::call::Terms;
use crate::model::error::{Flaw, RateLimitError};
use crate::model::plans::{Entry, Plans};
use crate::model::time::Micros;
use crate::runtime::{Runtime, current};
use crate::steering::plans::Edition;

/// The claims on single quotas that some [`PlanClaim`]s stand for.
#[derive(Default)]
pub struct Expansion {
    claims: SmallVec<[Claim; 2]>,
    /// How many of them each part became.
    counts: SmallVec<[u8; 8]>,
    /// Since when the call has waited in vain for the fleet's plans.
    pub(super) began: Option<Micros>,
}

impl Expansion {
    /// Admits all of the parts or none, and returns their slots.
    #[inline]
    pub(crate) async fn admit(&mut self, parts: &[PlanClaim]) -> Outcome<Vec<Slot>> {
        self.expand(parts).await?;
        let has_slots = self.iter().any(|one| one.request.limit.coded.is_slots());
        let verdict = match (self.first_chunk::<1>(), self.first_chunk::<2>()) {
            _ if has_slots || self.began.is_some() => {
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
        let permits = match self.began {
            None => admit::<_, Permit>(&self[..]).await,
            Some(began) => Box::pin(admit_since(&self[..], began)).await,
        };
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
    pub(super) async fn expand(&mut self, parts: &[PlanClaim]) -> Outcome<()> {
        let sandbox = current::sandbox();
        let admission = admission_of(parts, sandbox.as_ref())?;
        if let Some(part) = parts.iter().find(|part| part.plan.is_some())
            && self.began.is_none()
        {
            self.began = await_plans(admission, part).await?;
        }
        let edition = admission.plans.edition();
        for part in parts {
            let before = self.len();
            match &part.plan {
                None => self.claims.push(part.claim.clone()),
                Some(plan) => self.add(&part.claim, plan, edition.as_deref()),
            }
            self.counts.push((self.len() - before) as u8);
        }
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
        match edition.plans.of_plan(&String::from_utf8_lossy(&plan.name)) {
            [] => Flaw::UnknownPlan,
            _ => Flaw::NotInPlan,
        }
    })
}

#[inline]
fn admission_of<'a>(
    parts: &'a [PlanClaim],
    sandbox: Option<&'a Runtime>,
) -> Outcome<&'a Admission> {
    let bound = parts.iter().find_map(|part| part.claim.runtime.as_ref());
    let terms = |part: &PlanClaim| match part.plan {
        Some(_) => Terms::Limited,
        None => part.claim.request.limit.terms,
    };
    match bound.or(sandbox) {
        Some(runtime) => runtime.admission(),
        None => current::global_for(parts.iter().map(terms))?.admission(),
    }
}

#[inline]
async fn await_plans(admission: &Admission, part: &PlanClaim) -> Outcome<Option<Micros>> {
    match admission.has_current_plans() {
        true => Ok(None),
        false => (Box::pin(admission.await_plans()).await)
            .map_err(|failure| RateLimitError::failed(part.claim.request.name(), failure)),
    }
}

pub(super) async fn current_plans(part: &PlanClaim) -> Outcome<(Plans, Option<Micros>)> {
    let sandbox = current::sandbox();
    let admission = admission_of(slice::from_ref(part), sandbox.as_ref())?;
    let began = await_plans(admission, part).await?;
    let plans = (admission.plans.plans()).ok_or(RateLimitError::invalid("", Flaw::NoPlans))?;
    Ok((plans, began))
}

/// Adds the plan's name to an error that is about it.
pub(super) fn explain(error: RateLimitError, parts: &[PlanClaim]) -> RateLimitError {
    if !error.is_about_a_plan() {
        return error;
    }
    let is_it =
        |part: &&PlanClaim| part.plan.is_some() && part.claim.request.name() == error.name();
    let plan = parts.iter().find(is_it).map(PlanClaim::plan_name);
    error.in_plan(&plan.unwrap_or_default())
}
