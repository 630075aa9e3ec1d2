//! What the `metrics` feature records. Without it, these functions are empty.
//!
//! Subjects are never labels: they are unbounded, and may be secret.
#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

use crate::time::Micros;

#[inline]
pub(crate) fn decision(limit: &'static str, outcome: &'static str, decided_by: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!(
        "ratelimit_decisions_total",
        "limit" => limit,
        "outcome" => outcome,
        "decided_by" => decided_by,
    )
    .increment(1);
}

pub(crate) fn round_trip(latency: Micros) {
    #[cfg(feature = "metrics")]
    metrics::histogram!("ratelimit_redis_latency_seconds").record(latency.duration());
}

/// The calls that one script decides.
pub(crate) fn batch(calls: usize) {
    #[cfg(feature = "metrics")]
    metrics::histogram!("ratelimit_batch_size").record(calls as f64);
}

pub(crate) fn breaker(node: &str, open: bool) {
    #[cfg(feature = "metrics")]
    metrics::gauge!("ratelimit_breaker_open", "node" => node.to_owned()).set(u8::from(open));
}
