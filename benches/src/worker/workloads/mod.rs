//! Our control, slots and plans.

mod control;
mod plans;
mod slots;

use anyhow::Result;
use ratelimit_runtime::Config;

use super::stage::Stage;
use crate::job::{Steering, Tally, Workload};

pub fn run(stage: &Stage, config: Config, workload: Workload) -> Result<Tally> {
    use Workload::*;

    ratelimit_runtime::configure(match workload {
        Leased(Steering::Off) | Denied(Steering::Off) => config.control(false),
        Stacked {
            in_process: true, ..
        } => Config::new("memory://").plans(plans::FILE.parse()?),
        Stacked { .. } => config.plans(plans::FILE.parse()?),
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
        ManyLimits => control::many_limits(stage),
        Stacked {
            by_plan,
            in_process,
        } => plans::run(stage, by_plan, in_process),
    }
}
