//! What the `metrics` feature records. Without it, these functions do nothing.
//!
//! Only `decisions` and `publish` call the recorder; the others are safe on the driver's task.
//! Subjects are never labels: they are unbounded, and may be secret.
#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::tally::{Outcome, Tallies};
use crate::model::per_process::PerProcess;
use crate::model::refusal::Origin;
use crate::model::time::Micros;

pub(crate) const ENABLED: bool = cfg!(feature = "metrics");

/// While the recorder is blocked, samples beyond this many are dropped.
const MAX_SAMPLES: usize = 32_768;

/// What has happened since it was last published.
#[derive(Default)]
struct Samples {
    round_trips: Vec<Micros>,
    batches: Vec<usize>,
    lost_settlements: u64,
}

fn with_samples<T: Default>(visit: impl FnOnce(&mut Samples) -> T) -> T {
    static SAMPLES: Lazy<PerProcess<Mutex<Samples>>> =
        Lazy::new(|| PerProcess::new(Mutex::default()));
    if ENABLED {
        visit(&mut SAMPLES.get(Mutex::default).lock())
    } else {
        T::default()
    }
}

fn push<T>(samples: &mut Vec<T>, sample: T) {
    if samples.len() < MAX_SAMPLES {
        samples.push(sample);
    }
}

pub(crate) fn round_trip(latency: Micros) {
    with_samples(|samples| push(&mut samples.round_trips, latency));
}

/// The calls that one script decides.
pub(crate) fn batch(calls: usize) {
    with_samples(|samples| push(&mut samples.batches, calls));
}

pub(crate) fn lost_settlement() {
    let is_first = with_samples(|samples| {
        samples.lost_settlements += 1;
        samples.lost_settlements == 1
    });
    if is_first {
        super::defer(publish_samples);
    }
}

pub(crate) fn breaker(node: &str, open: bool) {
    #[cfg(feature = "metrics")]
    {
        let node = node.to_owned();
        super::defer(move || {
            describe();
            metrics::gauge!("ratelimit_breaker_open", "node" => node).set(u8::from(open));
        });
    }
}

/// The permits that an outage has left to charge.
pub(crate) fn uncharged(permits: u64) {
    set_gauge("ratelimit_uncharged_permits", permits as f64);
}

pub(crate) fn last_loss(at: Micros) {
    set_gauge(
        "ratelimit_last_loss_timestamp_seconds",
        at.duration().as_secs_f64(),
    );
}

pub(crate) fn restored(permits: u64) {
    #[cfg(feature = "metrics")]
    super::defer(move || metrics::counter!("ratelimit_restored_permits_total").increment(permits));
}

fn set_gauge(name: &'static str, value: f64) {
    #[cfg(feature = "metrics")]
    super::defer(move || {
        describe();
        metrics::gauge!(name).set(value);
    });
}

pub(crate) fn publish(tallies: &Tallies) {
    publish_samples();
    for tally in tallies.iter() {
        for outcome in Outcome::ALL {
            for origin in Origin::ALL {
                if let calls @ 1.. = tally.take_unpublished(outcome, origin) {
                    decisions(tally.name, outcome.name(), origin.name(), calls);
                }
            }
        }
    }
}

fn publish_samples() {
    let samples = with_samples(std::mem::take);
    #[cfg(feature = "metrics")]
    {
        describe();
        if !samples.round_trips.is_empty() {
            let latency = metrics::histogram!("ratelimit_redis_latency_seconds");
            (samples.round_trips.iter()).for_each(|span| latency.record(span.duration()));
        }
        if !samples.batches.is_empty() {
            let size = metrics::histogram!("ratelimit_batch_size");
            (samples.batches.iter()).for_each(|&calls| size.record(calls as f64));
        }
        if samples.lost_settlements > 0 {
            metrics::counter!("ratelimit_settlements_lost_total")
                .increment(samples.lost_settlements);
        }
    }
}

/// Repeated with each publication, since the application may install its recorder late.
#[cfg(feature = "metrics")]
fn describe() {
    use metrics::{Unit, describe_counter, describe_gauge, describe_histogram};

    describe_counter!(
        "ratelimit_decisions_total",
        "Calls on each rate limit, by outcome and by where they were decided."
    );
    describe_histogram!(
        "ratelimit_redis_latency_seconds",
        Unit::Seconds,
        "The time of one round trip to Redis."
    );
    describe_histogram!("ratelimit_batch_size", "The calls that one script decides.");
    describe_counter!(
        "ratelimit_settlements_lost_total",
        "Refunds and debts that Redis is not known to have recorded."
    );
    describe_gauge!(
        "ratelimit_uncharged_permits",
        "Permits that were admitted in an outage, and that Redis has yet to be charged."
    );
    describe_gauge!(
        "ratelimit_last_loss_timestamp_seconds",
        Unit::Seconds,
        "When the fleet last found that Redis had lost data."
    );
    describe_counter!(
        "ratelimit_restored_permits_total",
        "Usage that Redis had lost, and that this process put back."
    );
    describe_gauge!(
        "ratelimit_breaker_open",
        "1 while a Redis node's circuit breaker is open, and its calls follow the outage policy."
    );
}

pub(crate) fn decisions(
    limit: &'static str,
    outcome: &'static str,
    decided_by: &'static str,
    calls: u64,
) {
    #[cfg(feature = "metrics")]
    {
        use std::{cell::Cell, sync::Arc};

        use metrics::Label;

        thread_local! {
            /// Reused, because `counter!` would allocate its labels on every call in a sandbox.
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
        metrics::counter!("ratelimit_decisions_total", shared).increment(calls);
        let _ = SPARE.try_with(|spare| spare.set(Some(labels)));
    }
}
