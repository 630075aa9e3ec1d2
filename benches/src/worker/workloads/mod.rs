//! Our control, slots and calendar periods.

mod control;
mod slots;

use anyhow::Result;
use ratelimit_runtime::{Config, rate_limit};

use super::ours::{Answer, tasks, threads};
use super::stage::Stage;
use crate::job::{Limit, Steering, Tally, Workload};

pub fn run(stage: &Stage, config: Config, workload: Workload) -> Result<Tally> {
    use Workload::*;

    ratelimit_runtime::configure(match workload {
        Leased(Steering::Off) | Denied(Steering::Off) => config.control(false),
        MonthlyInProcess => Config::new("memory://"),
        _ => config,
    })?;
    ratelimit_runtime::ping_blocking()?;
    match workload {
        Obeying => control::obey(stage),
        Leased(steering) => control::leased_calls(stage, steering),
        Denied(steering) => control::denied_calls(stage, steering),
        Syncing => control::sync(stage),
        NewSubjects => control::new_subjects(stage),
        TakingSlots => slots::take_and_free(stage),
        HoldingSlots => slots::hold(stage),
        WaitingForSlots => slots::wait(stage),
        Monthly => tasks(stage, monthly),
        MonthlyInProcess => threads(stage, blocking_monthly),
    }
}

#[rate_limit(name = "api", per = "month", limit = Limit::AMPLE_MINUTE.permits, key = user)]
async fn monthly(user: u64) -> Answer {
    Ok(())
}

#[rate_limit(name = "api", per = "month", limit = Limit::AMPLE_MINUTE.permits, key = user)]
fn blocking_monthly(user: u64) -> Answer {
    Ok(())
}
