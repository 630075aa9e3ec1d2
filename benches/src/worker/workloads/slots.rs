//! Limits on calls in flight.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use ratelimit_runtime::{ConcurrencyLimiter, RateLimitError, Status};
use tokio::task::JoinSet;

use crate::job::{CONTESTED_SLOTS, HELD_SLOTS, Limit, Tally, wall_clock};
use crate::worker::caller::STOPPED;
use crate::worker::stage::{Stage, leak};

static AMPLE: ConcurrencyLimiter = ConcurrencyLimiter::new("api", Limit::AMPLE_SLOTS.permits);
static CONTESTED: ConcurrencyLimiter = ConcurrencyLimiter::new("api", CONTESTED_SLOTS);

const HOLD: Duration = Duration::from_millis(200);

pub fn take_and_free(stage: &Stage) -> Result<Tally> {
    // A refusal is an error here: it would mean that freeing has fallen behind.
    let tally = stage.tasks(|key| async move {
        drop(AMPLE.acquire(key).await?);
        Ok(true)
    })?;
    ratelimit_runtime::flush_blocking()?;
    Ok(tally)
}

/// The load has no callers, and outlasts a slot that is not renewed.
pub fn hold(stage: &Stage) -> Result<Tally> {
    let keys = stage.load.keys;
    let slots = for_each(stage, HELD_SLOTS, |slot| AMPLE.acquire(slot % keys))?;
    let tally = stage.tasks(|_| async { Ok(true) })?;
    let statuses = for_each(stage, keys, |key| AMPLE.peek(key))?;
    let is_whole = |status: &&Status| status.used() == HELD_SLOTS / keys;
    // The process ends next. Freeing them would only keep Redis busy.
    std::mem::forget(slots);
    Ok(Tally {
        confirmed: statuses.iter().filter(is_whole).count() as u64,
        ..tally
    })
}

fn for_each<T, F>(stage: &Stage, count: u64, call: impl Fn(u64) -> F) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T, RateLimitError>> + Send + 'static,
{
    const AT_ONCE: u64 = 2_000;
    stage.tokio.block_on(async {
        let mut all = Vec::new();
        for first in (0..count).step_by(AT_ONCE as usize) {
            let calls: JoinSet<_> = (first..count.min(first + AT_ONCE)).map(&call).collect();
            all.extend(calls.join_all().await);
        }
        Ok(all.into_iter().collect::<Result<_, _>>()?)
    })
}

pub fn wait(stage: &Stage) -> Result<Tally> {
    let holds = leak(Mutex::new(Vec::new()));
    let tally = stage.tasks(move |key| async move {
        let claim = CONTESTED.claim(key).wait(Duration::from_secs(30));
        let _slot = claim.acquire().await?;
        if !STOPPED.load(Relaxed) {
            let from = wall_clock();
            tokio::time::sleep(HOLD).await;
            holds.lock().unwrap().push((from, wall_clock()));
        }
        Ok(true)
    })?;
    // Other processes are still waiting for these slots.
    ratelimit_runtime::flush_blocking()?;
    let holds = vec![holds.lock().unwrap().clone()];
    Ok(Tally { holds, ..tally })
}
