//! Whole processes that make one call and exit, as a cron job does.

use std::env;
use std::process::Command;

use anyhow::{Result, ensure};
use ratelimit_runtime::{Algorithm, Limiter, OnOutage, Quota};
use redis::Script;

use super::bare;
use super::stage::Stage;
use crate::job::{Limit, Tally};

/// Tells this program to be such a process, and whose.
const VARIABLE: &str = "RATELIMIT_BENCH_ONE_CALL";

/// Starts them one after another, and times each from its start to its end.
pub fn run(stage: &Stage, is_ours: bool) -> Result<Tally> {
    stage.threads(|| {
        let mut command = Command::new(env::current_exe()?);
        command.env(VARIABLE, if is_ours { "ours" } else { "bare" });
        command.env("RATELIMIT_REDIS_URL", &stage.url);
        Ok(move |_| {
            ensure!(command.status()?.success(), "the process failed");
            Ok(true)
        })
    })
}

/// Makes the call, if this is such a process.
pub fn call_if_asked() -> Option<Result<()>> {
    let Limit { permits, seconds } = Limit::AMPLE_MINUTE;
    let ours = || {
        let quota = Quota::per_minute(permits).algorithm(Algorithm::Counter);
        let limiter = Limiter::new("api", quota).on_outage(OnOutage::Deny);
        Ok(limiter.acquire_blocking(0).map(drop)?)
    };
    let bare = || {
        let mut connection = bare::client(&env::var("RATELIMIT_REDIS_URL")?)?.get_connection()?;
        let script = Script::new(include_str!("counter.lua"));
        let mut call = script.key("api:0");
        Ok(call
            .arg((permits, seconds * 1000))
            .invoke(&mut connection)?)
    };
    (env::var_os(VARIABLE)).map(|whose| if whose == "ours" { ours() } else { bare() })
}
