//! The last that a runtime does: it sends what Redis has yet to hear of, and leaves the fleet.

use std::pin::pin;

use futures_util::future::select;

use super::Admission;
use crate::model::time::Micros;
use crate::telemetry;

/// Redis may have returned since the driver last tried it. So long does its next try take to come.
const RETRY_FOR: Micros = Micros::from_millis(600);
const RETRY: Micros = Micros::from_millis(50);

impl Admission {
    /// It gives up once Redis has been silent for a timeout, and says what is lost.
    pub async fn close(&self) -> Result<(), String> {
        select(pin!(self.send_the_rest()), pin!(self.patience())).await;
        self.outage.warn_of_loss(Micros::MAX);
        telemetry::catch_up().await;
        let mut losses = self.outage.losses();
        if let unconfirmed @ 1.. = self.store.unconfirmed() {
            losses.push(format!(
                "debts, refunds or resets without a reply: {unconfirmed}"
            ));
        }
        if self.outage.has_unsent_alerts() {
            losses.push("alerts, which a later call will raise again".to_owned());
        }
        match losses.join("; ") {
            losses if losses.is_empty() => Ok(()),
            losses => Err(format!(
                "rate limiting ended before Redis had everything: {losses}"
            )),
        }
    }

    async fn send_the_rest(&self) {
        // `process::exit` drops nothing, so slots may still be held.
        (self.holdings.release_all().into_iter()).for_each(|report| self.report(report));
        let retry_until = self.clock.now() + RETRY_FOR;
        while self.outage.flush(&self.store).await.is_err()
            && self.outage.has_unsent()
            && self.clock.now() < retry_until
        {
            self.clock.sleep_until(self.clock.now() + RETRY).await;
        }
        // Only now, since the others keep to their parts for as long as this process may owe.
        if let Some(controller) = &self.controller {
            controller.leave(&self.store);
            self.store.flush().await;
        }
        // No other process may know what Redis has lost. The last sync's reply may tell of a loss, and
        // must not be left for the scheduler to read once this has stopped waiting.
        loop {
            self.maintain();
            if !self.outage.restoring.is_sweeping() {
                break;
            }
            self.clock.sleep_until(self.clock.now() + RETRY).await;
        }
    }

    async fn patience(&self) {
        let (store, began) = (&self.store, self.clock.now());
        let silent_at = || store.heard_at().max(began) + store.timeout();
        let deadline = || silent_at().min(began + store.longest_wait());
        while self.clock.now() < deadline() {
            self.clock.sleep_until(deadline()).await;
        }
    }
}
