//! A call that Redis decides: in one round trip, or in two if no script can hold all of its limits.

use std::sync::Arc;

use smallvec::SmallVec;

use super::group::Member;
use super::log_copies::is_costly;
use super::transport::{Recipient, Submission};
use super::{RedisStore, Ticket};
use crate::model::call::{Grant, Resolved};
use crate::model::failure::Failure;
use crate::model::line::{Line, Queued};
use crate::model::operation::{Action, Charge, Operation};
use crate::model::refusal::{Denial, Origin};
use crate::model::status::DecidedBy;
use crate::model::subset::Subset;
use crate::model::time::Micros;
use crate::store::decision::{Decision, Undecided};

/// One action on some limits of a call, in one script or in several at once.
struct Round<'a> {
    store: &'a RedisStore,
    limits: &'a [Resolved],
    queued: Option<&'a Arc<Queued>>,
    action: Action,
    sent: Micros,
    awaited: SmallVec<[(Subset, Member); 1]>,
}

/// What came of a round.
#[derive(Default)]
struct Replies {
    denial: Option<Denial>,
    undecided: Undecided,
    /// The limits cannot share a script after all.
    is_scattered: bool,
}

impl RedisStore {
    pub async fn submit(
        &self,
        limits: &[Resolved],
        ticket: &Ticket,
        queued: Option<&Arc<Queued>>,
        grants: &mut [Grant],
    ) -> Decision {
        let (mut replies, mut sent) = (Replies::default(), ticket.started);
        let is_together = self.share_a_script(limits, ticket.limits);
        if is_together {
            let deadline = ticket.started + self.timeout;
            for may_retry in [true, false] {
                let mut round = Round::new(self, limits, queued, Action::Take, sent);
                round.send(ticket.limits, deadline);
                round.receive(grants, &mut replies).await;
                if !(may_retry && self.was_own_lease_in_the_way(limits, &replies)) {
                    break;
                }
                sent = self.clock.now();
            }
        }
        if !is_together || replies.is_scattered {
            Box::pin(self.ask_apart(limits, ticket, queued, grants, &mut replies)).await;
        }

        if let Some(denial) = replies.denial {
            if let Some((denials, call)) = self.denials.as_ref().zip(ticket.fingerprint)
                && !denial.answer.retry_after.is_zero()
            {
                denials.remember(call, denial, ticket.started, self.clock.now());
            }
            let Resolved { charge, lease, .. } = &limits[denial.limit];
            if ticket.limits.single().is_some() && is_costly(charge) && !lease && queued.is_none() {
                self.note_costly_denial(charge, self.clock.now());
            }
            return Decision::Denied(denial, Origin::Store(DecidedBy::Redis));
        }
        if !replies.undecided.failed().is_empty() {
            return Decision::Undecided(replies.undecided);
        }
        self.conclude_recheck(limits, ticket);
        Decision::Granted
    }

    /// Reads every limit before it charges any. So a flood on one exhausted limit never charges the
    /// others, and only a race makes the second round give permits back.
    async fn ask_apart(
        &self,
        limits: &[Resolved],
        ticket: &Ticket,
        queued: Option<&Arc<Queued>>,
        grants: &mut [Grant],
        replies: &mut Replies,
    ) {
        let deadline = ticket.started + self.timeout;
        let each = |action, deadline| {
            let mut round = Round::new(self, limits, queued, action, self.clock.now());
            (ticket.limits.indexes()).for_each(|index| round.send(Subset::only(index), deadline));
            round
        };
        // A node that hangs must leave the others time for the second round.
        let halfway = deadline - (deadline - self.clock.now()) / 2;
        each(Action::Check, halfway).receive(grants, replies).await;
        if self.was_own_lease_in_the_way(limits, replies) {
            each(Action::Check, halfway).receive(grants, replies).await;
        }
        let failed = replies.undecided.failed();
        if replies.denial.is_some() || !failed.is_empty() {
            replies.undecided.postponed = ticket.limits - failed;
            return;
        }
        each(Action::Take, deadline).receive(grants, replies).await;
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
        self.transport.submit(Submission {
            operation: Arc::new(operation),
            queued: now,
            deadline: now + self.timeout,
            recipient: Recipient::Callback(Box::new(drop)),
        });
    }

    /// Leased permits that are too few for a call may be just what Redis lacked. This returns them.
    fn was_own_lease_in_the_way(&self, limits: &[Resolved], replies: &Replies) -> bool {
        replies.denial.is_some_and(|denial| {
            let limit = &limits[denial.limit];
            limit.lease && self.reclaim_lease(&limit.charge)
        })
    }

    fn share_a_script(&self, limits: &[Resolved], asked: Subset) -> bool {
        let mut budgets = asked.of(limits).map(|(_, limit)| &limit.charge.budget);
        (budgets.next())
            .is_some_and(|first| budgets.all(|other| self.transport.shares_script(first, other)))
    }
}

impl<'a> Round<'a> {
    fn new(
        store: &'a RedisStore,
        limits: &'a [Resolved],
        queued: Option<&'a Arc<Queued>>,
        action: Action,
        sent: Micros,
    ) -> Self {
        Self {
            store,
            limits,
            queued,
            action,
            sent,
            awaited: SmallVec::new(),
        }
    }

    fn send(&mut self, asked: Subset, deadline: Micros) {
        let mut operation = Operation {
            action: self.action,
            charges: SmallVec::new(),
            queued: self.queued.cloned(),
        };
        (asked.of(self.limits)).for_each(|(_, limit)| operation.charges.push(limit.charge));
        let member = self.store.transport.ask(operation, self.sent, deadline);
        self.awaited.push((asked, member));
    }

    async fn receive(&mut self, grants: &mut [Grant], replies: &mut Replies) {
        let limits = self.limits;
        *replies = Replies::default();
        // Each stays in the list while it is awaited, to be undone if the round is dropped.
        while let Some((asked, member)) = self.awaited.last_mut() {
            let (asked, outcome) = (*asked, member.await);
            self.awaited.pop();
            let answers = match outcome {
                Ok(answers) => answers,
                Err(failure) => {
                    replies.is_scattered |= matches!(failure, Failure::Scattered);
                    replies.undecided.add(asked, failure);
                    continue;
                }
            };
            let (listener, received) = (&self.store.listener, self.store.clock.now());
            for ((_, limit), answer) in asked.of(limits).zip(&answers) {
                listener.answered(self.action, &limit.charge, answer, self.sent, received);
                if self.action == Action::Take && answer.granted > 0 {
                    self.store.charged_beside_lease(&limit.charge);
                }
            }
            let denial = match self.action {
                Action::Take => Denial::or_grant(limits, asked, &answers, DecidedBy::Redis, grants),
                _ => Denial::among(limits, asked, &answers),
            };
            if let Some(denial) = denial {
                replies.denial = Some(replies.denial.map_or(denial, |other| other.longer(denial)));
            }
        }
    }
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        for (_, member) in &mut self.awaited {
            self.store.give_back(member.leave());
        }
    }
}
