//! What calls on plans and consumers of alerts need of a runtime.

use super::Admission;
use crate::model::failure::{Failure, Overload};

impl Admission {
    /// False if a call has to go through [`Self::await_plans`] before it looks its plan up.
    #[inline]
    pub fn has_current_plans(&self) -> bool {
        self.has_overrides(self.clock.now()) && self.plans.edition().is_some()
    }

    /// Waits for the sync that the first call needs. If that fails, any plans will do.
    pub async fn await_plans(&self) -> Result<(), Failure> {
        let Some(controller) = &self.controller else {
            return Ok(());
        };
        let outcome = controller
            .synced(self.clock.now() + self.store.longest_wait())
            .await;
        match outcome.unwrap_or(Err(Overload::Deadline.into())) {
            Err(failure) if self.plans.edition().is_none() => Err(failure),
            _ => Ok(()),
        }
    }

    /// Gives an in-process store the plans that no call has published yet.
    pub fn offer_plans(&self) {
        if let Some(controller) = self.controller.as_ref().filter(|_| !self.store.is_shared()) {
            controller.prefetch(self.clock.now());
            self.sync_soon();
        }
    }

    pub async fn flush_alerts(&self) -> Result<(), Failure> {
        self.outage.flush_alerts(&self.store).await
    }

    /// Ends when this process raises an alert.
    pub fn alert_raised(&self) -> impl Future<Output = ()> {
        self.outage.alerts.changed.notified()
    }

    pub fn hold_alert(&self, alert: String) {
        self.held_alerts.add(alert, self.clock.now());
        self.outage.wake_scheduler();
    }
}
