//! A call that outlives [`Admission::begin`]: it waits for the store, for its turn or for the
//! overrides, or it takes slots.

use std::borrow::Cow;
use std::mem;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::{Admission, Stack, screen, wait};
use crate::model::call::{Grant, Request, Resolved};
use crate::model::error::RateLimitError;
use crate::model::line::Queued;
use crate::model::refusal::Refusal;
use crate::model::status::DecidedBy;
use crate::model::subset::Subset;
use crate::model::time::Micros;
use crate::slots::Fate;
use crate::store::{Decision, Pending, Undecided};

type Rest<'a> = BoxFuture<'a, Result<Admitted<'a>, RateLimitError>>;

/// Dropping it gives back whatever it holds, so a future that is cancelled half-way costs nothing.
pub(super) struct Call<'a> {
    pub admission: &'a Admission,
    pub limits: Cow<'a, [Resolved]>,
    pub grants: SmallVec<[Grant; 1]>,
    /// The limits whose slots the store has been asked for, and has not answered on.
    asking: Subset,
    /// Set for a try by a call that stands in a queue on Redis.
    pub queued: Option<Arc<Queued>>,
}

pub(super) enum Next {
    Submit(Pending),
    /// With its first try, if that has begun.
    Wait(Vec<Request>, Option<Pending>),
}

/// What the permits of a call are made from.
pub(crate) struct Admitted<'a> {
    pub limits: Cow<'a, [Resolved]>,
    pub grants: SmallVec<[Grant; 1]>,
}

impl Admission {
    /// Runs all of the stages in the future.
    pub fn begin_later(
        &self,
        requests: Vec<Request>,
        has_overrides: bool,
        began: Micros,
    ) -> Rest<'_> {
        Box::pin(async move {
            let mut call = Call::new(self, Cow::default(), &[]);
            let verdict = if !requests.max_wait().is_zero() {
                call.resolve(&requests, began);
                Box::pin(wait::from_the_start(&mut call, &requests, began)).await
            } else if has_overrides {
                call.run(&requests, Some(began)).await
            } else {
                Box::pin(call.run_first(&requests, began)).await
            };
            call.end(verdict)
        })
    }

    pub(super) fn finish<'a>(
        &'a self,
        limits: Cow<'a, [Resolved]>,
        grants: &[Grant],
        next: Next,
    ) -> Rest<'a> {
        let mut call = Call::new(self, limits, grants);
        match next {
            Next::Submit(pending) => Box::pin(async move {
                let verdict = call.submit(pending).await;
                call.end(verdict)
            }),
            Next::Wait(requests, pending) => Box::pin(async move {
                let verdict = wait::in_queue(&mut call, &requests, pending, Micros::ZERO).await;
                call.end(verdict)
            }),
        }
    }
}

impl<'a> Call<'a> {
    fn new(admission: &'a Admission, limits: Cow<'a, [Resolved]>, grants: &[Grant]) -> Self {
        Self {
            admission,
            limits,
            grants: SmallVec::from_slice(grants),
            asking: Subset::NONE,
            queued: None,
        }
    }

    /// Finishes what the store could not answer at once.
    pub async fn submit(&mut self, mut pending: Pending) -> Result<(), Refusal> {
        loop {
            // No decision lives across a wait, which keeps the future small and quick to allocate.
            let postponed = 'decided: {
                let outage = &self.admission.outage;
                if let Some(refusal) = outage.is_wary().then(|| self.prepare(&pending)).flatten() {
                    break 'decided self.conclude(refusal)?;
                }
                match self.ask(&pending).await {
                    Decision::Granted if outage.is_wary() => {}
                    decision => break 'decided self.conclude(decision)?,
                }
                let reviewed = Box::pin(self.review(&pending)).await;
                self.conclude(reviewed)?
            };
            match postponed {
                Subset::NONE => return Ok(()),
                postponed => pending = pending.for_limits(postponed),
            }
        }
    }

    pub(super) fn ask(&mut self, pending: &Pending) -> impl Future<Output = Decision> {
        let (store, queued) = (&self.admission.store, self.queued.as_ref());
        store.submit(&self.limits, pending, queued, &mut self.grants)
    }

    /// Runs the stages from the start, under the rules now in force. The store's deadline runs from
    /// `began`, or else from now.
    pub async fn run(
        &mut self,
        requests: &[Request],
        began: Option<Micros>,
    ) -> Result<(), Refusal> {
        let now = self.admission.clock.now();
        self.give_back();
        self.resolve(requests, now);
        let open = screen::screen(&self.limits, &mut self.grants)?;
        if open.is_empty() {
            return Ok(());
        }
        self.ask_for_slots(open, now);
        let store = &self.admission.store;
        let begun = match self.queued {
            Some(_) => store.begin_afresh(&self.limits, open, &mut self.grants, now),
            None => store.answer_now(&self.limits, open, &mut self.grants, now),
        };
        match begun {
            Ok(decision) => self.conclude(decision).map(drop),
            Err(pending) => self.submit(pending.since(began.unwrap_or(now))).await,
        }
    }

    fn resolve(&mut self, requests: &[Request], now: Micros) {
        let free = |limit: &Resolved| Grant::free(DecidedBy::Unlimited, &limit.charge);
        self.limits = self.admission.resolve(requests, now).to_vec().into();
        self.grants = self.limits.iter().map(free).collect();
    }

    fn conclude(&mut self, decision: Decision) -> Result<Subset, Refusal> {
        match &decision {
            Decision::Undecided(undecided @ Undecided { postponed, .. }) => {
                self.note_slots(self.asking - *postponed, undecided.failed());
            }
            _ => self.note_slots(self.asking, Subset::NONE),
        }
        let postponed = (self.admission).conclude(decision, &self.limits, &mut self.grants);
        postponed.inspect_err(|_| self.note_slots(self.asking, Subset::NONE))
    }

    fn ask_for_slots(&mut self, open: Subset, now: Micros) {
        for index in open.indexes() {
            let charge = &self.limits[index].charge;
            if charge.rule.is_slots() && charge.cost > 0 {
                let charge = &mut self.limits.to_mut()[index].charge;
                charge.holder = self.admission.holdings.ask(charge, now);
                self.asking = self.asking | Subset::only(index);
            }
        }
    }

    /// Tells the holdings what became of the slots asked for in `answered`.
    fn note_slots(&mut self, answered: Subset, in_doubt: Subset) {
        for (index, grant) in answered.of(&self.grants) {
            let fate = match grant.counted {
                true => Fate::Granted,
                false if in_doubt.contains(index) => Fate::Unknown,
                false => Fate::Refused,
            };
            let report = (self.admission.holdings).answered(&self.limits[index].charge, fate);
            report
                .into_iter()
                .for_each(|one| self.admission.report(one));
        }
        self.asking = self.asking - answered;
    }

    pub fn give_back(&mut self) {
        self.note_slots(self.asking, self.asking);
        self.admission.give_back(&self.limits, &mut self.grants);
    }

    fn end(&mut self, verdict: Result<(), Refusal>) -> Result<Admitted<'a>, RateLimitError> {
        let observer = &self.admission.observer;
        let verdict = verdict.map_err(|one| self.admission.heed_override_end(&self.limits, one));
        verdict.map_err(|refusal| observer.refused(&self.limits, refusal))?;
        let mut grants = SmallVec::from_slice(&self.grants);
        screen::share_grants(&self.limits, &mut grants);
        // Should a subscriber panic here, the call still gives back what it holds.
        observer.admitted(&self.limits, &grants);
        let limits = mem::take(&mut self.limits);
        Ok(Admitted { limits, grants })
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.give_back();
    }
}
