//! One call, from its claims to a verdict.
//!
//! [`screen`] settles what needs no store. [`Attempt`] then asks what is known in this process, and
//! Redis last. [`wait`] repeats that in turn with other callers. Whatever is known in this process
//! is decided without allocating or waiting.

mod attempt;
mod outage;
pub(crate) mod queue;
mod remote;
mod report;
mod screen;
mod stack;
mod wait;

use std::slice;

use attempt::{Attempt, Progress};
pub(crate) use stack::MAX_CLAIMS;
use stack::Picks;

use crate::api::claim::Claim;
use crate::model::error::{Flaw, RateLimitError};
use crate::model::status::DecidedBy;
use crate::runtime::Runtime;
use crate::runtime::current;
use crate::store::redis::driver::Lane;

/// A refusal, and where it was decided.
struct Refusal {
    error: RateLimitError,
    origin: Origin,
}

#[derive(Clone, Copy)]
enum Origin {
    Store(DecidedBy),
    /// A remembered denial, or the line of waiters.
    Remembered,
    /// The call itself: it is invalid, can never pass, or found the process overloaded.
    Process,
}

impl From<RateLimitError> for Refusal {
    fn from(error: RateLimitError) -> Self {
        Self {
            error,
            origin: Origin::Process,
        }
    }
}

type Verdict = Result<(), Refusal>;

/// Admits all of the claims, and records its grant in each, or charges none of them.
#[inline]
pub async fn check(claims: &mut [Claim]) -> Result<(), RateLimitError> {
    match begin(claims, Lane::Hosted) {
        Begun::Admitted => Ok(()),
        Begun::Refused(error) => Err(error),
        // Boxed, so that the futures of limited functions stay small.
        Begun::Unfinished(rest) => Box::pin(finish(claims, rest)).await,
    }
}

/// [`check`], on a thread that may block.
#[inline]
pub fn check_blocking(claims: &mut [Claim]) -> Result<(), RateLimitError> {
    match begin(claims, Lane::Own) {
        Begun::Admitted => Ok(()),
        Begun::Refused(error) => Err(error),
        Begun::Unfinished(rest) => finish_blocking(claims, rest),
    }
}

enum Begun {
    Admitted,
    Refused(RateLimitError),
    Unfinished(Unfinished),
}

impl Begun {
    #[inline(always)]
    fn admitted(claims: &mut [Claim]) -> Self {
        report::admitted(claims);
        Self::Admitted
    }

    #[inline(always)]
    fn refused(refusal: Refusal) -> Self {
        Self::Refused(report::refused(refusal))
    }
}

struct Unfinished {
    /// `None` is the global runtime, whose count of references is best left alone.
    runtime: Option<Runtime>,
    open: Picks,
    /// The attempt that has to go on to Redis, if one has begun.
    progress: Option<Progress>,
}

/// Compiled twice, with all that it calls inlined: for a lone claim, every loop folds away.
fn begin(claims: &mut [Claim], lane: Lane) -> Begun {
    match claims {
        [claim] => try_begin(slice::from_mut(claim), lane),
        _ => try_begin(claims, lane),
    }
    .unwrap_or_else(|error| Begun::refused(error.into()))
}

#[inline(always)]
fn try_begin(claims: &mut [Claim], lane: Lane) -> Result<Begun, RateLimitError> {
    let open = screen::screen(claims, lane)?;
    if open.is_empty() {
        return Ok(Begun::admitted(claims));
    }
    let bound = bind(claims, open)?;
    let runtime = &*bound.as_ref().map_or_else(|| current::global(), Ok)?.0;

    let waits = wait::is_patient(claims, open);
    let progress = if waits && runtime.lines.exists(wait::line_of(claims, open)) {
        None
    } else {
        match Attempt::locally(runtime, claims, open) {
            Ok(None) => return Ok(Begun::admitted(claims)),
            Ok(progress) => progress,
            Err(refusal) if waits && refusal.error.retry_after().is_some() => None,
            Err(refusal) => return Ok(Begun::refused(refusal)),
        }
    };
    Ok(Begun::Unfinished(Unfinished {
        runtime: bound,
        open,
        progress,
    }))
}

fn finish_blocking(claims: &mut [Claim], rest: Unfinished) -> Result<(), RateLimitError> {
    pollster::block_on(finish(claims, rest))
}

async fn finish(claims: &mut [Claim], rest: Unfinished) -> Result<(), RateLimitError> {
    decide(claims, rest).await.map_err(report::refused)?;
    report::admitted(claims);
    Ok(())
}

async fn decide(claims: &mut [Claim], rest: Unfinished) -> Verdict {
    let runtime = &*rest
        .runtime
        .as_ref()
        .map_or_else(|| current::global(), Ok)?
        .0;
    match rest.progress {
        Some(progress) if !wait::is_patient(claims, rest.open) => {
            Attempt::remotely(runtime, claims, progress).await
        }
        progress => Box::pin(wait::in_line(runtime, claims, rest.open, progress)).await,
    }
}

/// Finds the one runtime of the claims, and leaves it in each for its permit to settle with.
#[inline(always)]
fn bind(claims: &mut [Claim], open: Picks) -> Result<Option<Runtime>, RateLimitError> {
    if let Some(sandbox) = current::sandbox() {
        for claim in &mut *claims {
            claim.runtime.get_or_insert_with(|| sandbox.clone());
        }
    }
    let mut runtimes = open
        .of(claims)
        .map(|(_, claim)| (claim.charge.budget.name, &claim.runtime));
    let first = runtimes.next().and_then(|(_, runtime)| runtime.as_ref());
    for (name, other) in runtimes {
        match (first, other) {
            (None, None) => {}
            (Some(first), Some(other)) if first.is(other) => {}
            _ => return Err(RateLimitError::invalid(name, Flaw::MixedRuntimes)),
        }
    }
    Ok(first.cloned())
}
