//! Our side under loads that are meant to hurt. Here a call that Redis did not decide is counted,
//! where elsewhere it spoils the trial.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use ratelimit_runtime::{DecidedBy, ErrorKind, RateLimitError, rate_limit};

use super::caller::STOPPED;
use super::stage::Stage;
use crate::job::{Limit, Tally};

type Answer = Result<DecidedBy, RateLimitError>;

/// More than the default queue holds, so that it stays full however fast Redis is.
const FLOODERS: u64 = 80_000;
/// Without it, refused flooders would spin and take the CPU from Redis.
const REST_AFTER_REFUSAL: Duration = Duration::from_millis(200);

/// The log has 1,024 slices of 4 ms. Two grants in each keep it just under its limit.
const LOG_WINDOW: Duration = Duration::from_millis(4096);
const LOG_LIMIT: u64 = 100_000;
const GRANT_EVERY: Duration = Duration::from_millis(2);
const GRANT: u64 = 48;

static BY_OUTAGE_POLICY: AtomicU64 = AtomicU64::new(0);

#[rate_limit(name = "quiet", per = "minute", limit = Limit::AMPLE_MINUTE.permits, key = user, permit = permit)]
async fn quiet(user: u64) -> Answer {
    Ok(permit.decided_by())
}

#[rate_limit(name = "noisy", per = "second", limit = 5, key = user)]
async fn noisy(user: u64) -> Result<(), RateLimitError> {
    Ok(())
}

#[rate_limit(name = "log", per = "4096ms", limit = LOG_LIMIT, cost = cost, permit = permit)]
async fn spend(cost: u64) -> Answer {
    Ok(permit.decided_by())
}

/// Measures one limit while the same process floods another with keys that it has never used.
pub fn beside_a_flood(stage: &Stage) -> Result<Tally> {
    for first in 0..FLOODERS {
        stage.tokio.spawn(async move {
            let keys = (first..).step_by(FLOODERS as usize);
            for key in keys.take_while(|_| !STOPPED.load(Relaxed)) {
                if noisy(key).await.is_err() {
                    tokio::time::sleep(REST_AFTER_REFUSAL).await;
                }
            }
        });
    }
    counting_outages(stage, quiet)
}

/// The load's keys stand for costs, from half the limit up. The first process fills the log before
/// it reports ready, and goes on replacing the entries that expire.
pub fn on_a_full_log(stage: &Stage) -> Result<Tally> {
    if stage.process == 0 {
        let tokio = stage.tokio.handle().clone();
        thread::spawn(move || {
            let mut due = Instant::now();
            while !STOPPED.load(Relaxed) {
                // The entries are counted in Redis, so a grant that fails shows there.
                tokio.spawn(spend(GRANT));
                due += GRANT_EVERY;
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
        });
        thread::sleep(LOG_WINDOW);
    }
    counting_outages(stage, |key| spend(LOG_LIMIT / 2 + key))
}

fn counting_outages<F, Call>(stage: &Stage, function: F) -> Result<Tally>
where
    F: Fn(u64) -> Call + Copy + Send + Sync + 'static,
    Call: Future<Output = Answer> + Send,
{
    let tally = stage.tasks(move |key| async move {
        let answer = function(key).await;
        let by_outage_policy = match &answer {
            Ok(decided_by) => *decided_by == DecidedBy::Outage,
            Err(error) => error.kind() == ErrorKind::Unavailable,
        };
        BY_OUTAGE_POLICY.fetch_add(by_outage_policy.into(), Relaxed);
        Ok(answer.is_ok())
    })?;
    Ok(Tally {
        by_outage_policy: BY_OUTAGE_POLICY.load(Relaxed),
        ..tally
    })
}
