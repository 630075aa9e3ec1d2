//! governor and trypema, each called in the quickest way that it offers.

use std::future::ready;
use std::num::NonZeroU32;

use anyhow::Result;
use governor::{Quota, RateLimiter};
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use trypema::hybrid::HybridRateLimiterProvider;
use trypema::redis::{RedisKey, RedisRateLimiterProvider};
use trypema::{RateLimit, RateLimitDecision, RateLimiterBuilder, WindowSize};

use super::bare;
use super::stage::{Stage, leak};
use crate::job::{Limit, Tally};

pub fn governor(stage: &Stage) -> Result<Tally> {
    let limiter = leak(RateLimiter::keyed(quota(stage.load.limit)?));
    stage.tasks(move |key| ready(Ok(limiter.check_key(&key).is_ok())))
}

pub fn governor_blocking(stage: &Stage) -> Result<Tally> {
    let limiter = leak(RateLimiter::keyed(quota(stage.load.limit)?));
    stage.threads(|| Ok(move |key| Ok(limiter.check_key(&key).is_ok())))
}

fn quota(limit: Limit) -> Result<Quota> {
    let per_second = u32::try_from(limit.permits / limit.seconds)?;
    Ok(Quota::per_second(NonZeroU32::try_from(per_second)?))
}

pub fn trypema(stage: &Stage) -> Result<Tally> {
    let _inside = stage.tokio.enter();
    let provider = RedisRateLimiterProvider::builder(connect(stage)?)
        .window_size(WindowSize::seconds(stage.load.limit.seconds)?)
        .disable_cleanup()
        .build()?;
    let (limiter, (keys, rate)) = (leak(provider).absolute(), arguments(stage)?);
    stage.tasks(move |key| async move {
        let decision = limiter.inc(&keys[key as usize], rate, 1).await?;
        Ok(matches!(decision, RateLimitDecision::Allowed))
    })
}

pub fn trypema_hybrid(stage: &Stage) -> Result<Tally> {
    let _inside = stage.tokio.enter();
    let provider = HybridRateLimiterProvider::builder(connect(stage)?)
        .window_size(WindowSize::seconds(stage.load.limit.seconds)?)
        .disable_cleanup()
        .build()?;
    let (limiter, (keys, rate)) = (leak(provider).absolute(), arguments(stage)?);
    stage.tasks(move |key| async move {
        let key = &keys[key as usize];
        let decision = match limiter.try_inc(key.as_key_ref(), 1)? {
            Some(decision) => decision,
            None => limiter.inc(key, rate, 1).await?,
        };
        Ok(matches!(decision, RateLimitDecision::Allowed))
    })
}

fn connect(stage: &Stage) -> Result<ConnectionManager> {
    let config = ConnectionManagerConfig::new()
        .set_response_timeout(None)
        .set_pipeline_buffer_size(bare::PIPELINE_BUFFER);
    let connecting = ConnectionManager::new_with_config(bare::client(&stage.url)?, config);
    Ok(stage.tokio.block_on(connecting)?)
}

/// Keys are formatted and validated ahead of the trial.
fn arguments(stage: &Stage) -> Result<(&'static [RedisKey], &'static RateLimit)> {
    let keys = (0..stage.load.keys).map(|key| RedisKey::new(key.to_string()));
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    let rate = RateLimit::per_second(stage.load.limit.per_second())?;
    Ok((keys.leak(), leak(rate)))
}
