//! Takes claims through the stages of their runtime, and makes their permits.

use super::Outcome;
use super::claim::Claim;
use crate::admission::{Admitted, Begun, Stack};
use crate::model::call::{Grant, Resolved, Terms};
use crate::model::error::{Flaw, RateLimitError};
use crate::runtime::{Runtime, current};
use crate::telemetry::metrics;

/// The claims of one call. The stages are compiled for each size of array, and for a slice.
pub(crate) trait Claims: Stack<Item = Claim> {}

impl<S: Stack<Item = Claim> + ?Sized> Claims for S {}

/// What a caller keeps of each limit: a [`Permit`](super::permit::Permit), or nothing.
pub(crate) trait Keep {
    /// `runtime` is `None` for the global one.
    fn keep(claim: &Claim, limit: &Resolved, grant: &Grant, runtime: Option<&Runtime>) -> Self;
}

impl Keep for () {
    #[inline(always)]
    fn keep(_: &Claim, _: &Resolved, _: &Grant, _: Option<&Runtime>) {}
}

/// Admits all of the claims, or charges none of them.
#[inline]
pub(crate) async fn admit<S: Claims + ?Sized, K: Keep>(claims: &S) -> Outcome<S::Of<K>> {
    if let Some(verdict) = shortcut(claims) {
        return verdict;
    }
    admit_in_stages(claims).await
}

/// Decides the commonest calls, and leaves no trace of any other.
#[inline(never)]
pub(crate) fn shortcut<S: Claims + ?Sized, K: Keep>(claims: &S) -> Option<Outcome<S::Of<K>>> {
    let [claim] = claims.items() else { return None };
    let bound = claim.runtime.as_ref();
    let runtime = bound.or_else(|| current::started().filter(|_| !current::is_in_sandbox()))?;
    (runtime.admission().ok()?).shortcut(&claim.request, |limit, grant| {
        claims.map(|_, _| K::keep(claim, limit, grant, bound))
    })
}

#[inline]
pub(crate) async fn admit_in_stages<S: Claims + ?Sized, K: Keep>(claims: &S) -> Outcome<S::Of<K>> {
    let sandbox = current::sandbox();
    let rest = match begin(claims, sandbox.as_ref()) {
        Begun::Admitted(kept) => return Ok(kept),
        Begun::Refused(error) => return Err(error),
        Begun::Unfinished(rest) => rest,
    };
    Ok(keep(claims, &rest.await?, sandbox.as_ref()))
}

/// [`admit`], on a thread that may block.
#[inline(always)]
pub(crate) fn admit_blocking<S: Claims + ?Sized, K: Keep>(claims: &S) -> Outcome<S::Of<K>> {
    shortcut(claims).unwrap_or_else(|| block_in_stages(claims))
}

#[inline(never)]
fn block_in_stages<S: Claims + ?Sized, K: Keep>(claims: &S) -> Outcome<S::Of<K>> {
    let sandbox = current::sandbox();
    match begin(claims, sandbox.as_ref()) {
        Begun::Admitted(kept) => Ok(kept),
        Begun::Refused(error) => Err(error),
        Begun::Unfinished(rest) => Ok(keep(claims, &pollster::block_on(rest)?, sandbox.as_ref())),
    }
}

#[inline(never)]
fn begin<'a, S: Claims + ?Sized, K: Keep>(
    claims: &'a S,
    sandbox: Option<&'a Runtime>,
) -> Begun<'a, S::Of<K>> {
    let items = claims.items();
    let terms = items.iter().map(|claim| claim.request.limit.terms);
    let found = bound_runtime(items, sandbox)
        .and_then(|bound| Ok((bound, current::admission(bound, terms)?)));
    match (found, items.first().and_then(|claim| claim.began)) {
        (Ok((_, admission)), Some(began)) => {
            Begun::Unfinished(admission.begin_later(claims.requests(), false, began))
        }
        (Ok((bound, admission)), None) => admission.begin(claims, |at, limit, grant| {
            K::keep(&items[at], limit, grant, bound)
        }),
        (Err(error), _) => Begun::Refused(without_runtime(error)),
    }
}

fn keep<S: Claims + ?Sized, K: Keep>(
    claims: &S,
    admitted: &Admitted<'_>,
    sandbox: Option<&Runtime>,
) -> S::Of<K> {
    let (items, Admitted { limits, grants }) = (claims.items(), admitted);
    let bound = bound_runtime(items, sandbox).unwrap_or_default();
    claims.map(|at, _| K::keep(&items[at], &limits[at], &grants[at], bound))
}

/// The one runtime of the claims that have a quota. `None` is the global runtime.
#[inline(always)]
fn bound_runtime<'a>(
    claims: &'a [Claim],
    sandbox: Option<&'a Runtime>,
) -> Outcome<Option<&'a Runtime>> {
    let runtime_of = |claim: &'a Claim| claim.runtime.as_ref().or(sandbox);
    let mut limited = (claims.iter()).filter(|claim| claim.request.limit.terms == Terms::Limited);
    let Some(first) = limited.next().map(runtime_of) else {
        return Ok(claims.iter().find_map(runtime_of));
    };
    match limited.find(|claim| runtime_of(claim).map(Runtime::id) != first.map(Runtime::id)) {
        Some(other) => Err(RateLimitError::invalid(
            other.request.name(),
            Flaw::MixedRuntimes,
        )),
        None => Ok(first),
    }
}

/// No observer sees a call that has no runtime.
#[cold]
fn without_runtime(error: RateLimitError) -> RateLimitError {
    metrics::decisions(error.static_name(), "invalid", "process", 1);
    error
}
