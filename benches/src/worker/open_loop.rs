//! Calls that arrive on a schedule of their own, as requests from many clients do. A slow answer
//! holds no later call back, so every call that it would delay is seen to be delayed.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::runtime::Handle;

use super::caller::{Caller, MEASURING, STOPPED};
use super::stage::Decide;
use crate::job::Load;

/// Starts a task for each call until the trial is over, and then waits for them all. It blocks,
/// since a thread can sleep for less than the millisecond of Tokio's timer.
pub fn call(
    tokio: &Handle,
    limiter: impl Decide,
    load: Load,
    rate: u64,
    seed: u64,
) -> Result<Caller> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut due, mut calls) = (Instant::now(), Vec::new());
    while !STOPPED.load(Relaxed) {
        // Exponential gaps make a Poisson process.
        due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate as f64);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let (mut limiter, key) = (limiter.clone(), random.u64(..load.keys));
        let is_timed = MEASURING.load(Relaxed);
        calls.push(tokio.spawn(async move {
            let admitted = limiter.decide(key).await?;
            let latency = is_timed.then(|| due.elapsed());
            anyhow::Ok((admitted, latency, MEASURING.load(Relaxed)))
        }));
    }
    let mut caller = Caller::new(load, seed);
    for call in calls {
        let (admitted, latency, ended_in_time) = tokio.block_on(call)??;
        caller.calls += 1;
        caller.admitted += u64::from(admitted);
        caller.measured += u64::from(ended_in_time);
        caller.latencies.extend(latency);
    }
    Ok(caller)
}
