//! What the store has yet to be told, and what it never will be.

use std::collections::BTreeMap;

use super::Outage;
use crate::model::failure::Failure;
use crate::model::operation::Charge;
use crate::model::time::Micros;
use crate::telemetry::{self, metrics};

const WARNING_INTERVAL: Micros = Micros::from_millis(10_000);

#[derive(Default)]
pub(super) struct GivenUp {
    /// Why something was, since the last flush.
    pub failure: Option<Failure>,
    count: u64,
    warn_at: Micros,
}

/// What the store has missed of one limit.
#[derive(Default)]
struct Unsent {
    budgets: usize,
    permits: u64,
}

impl Outage {
    pub(super) fn give_up(&self, charge: &Charge, failure: Failure, now: Micros) {
        metrics::lost_settlement();
        let (name, mut given_up) = (charge.budget.name, self.given_up.lock());
        given_up.failure = Some(failure);
        given_up.count += 1;
        if given_up.warn_at <= now {
            given_up.warn_at = now + WARNING_INTERVAL;
            telemetry::defer(move || {
                tracing::warn!(
                    limit = name,
                    "a charge or a refund may not have reached Redis, and is given up"
                );
            });
        }
    }

    /// By the names of the limits.
    fn unsent(&self) -> BTreeMap<&'static str, Unsent> {
        let (mut limits, now) = (BTreeMap::<_, Unsent>::new(), self.clock.now());
        if matches!(self.sender.lock().is_clear(), Ok(true)) {
            return limits;
        }
        for shard in self.records.each_shard() {
            for record in shard.entries.iter().filter(|record| record.has_unsent()) {
                let limit = limits.entry(record.charge.budget.name).or_default();
                limit.budgets += 1;
                limit.permits = limit.permits.saturating_add(record.uncharged(now));
            }
        }
        limits
    }

    pub fn has_unsent(&self) -> bool {
        self.has_unsent_alerts() || !self.unsent().is_empty()
    }

    /// The permits that were spent without the store, and that it has not been charged yet.
    pub fn uncharged(&self) -> u64 {
        if self.fleet.failed_at().is_zero() {
            return 0;
        }
        let limits = self.unsent().into_values();
        let permits = limits
            .map(|limit| limit.permits)
            .fold(0, u64::saturating_add);
        metrics::uncharged(permits);
        permits
    }

    /// What the store will never have if this process ends now, in words.
    pub fn losses(&self) -> Vec<String> {
        let describe = |(name, Unsent { permits, .. })| match permits {
            0 => format!("refunds, resets or pauses of {name:?}"),
            1 => format!("1 permit of {name:?}"),
            _ => format!("{permits} permits of {name:?}"),
        };
        let mut losses = Vec::from_iter(self.unsent().into_iter().map(describe));
        if let given_up @ 1.. = self.given_up.lock().count {
            losses.push(format!(
                "calls, debts or refunds that may not have arrived: {given_up}"
            ));
        }
        if self.restoring.is_sweeping() {
            losses.push("usage that Redis has lost, and that was still being put back".to_owned());
        }
        losses
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        let budgets: usize = self.unsent().values().map(|limit| limit.budgets).sum();
        if budgets > 0 {
            (0..budgets).for_each(|_| metrics::lost_settlement());
            telemetry::defer(move || {
                tracing::warn!(
                    budgets,
                    "a runtime has ended with charges or refunds that never reached Redis"
                );
            });
        }
    }
}
