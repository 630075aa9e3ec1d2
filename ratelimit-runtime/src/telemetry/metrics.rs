//! What the `metrics` feature records. Without it, these functions are empty.
//!
//! Subjects are never labels: they are unbounded, and may be secret.
#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

use crate::model::time::Micros;

#[inline]
pub(crate) fn decision(limit: &'static str, outcome: &'static str, decided_by: &'static str) {
    #[cfg(feature = "metrics")]
    {
        use std::{cell::Cell, sync::Arc};

        use metrics::Label;

        thread_local! {
            /// Reused, because `counter!` would allocate its labels on every call.
            static SPARE: Cell<Option<Arc<[Label; 3]>>> = const { Cell::new(None) };
        }
        let new = [
            Label::from_static_parts("limit", limit),
            Label::from_static_parts("outcome", outcome),
            Label::from_static_parts("decided_by", decided_by),
        ];
        let labels = match SPARE.try_with(Cell::take) {
            Ok(Some(mut spare)) => {
                *Arc::make_mut(&mut spare) = new;
                spare
            }
            _ => Arc::new(new),
        };
        let shared: Arc<[Label]> = labels.clone();
        metrics::counter!("ratelimit_decisions_total", shared).increment(1);
        let _ = SPARE.try_with(|spare| spare.set(Some(labels)));
    }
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

pub(crate) fn lost_settlement() {
    #[cfg(feature = "metrics")]
    metrics::counter!("ratelimit_settlements_lost_total").increment(1);
}

pub(crate) fn breaker(node: &str, open: bool) {
    #[cfg(feature = "metrics")]
    metrics::gauge!("ratelimit_breaker_open", "node" => node.to_owned()).set(u8::from(open));
}
