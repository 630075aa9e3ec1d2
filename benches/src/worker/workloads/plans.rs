//! The same two quotas, from a plan and written out.

use std::hint::black_box;

use anyhow::Result;
use ratelimit_runtime::rate_limit;

use crate::job::Tally;
use crate::worker::ours::{Answer, tasks, threads};
use crate::worker::stage::Stage;

pub const FILE: &str = "version = 1 \n pro.api = ['1,000,000,000/minute', '1,000,000,000/month']";

pub fn run(stage: &Stage, by_plan: bool, in_process: bool) -> Result<Tally> {
    match (by_plan, in_process) {
        (false, false) => tasks(stage, written_out),
        (true, false) => tasks(stage, |user| planned(black_box("pro"), user)),
        (false, true) => threads(stage, blocking_written_out),
        (true, true) => threads(stage, |user| blocking_planned(black_box("pro"), user)),
    }
}

#[rate_limit(name = "api", per = "minute", limit = 1_000_000_000, key = user)]
#[rate_limit(name = "api", per = "month", limit = 1_000_000_000, key = user)]
async fn written_out(user: u64) -> Answer {
    Ok(())
}

#[rate_limit(name = "api", plan = plan, key = user)]
async fn planned(plan: &str, user: u64) -> Answer {
    Ok(())
}

#[rate_limit(name = "api", per = "minute", limit = 1_000_000_000, key = user)]
#[rate_limit(name = "api", per = "month", limit = 1_000_000_000, key = user)]
fn blocking_written_out(user: u64) -> Answer {
    Ok(())
}

#[rate_limit(name = "api", plan = plan, key = user)]
fn blocking_planned(plan: &str, user: u64) -> Answer {
    Ok(())
}
