//! Settles the claims that need no store: the unlimited, the invalid, and those that can never pass.

use super::stack::{MAX_CLAIMS, Picks};
use crate::api::claim::{Claim, Grant, Terms};
use crate::model::error::{Flaw, RateLimitError};
use crate::model::operation::Answer;
use crate::model::status::{DecidedBy, Status};
use crate::store::redis::driver::Lane;

/// Returns the claims that a store has to decide, no two of them on one budget.
#[inline(always)]
pub(super) fn screen(claims: &mut [Claim], lane: Lane) -> Result<Picks, RateLimitError> {
    if let Some(extra) = claims.get(MAX_CLAIMS) {
        return Err(RateLimitError::invalid(
            extra.charge.budget.name,
            Flaw::TallStack,
        ));
    }
    let mut open = Picks::NONE;
    for index in 0..claims.len() {
        let claim = &mut claims[index];
        (claim.charge.cost, claim.lane) = (claim.cost, lane);
        match claim.terms {
            Terms::Limited => match earlier_twin(claims, open, index) {
                None => open = open | Picks::only(index),
                Some(twin) => fold_into(twin, index, claims)?,
            },
            Terms::Unlimited => {}
            Terms::Invalid(flaw) => refuse(
                claim,
                RateLimitError::invalid(claim.charge.budget.name, flaw),
            )?,
        }
    }
    for index in open.indexes() {
        let claim = &mut claims[index];
        if claim.charge.cost > claim.charge.rule.capacity {
            refuse(
                claim,
                RateLimitError::never(Status::new(&claim.charge, &Answer::default())),
            )?;
            open = open - Picks::only(index);
        }
    }
    Ok(open)
}

/// Gives each claim that was folded into an earlier one that claim's grant.
#[inline(always)]
pub(super) fn share_grants(claims: &mut [Claim]) {
    for index in 1..claims.len() {
        let (earlier, [claim, ..]) = claims.split_at_mut(index) else {
            return;
        };
        let is_twin = |other: &&Claim| {
            other.terms == Terms::Limited && other.charge.budget == claim.charge.budget
        };
        if let (Terms::Limited, Some(twin)) = (claim.terms, earlier.iter().find(is_twin)) {
            (claim.grant, claim.lane) = (twin.grant, twin.lane);
        }
    }
}

#[inline(always)]
fn earlier_twin(claims: &[Claim], open: Picks, index: usize) -> Option<usize> {
    open.indexes()
        .find(|&earlier| claims[earlier].charge.budget == claims[index].charge.budget)
}

/// Two claims on one budget, such as a transfer to oneself, have to fit it together.
#[cold]
fn fold_into(twin: usize, index: usize, claims: &mut [Claim]) -> Result<(), RateLimitError> {
    let charge = claims[index].charge;
    if charge.rule != claims[twin].charge.rule {
        return refuse(
            &mut claims[index],
            RateLimitError::invalid(charge.budget.name, Flaw::ConflictingQuotas),
        );
    }
    claims[twin].charge.cost = claims[twin].charge.cost.saturating_add(charge.cost);
    Ok(())
}

/// A shadow limit only notes that it would have.
#[cold]
fn refuse(claim: &mut Claim, error: RateLimitError) -> Result<(), RateLimitError> {
    if !claim.is_shadow() {
        return Err(error);
    }
    if error.status().is_none() {
        tracing::warn!(%error, "a shadow rate limit cannot be checked");
    }
    claim.grant = Grant::counted(DecidedBy::Unlimited, Answer::default());
    Ok(())
}
