//! A call that Redis decides: in one round trip, or in two if no script can hold all of its limits.

use std::sync::Arc;

use smallvec::SmallVec;

use super::group::Member;
use super::job::Job;
use super::log_copies::is_costly;
use super::{Pending, RedisStore};
use crate::model::call::{Grant, Resolved};
use crate::model::failure::Failure;
use crate::model::line::{Line, Queued};
use crate::model::operation::{Action, Charge, Operation};
use crate::model::refusal::{Denial, Origin};
use crate::model::status::DecidedBy;
use crate::model::subset::Subset;
use crate::model::time::Micros;
use crate::store::decision::{Decision, Undecided};

struct Call<'a> {
    store: &'a RedisStore,
    limits: &'a [Resolved],
    pending: &'a Pending,
    queued: Option<&'a Arc<Queued>>,
    grants: &'a mut [Grant],
    /// Each limit needs a script of its own.
    is_apart: bool,
    /// The scripts of this round. They are undone if the call is dropped.
    awaited: SmallVec<[(Subset, Member); 1]>,
    /// What came of the last round.
    denial: Option<Denial>,
    undecided: Undecided,
}

impl RedisStore {
    pub async fn submit(
        &self,
        limits: &[Resolved],
        pending: &Pending,
        queued: Option<&Arc<Queued>>,
        grants: &mut [Grant],
    ) -> Decision {
        let mut call = Call {
            store: self,
            limits,
            pending,
            queued,
            grants,
            is_apart: !self.share_a_script(limits, pending.limits),
            awaited: SmallVec::new(),
            denial: None,
            undecided: Undecided::default(),
        };
        let deadline = self.deadline(pending.started);
        if !call.is_apart {
            call.round(Action::Take, pending.started, deadline).await;
            if call.reclaim_own_lease() {
                call.round(Action::Take, self.clock.now(), deadline).await;
            }
        }
        if call.is_apart {
            Box::pin(call.ask_apart(deadline)).await;
        }

        if let Some(denial) = call.denial {
            if let Some((denials, call)) = self.denials.as_ref().zip(pending.fingerprint)
                && !denial.answer.retry_after.is_zero()
            {
                denials.remember(call, denial, pending.started, self.clock.now());
            }
            let Resolved { charge, lease, .. } = &limits[denial.limit];
            if pending.limits.single().is_some() && is_costly(charge) && !lease && queued.is_none()
            {
                self.note_costly_denial(charge, self.clock.now());
            }
            return Decision::Denied(denial, Origin::Store(DecidedBy::Redis));
        }
        if !call.undecided.failed().is_empty() {
            return Decision::Undecided(std::mem::take(&mut call.undecided));
        }
        self.conclude_recheck(limits, pending);
        Decision::Granted
    }

    /// Empties a ticket. If that is lost, the ticket expires.
    pub fn withdraw(&self, charge: &Charge, ticket: u64) {
        let line = Line {
            budget: charge.budget.id,
            ticket,
            marks: Some(Vec::new()),
        };
        let operation = Operation {
            queued: Some(Arc::new(Queued {
                age: Micros::ZERO,
                lines: [line].into(),
            })),
            ..Operation::single(Action::Peek, charge.costing(0))
        };
        let now = self.clock.now();
        (self.transport).submit(Job::in_background(operation, now, self.deadline(now), drop));
    }

    /// As far as is known yet. An operation that proves too wide fails with [`Failure::Scattered`].
    fn share_a_script(&self, limits: &[Resolved], asked: Subset) -> bool {
        let charges = asked.of(limits).map(|(_, limit)| &limit.charge);
        asked.single().is_some()
            || self
                .topology()
                .is_none_or(|one| one.fits_one_script(charges))
    }
}

impl Call<'_> {
    /// Reads every limit before it charges any. So a flood on one exhausted limit never charges the
    /// others, and only a race makes the second round give permits back.
    async fn ask_apart(&mut self, deadline: Micros) {
        let clock = &self.store.clock;
        // A node that hangs must leave the others time for the second round.
        let halfway = deadline - (deadline - clock.now()) / 2;
        self.round(Action::Check, clock.now(), halfway).await;
        if self.reclaim_own_lease() {
            self.round(Action::Check, clock.now(), halfway).await;
        }
        let failed = self.undecided.failed();
        if self.denial.is_some() || !failed.is_empty() {
            self.undecided.postponed = self.pending.limits - failed;
        } else {
            self.round(Action::Take, clock.now(), deadline).await;
        }
    }

    /// Leased permits that are too few for a call may be just what Redis lacked. This returns them,
    /// and says whether the call should ask again.
    fn reclaim_own_lease(&self) -> bool {
        self.denial.is_some_and(|denial| {
            let limit = &self.limits[denial.limit];
            limit.lease && self.store.reclaim_lease(&limit.charge.budget)
        })
    }

    /// One action on the call's limits, in one script or in several at once.
    async fn round(&mut self, action: Action, sent: Micros, deadline: Micros) {
        (self.denial, self.undecided) = Default::default();
        let open = self.pending.limits;
        match self.is_apart {
            true => {
                (open.indexes()).for_each(|at| self.send(action, Subset::only(at), sent, deadline))
            }
            false => self.send(action, open, sent, deadline),
        }
        // Each stays in the list while it is awaited.
        while let Some((asked, member)) = self.awaited.last_mut() {
            let (asked, outcome) = (*asked, member.await);
            self.awaited.pop();
            let answers = match outcome {
                Ok(answers) => answers,
                Err(failure) => {
                    self.is_apart |= matches!(failure, Failure::Scattered);
                    self.undecided.add(asked, failure);
                    continue;
                }
            };
            let (store, limits, received) = (self.store, self.limits, self.store.clock.now());
            for ((_, limit), answer) in asked.of(limits).zip(&answers) {
                (store.listener).answered(action, &limit.charge, answer, sent, received);
                if action == Action::Take && answer.granted > 0 {
                    store.charged_beside_lease(&limit.charge);
                }
            }
            let denial = match action {
                Action::Take => {
                    Denial::or_grant(limits, asked, &answers, DecidedBy::Redis, self.grants)
                }
                _ => Denial::among(limits, asked, &answers),
            };
            self.denial = self.denial.into_iter().chain(denial).reduce(Denial::longer);
        }
    }

    fn send(&mut self, action: Action, asked: Subset, sent: Micros, deadline: Micros) {
        let mut operation = Operation {
            action,
            charges: SmallVec::new(),
            queued: self.queued.cloned(),
        };
        (asked.of(self.limits)).for_each(|(_, limit)| operation.charges.push(limit.charge));
        let member = self.store.transport.ask(operation, sent, deadline);
        self.awaited.push((asked, member));
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        for (_, member) in &mut self.awaited {
            self.store.give_back(member.leave());
        }
    }
}
