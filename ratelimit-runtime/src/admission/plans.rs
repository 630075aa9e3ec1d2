//! What calls on plans and consumers of alerts need of a runtime.

use super::Admission;
use crate::model::failure::{Failure, Overload};
use crate::model::time::Micros;

impl Admission {
    /// False if a call has to go through [`Self::await_plans`] before it looks its plan up.
    #[inline]
    pub fn has_current_plans(&self) -> bool {
        self.has_overrides(self.clock.now()) && self.plans.edition().is_some()
    }

    /// Waits for the sync that the first call needs. If that fails, any plans will do, and it returns
    /// the time from which the call's deadline runs.
    pub async fn await_plans(&self) -> Result<Option<Micros>, Failure> {
        let Some(controller) = &self.controller else {
            return Ok(None);
        };
        let began = self.clock.now();
        let outcome = controller.synced(began + self.store.longest_wait()).await;
        match outcome.unwrap_or(Err(Overload::Deadline.into())) {
            Err(failure) if self.plans.edition().is_none() => Err(failure),
            outcome => Ok(outcome.is_err().then_some(began)),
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
