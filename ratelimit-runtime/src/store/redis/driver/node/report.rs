//! Logs each change in a node's health once, from the reporter's thread.

use std::sync::{Arc, Once};

use super::Node;
use crate::model::failure::{Cause, Fault};
use crate::model::time::Micros;
use crate::telemetry::{defer, metrics, warning};

/// A trouble has ended, and its return is news, once it has not been seen for this long.
const CALM: Micros = Micros::from_millis(10_000);

impl Node {
    pub fn record_failure(&mut self, fault: &Fault, now: Micros) {
        self.has_hung |= fault.cause == Cause::Timeout;
        if self.lane.is_some() {
            self.fail_queue(fault);
            return self.retire();
        }
        let change = self.breaker.fail(fault.clone(), now);
        if change.new_cause {
            self.warn_of(fault);
        }
        if change.opened {
            let (node, cause) = (Arc::clone(&self.label), fault.clone());
            defer(move || {
                tracing::info!(%node, %cause, "circuit breaker opened; calls no longer wait for Redis");
            });
            metrics::breaker(&self.label, true);
        }
        if self.breaker.open().is_some() {
            self.fail_queue(fault);
        }
        // A server that refuses writes still answers denials. Only a new connection's probe can
        // tell that it has recovered.
        self.retire();
    }

    /// One of the servers behind the endpoint has failed. The breaker stays closed for the others.
    pub fn record_shard_failure(&mut self, fault: &Fault, now: Micros) {
        if std::mem::replace(&mut self.shard_failing_until, now + CALM) <= now {
            self.warn_of(fault);
        }
    }

    pub fn record_success(&mut self) {
        if self.breaker.succeed() {
            let node = Arc::clone(&self.label);
            defer(move || tracing::info!(%node, "Redis is back; rate limits are shared again"));
            metrics::breaker(&self.label, false);
        }
    }

    pub(super) fn record_overload(&mut self, now: Micros) {
        if std::mem::replace(&mut self.overloaded_until, now + CALM) <= now {
            let node = Arc::clone(&self.label);
            defer(move || {
                tracing::warn!(%node, "overloaded: refusing the calls that Redis cannot be asked about in time");
            });
        }
    }

    fn warn_of(&self, fault: &Fault) {
        const WARNING: &str = "Redis is failing; rate limits follow their outage policy";
        static PRINTED: Once = Once::new();
        let (node, cause) = (Arc::clone(&self.label), fault.clone());
        defer(move || {
            tracing::warn!(%node, %cause, "{WARNING}");
            PRINTED.call_once(|| warning::print_if_unheard(format_args!("{WARNING}: {cause}")));
        });
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.breaker.open().is_some() {
            metrics::breaker(&self.label, false);
        }
    }
}
