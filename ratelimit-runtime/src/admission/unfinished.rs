//! A call that outlives [`Admission::begin`], because it waits for the store or for its turn.

use std::mem;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::decide::Progress;
use super::{Admission, Stack, screen, wait};
use crate::model::call::{Grant, Request, Resolved};
use crate::model::error::RateLimitError;
use crate::model::refusal::Refusal;
use crate::model::status::DecidedBy;
use crate::model::time::Micros;
use crate::store::Pending;

/// Dropping it gives back whatever it holds, so a future that is cancelled half-way costs nothing.
pub(super) struct Call<'a> {
    pub admission: &'a Admission,
    pub limits: SmallVec<[Resolved; 1]>,
    pub grants: SmallVec<[Grant; 1]>,
}

pub(super) enum Next {
    Submit(Pending),
    /// With its first try, if that has begun.
    Wait(Vec<Request>, Option<Pending>),
}

/// What the permits of a call are made from.
pub(crate) struct Admitted {
    pub limits: SmallVec<[Resolved; 1]>,
    pub grants: SmallVec<[Grant; 1]>,
}

impl Admission {
    /// The call travels beside the sync, so that the two take one round trip. It stands only if the
    /// overrides that arrive leave its limits as they were.
    #[cold]
    pub(super) fn begin_with_sync(
        &self,
        requests: Vec<Request>,
        began: Micros,
    ) -> BoxFuture<'_, Result<Admitted, RateLimitError>> {
        Box::pin(async move {
            let mut call = Call {
                admission: self,
                limits: SmallVec::new(),
                grants: SmallVec::new(),
            };
            if !requests.max_wait().is_zero() {
                self.await_overrides(began).await;
                call.resolve(&requests, self.clock.now());
                let verdict = wait::in_queue(&mut call, &requests, None).await;
                return call.end(verdict);
            }
            let in_force = || {
                let limits = requests.iter().map(|one| self.resolve(one, began));
                Vec::from_iter(limits.map(|one| (one.terms, one.charge.rule, one.charge.enforced)))
            };
            let assumed = in_force();
            let mut verdict = call.run(&requests, Some(began)).await;
            self.await_overrides(began).await;
            if in_force() != assumed {
                self.give_back(&call.limits, &mut call.grants);
                verdict = call.run(&requests, Some(began)).await;
            }
            call.end(verdict)
        })
    }

    pub(super) fn finish(
        &self,
        limits: &[Resolved],
        grants: &[Grant],
        next: Next,
    ) -> BoxFuture<'_, Result<Admitted, RateLimitError>> {
        let mut call = Call {
            admission: self,
            limits: SmallVec::from_slice(limits),
            grants: SmallVec::from_slice(grants),
        };
        match next {
            Next::Submit(pending) => Box::pin(async move {
                let verdict = call.submit(pending).await;
                call.end(verdict)
            }),
            Next::Wait(requests, pending) => Box::pin(async move {
                let verdict = wait::in_queue(&mut call, &requests, pending).await;
                call.end(verdict)
            }),
        }
    }
}

impl Call<'_> {
    pub fn submit(&mut self, pending: Pending) -> impl Future<Output = Result<(), Refusal>> {
        (self.admission).decide_later(&self.limits, pending, &mut self.grants)
    }

    fn resolve(&mut self, requests: &[Request], now: Micros) {
        let free = |limit: &Resolved| Grant::free(DecidedBy::Unlimited, &limit.charge);
        self.limits = (requests.iter().map(|one| self.admission.resolve(one, now))).collect();
        self.grants = self.limits.iter().map(free).collect();
    }

    /// Runs the stages from the start, under the rules now in force. The store's deadline runs from
    /// `began`, or else from now.
    pub async fn run(
        &mut self,
        requests: &[Request],
        began: Option<Micros>,
    ) -> Result<(), Refusal> {
        let now = self.admission.clock.now();
        self.resolve(requests, now);
        let open = screen::screen(&mut self.limits, &mut self.grants)?;
        match (self.admission).decide(&self.limits, open, &mut self.grants, now)? {
            Progress::Pending(pending) => self.submit(pending.since(began.unwrap_or(now))).await,
            _ => Ok(()),
        }
    }

    fn end(&mut self, verdict: Result<(), Refusal>) -> Result<Admitted, RateLimitError> {
        let observer = &self.admission.observer;
        verdict.map_err(|refusal| observer.refused(&self.limits, refusal))?;
        let (limits, mut grants) = (mem::take(&mut self.limits), mem::take(&mut self.grants));
        screen::share_grants(&limits, &mut grants);
        observer.admitted(&limits, &grants);
        Ok(Admitted { limits, grants })
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.admission.give_back(&self.limits, &mut self.grants);
    }
}
