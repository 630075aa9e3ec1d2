//! Stage 2: decides the limits that need no store, because they are unlimited, blocked, invalid or
//! too small for the call ever to pass.

use super::resolve::first_on_budget;
use crate::model::call::{Grant, Resolved, Terms};
use crate::model::error::{Flaw, RateLimitError};
use crate::model::operation::Answer;
use crate::model::refusal::{Origin, Refusal};
use crate::model::status::{DecidedBy, Status};
use crate::model::subset::{MAX_STACK, Subset};

/// Returns the limits that a store has to decide, no two of them on one budget.
#[inline(always)]
pub(super) fn screen(limits: &[Resolved], grants: &mut [Grant]) -> Result<Subset, Refusal> {
    if let Some(extra) = limits.get(MAX_STACK) {
        return Err(refusal(MAX_STACK, invalid(extra, Flaw::TallStack)));
    }
    let mut open = Subset::NONE;
    for (index, limit) in limits.iter().enumerate() {
        match limit.terms {
            Terms::Limited if first_on_budget(&limits[..index], limit).is_none() => {
                open = open | Subset::only(index);
            }
            Terms::Limited | Terms::Unlimited | Terms::Skipped => {}
            Terms::Blocked(_) => return Err(blocked(limits)),
            Terms::Invalid(flaw) => refuse(index, invalid(limit, flaw), limits, grants)?,
        }
    }
    for index in open.indexes() {
        let charge = &limits[index].charge;
        if charge.cost > charge.rule.capacity {
            let error = RateLimitError::never(Status::new(charge, &Answer::default()));
            refuse(index, error, limits, grants)?;
            open = open - Subset::only(index);
        }
    }
    Ok(open)
}

/// The call cannot pass before the last of its blocks has ended.
#[cold]
fn blocked(limits: &[Resolved]) -> Refusal {
    let spans = limits.iter().map(|limit| match limit.terms {
        Terms::Blocked(span) => Some(span),
        _ => None,
    });
    let longest = spans.enumerate().rev().max_by_key(|&(_, span)| span);
    let (index, span) = longest.unwrap_or_default();
    let status = Status::new(&limits[index].charge, &Answer::default()).unless_blocked(span);
    refusal(index, RateLimitError::exceeded(status))
}

/// For an admitted call: gives each limit that was combined with an earlier one that one's grant.
#[inline(always)]
pub(super) fn share_grants(limits: &[Resolved], grants: &mut [Grant]) {
    for (index, limit) in limits.iter().enumerate().skip(1) {
        if let Some(first) = first_on_budget(&limits[..index], limit) {
            grants[index] = grants[first];
        }
    }
}

/// A shadow limit only notes that it would have refused.
#[inline(always)]
fn refuse(
    index: usize,
    error: RateLimitError,
    limits: &[Resolved],
    grants: &mut [Grant],
) -> Result<(), Refusal> {
    if limits[index].charge.enforced {
        return Err(refusal(index, error));
    }
    grants[index] = Grant::counted(DecidedBy::Unlimited, Answer::default());
    Ok(())
}

#[inline]
fn invalid(limit: &Resolved, flaw: Flaw) -> RateLimitError {
    RateLimitError::invalid(limit.charge.budget.name, flaw)
}

#[inline]
fn refusal(limit: usize, error: RateLimitError) -> Refusal {
    Refusal {
        limit,
        error,
        origin: Origin::Process,
    }
}
