//! Tells metrics and the log how a call ended.

use super::{Origin, Refusal, screen};
use crate::api::claim::Claim;
use crate::model::error::{ErrorKind, RateLimitError};
use crate::model::status::DecidedBy;
use crate::telemetry::metrics;

/// A refused call counts for the limit that refused.
#[inline(always)]
pub(super) fn refused(Refusal { error, origin }: Refusal) -> RateLimitError {
    let origin = match origin {
        Origin::Store(decided_by) => place(decided_by),
        Origin::Remembered => "remembered",
        Origin::Process => "process",
    };
    metrics::decision(error.static_name(), outcome(error.kind()), origin);
    error
}

/// An admitted call counts for each of its limits.
#[inline(always)]
pub(super) fn admitted(claims: &mut [Claim]) {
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
