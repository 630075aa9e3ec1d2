//! Tells metrics and the log how a call ended.

use super::{Origin, Verdict, screen};
use crate::claim::Claim;
use crate::error::{ErrorKind, RateLimitError};
use crate::metrics;
use crate::status::DecidedBy;

/// An admitted call counts for each of its limits, and a refused one for the limit that refused.
#[inline]
pub(super) fn verdict(claims: &mut [Claim], verdict: Verdict) -> Result<(), RateLimitError> {
    if let Err(refusal) = verdict {
        let origin = match refusal.origin {
            Origin::Store(decided_by) => place(decided_by),
            Origin::Remembered => "remembered",
            Origin::Process => "process",
        };
        metrics::decision(
            refusal.error.static_name(),
            outcome(refusal.error.kind()),
            origin,
        );
        return Err(refusal.error);
    }
    screen::share_grants(claims);
    for claim in claims {
        let would_refuse = claim.grant.answer.granted == 0;
        if would_refuse {
            log_shadow(claim);
        }
        let outcome = if would_refuse {
            "would_refuse"
        } else {
            "admitted"
        };
        metrics::decision(
            claim.charge.budget.name,
            outcome,
            place(claim.grant.decided_by),
        );
    }
    Ok(())
}

#[cold]
fn log_shadow(claim: &Claim) {
    let status = claim.status();
    tracing::info!(
        limit = status.name(),
        cost = claim.cost,
        retry_after = ?status.retry_after(),
        "a shadow rate limit would have refused this call"
    );
}

#[inline]
fn outcome(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Exceeded => "exceeded",
        ErrorKind::Never => "never",
        ErrorKind::Unavailable => "unavailable",
        ErrorKind::Overloaded => "overloaded",
        ErrorKind::Invalid => "invalid",
    }
}

#[inline]
fn place(decided_by: DecidedBy) -> &'static str {
    match decided_by {
        DecidedBy::Redis => "redis",
        DecidedBy::Lease => "lease",
        DecidedBy::Memory => "memory",
        DecidedBy::Outage => "outage",
        DecidedBy::Unlimited => "unlimited",
    }
}
