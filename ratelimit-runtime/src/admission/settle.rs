//! What changes a budget outside a call: refunds and debts, and resets and pauses.

use std::cmp::Ordering;

use super::Admission;
use crate::model::alert::Levels;
use crate::model::call::{Grant, Request, Resolved, Terms};
use crate::model::error::RateLimitError;
use crate::model::failure::Failure;
use crate::model::operation::{Action, Charge, MAX_USED};
use crate::model::report;
use crate::model::status::{DecidedBy, Status};
use crate::model::time::Micros;
use crate::slots::Report;
use crate::store::Waiter;
use crate::telemetry;

impl Admission {
    /// Corrects the cost of a grant to `actual`. Every refund, debt and release takes this path.
    /// `waiter` is dropped once the store has the change, or it is waiting out an outage.
    pub fn settle(&self, charge: &Charge, grant: &Grant, actual: u64, waiter: Option<Waiter>) {
        let (cost, receipt) = (charge.cost, grant.answer.receipt);
        if charge.rule.is_slots() && grant.counted {
            let report = self.holdings.release(charge, receipt.generation);
            report.into_iter().for_each(|report| self.report(report));
            return self.queues.wake(charge.budget.id);
        }
        let (action, charge) = match actual.cmp(&cost) {
            _ if !grant.counted => return,
            Ordering::Equal => return,
            Ordering::Less => {
                let amount = cost - actual;
                (Action::Refund { amount, receipt }, *charge)
            }
            // A limit of 0 refuses everything already, and could never pay a debt off.
            Ordering::Greater if charge.rule.capacity == 0 => return,
            Ordering::Greater => {
                let debt = Charge {
                    rule: charge.rule.coarsened(),
                    cost: (actual - cost).min(MAX_USED),
                    ..*charge
                };
                (Action::Owe, debt)
            }
        };
        self.send(action, &charge, grant, waiter);
    }

    /// Pins a report of somebody else's count to the grant of the call that brought it.
    pub fn follow(&self, charge: &Charge, grant: &Grant, report: report::Report) {
        if charge.rule.is_reported() && grant.counted {
            let heard = report::Heard {
                finding: report.finding,
                is_refused: report.is_refused,
                receipt: grant.answer.receipt,
                granted_at: grant.answer.at,
            };
            self.send(Action::Follow(heard), charge, grant, None);
        }
    }

    /// Clears the usage and the strikes of a grant's budget, as `settle` sends a refund.
    pub fn forgive(&self, charge: &Charge, grant: &Grant) {
        if !charge.rule.is_unlimited() {
            self.send(Action::Reset, charge, grant, None);
        }
    }

    fn send(&self, action: Action, charge: &Charge, grant: &Grant, waiter: Option<Waiter>) {
        match grant.decided_by {
            DecidedBy::Outage => {
                (self.outage).settle(action, charge, &grant.answer, self.clock.now());
                if action == Action::Reset {
                    self.store.forget(&charge.budget);
                }
                if let Some(waiter) = waiter {
                    (self.outage).send_if_back(&self.store, charge.budget.id, waiter);
                }
                if !self.store.is_shared() {
                    // A sandbox has no scheduler to do it.
                    self.outage.send_now(&self.store);
                }
            }
            _ => self.store.settle(action, charge, waiter),
        }
        self.wake_waiters(action, charge);
    }

    /// Tells the store of slots that have been released, or are still held.
    pub(super) fn report(&self, Report { action, charge }: Report) {
        self.store.settle(action, &charge, None);
    }

    /// Undoes the grants of a call that was refused or cancelled.
    #[inline(always)]
    pub(super) fn give_back(&self, limits: &[Resolved], grants: &mut [Grant]) {
        for (limit, grant) in limits.iter().zip(grants) {
            if grant.counted {
                self.undo(&limit.charge, grant);
                grant.counted = false;
            }
        }
    }

    #[cold]
    fn undo(&self, charge: &Charge, grant: &Grant) {
        let is_leased = grant.decided_by == DecidedBy::Lease;
        if !(is_leased && self.store.return_to_lease(charge, grant.answer.receipt)) {
            self.settle(charge, grant, 0, None);
        }
    }

    /// Reads, resets, pauses or resumes a budget. Only the store itself may answer. Its deadline runs
    /// from `began`, or else from now.
    pub async fn administer(
        &self,
        request: &Request,
        action: Action,
        began: Option<Micros>,
    ) -> Result<Status, RateLimitError> {
        let began = began.unwrap_or_else(|| self.clock.now());
        if action != Action::Peek || self.has_overrides(began) {
            return self.administer_since(request, action, began).await;
        }
        // Without alerts, reading leaves no trace, so it travels beside the sync.
        let mut request = *request;
        request.limit.charge.alert_at = Levels::NONE;
        let request = &request;
        let in_force = |now| self.renumber(&mut { request.limit }, &[], now);
        let assumed = in_force(began);
        let status = self.administer_since(request, action, began).await?;
        let began = self.await_overrides(began).await.unwrap_or(began);
        match in_force(self.clock.now()) {
            now if now.limit == assumed.limit && assumed.blocked_for.is_none() => {
                Ok(status.unless_blocked(now.blocked_for))
            }
            _ => self.administer_since(request, action, began).await,
        }
    }

    async fn administer_since(
        &self,
        request: &Request,
        action: Action,
        began: Micros,
    ) -> Result<Status, RateLimitError> {
        // The mode is left aside: a limit that is off or in shadow still has its budget.
        let mut limit = request.limit;
        let in_force = self.renumber(&mut limit, &[], self.clock.now());
        let Resolved { charge, terms, .. } = limit;
        let status = match terms {
            Terms::Limited => (self.amend(action, &charge, began).await).inspect_err(|_| {
                if matches!(action, Action::Pause(_) | Action::Resume | Action::Reset) {
                    self.outage.keep_for_later(action, &charge, began);
                }
            })?,
            Terms::Invalid(flaw) => return Err(RateLimitError::invalid(request.name(), flaw)),
            _ => Status::new(&charge, &Grant::free(DecidedBy::Unlimited, &charge).answer),
        };
        Ok(status.unless_blocked(in_force.blocked_for))
    }

    pub async fn amend(
        &self,
        action: Action,
        charge: &Charge,
        began: Micros,
    ) -> Result<Status, RateLimitError> {
        if self.outage.is_wary() {
            self.outage.send_ahead(&self.store, charge.budget.id);
        }
        let outcome = self.store.administer(action, charge, began).await;
        if let Err(Failure::Outage(_)) = outcome {
            self.note_outage();
        }
        let mut answer =
            outcome.map_err(|failure| RateLimitError::failed(charge.budget.name, failure))?;
        if charge.rule.is_calendar() && answer.reset_after.is_zero() {
            answer.reset_after = charge.rule.window_at(answer.at).end - answer.at;
        }
        self.wake_waiters(action, charge);
        Ok(Status::new(charge, &answer))
    }

    /// Waits for every settlement made so far, and briefly for the logs and metrics.
    pub async fn flush(&self) -> Result<(), RateLimitError> {
        self.sync_soon();
        let flushed = self.outage.flush(&self.store).await;
        if self.observer.publish() || flushed.is_err() {
            telemetry::catch_up().await;
        }
        flushed.map_err(|failure| RateLimitError::failed("", failure))
    }

    /// Sends what has waited for the store, without waiting for the next retry.
    pub fn catch_up_now(&self) {
        self.outage.send_now(&self.store);
        self.outage.announce_now(&self.store);
        if !self.store.is_shared() {
            self.sync_soon();
        }
    }

    fn wake_waiters(&self, action: Action, charge: &Charge) {
        if matches!(
            action,
            Action::Refund { .. } | Action::Reset | Action::Resume | Action::Follow(_)
        ) {
            self.queues.wake(charge.budget.id);
        }
    }
}
