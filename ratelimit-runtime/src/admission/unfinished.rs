//! A call that outlives [`Admission::begin`], because it waits for the store or for its turn.

use std::mem;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::decide::Progress;
use super::{Admission, screen, wait};
use crate::model::call::{Grant, Request, Resolved};
use crate::model::error::RateLimitError;
use crate::model::refusal::Refusal;
use crate::model::status::DecidedBy;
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

    /// Runs the stages again from the start, since the rules in force may have changed.
    pub async fn retry(&mut self, requests: &[Request]) -> Result<(), Refusal> {
        let (admission, limits, grants) = (self.admission, &mut self.limits, &mut self.grants);
        for (at, request) in requests.iter().enumerate() {
            limits[at] = admission.resolve(request);
            grants[at] = Grant::free(DecidedBy::Unlimited, &limits[at].charge);
        }
        let open = screen::screen(limits, grants)?;
        match admission.decide(limits, open, grants, admission.clock.now())? {
            Progress::Pending(pending) => self.submit(pending).await,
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
