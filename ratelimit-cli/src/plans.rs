//! `plans`: checks a file, prints the plans in force, and replaces them.

use std::collections::BTreeSet;
use std::path::Path;

use ratelimit_runtime::control::{Control, NewPlans, PlanDifference};
use ratelimit_runtime::{Plans, Quota};
use serde_json::Value;

use crate::args::PlansCommand;
use crate::change::say_who_obeys;
use crate::error::Error;
use crate::json;
use crate::output::{Report, Tone};
use crate::text::counted;

pub fn run(
    command: PlansCommand,
    connect: impl FnOnce() -> Result<Control, Error>,
) -> Result<Report, Error> {
    match command {
        PlansCommand::Check { file } => Ok(check(&read(&file)?)),
        PlansCommand::Show => Ok(connect()?
            .plans_blocking()?
            .map_or_else(none, |all| show(&all))),
        PlansCommand::Apply {
            file,
            force,
            reason,
        } => {
            let plans = read(&file)?;
            let (version, new) = (plans.version(), NewPlans::new(plans).force(force));
            apply(&connect()?, new.reason(reason.unwrap_or_default()), version)
        }
    }
}

fn read(file: &Path) -> Result<Plans, Error> {
    Plans::read(file).map_err(Error::refused)
}

fn check(plans: &Plans) -> Report {
    let mut report = Report::new(json::plans(plans));
    let (names, limits): (BTreeSet<_>, BTreeSet<_>) = plans.limits().unzip();
    let (version, count) = (plans.version(), counted(names.len(), "plan", "plans"));
    report.line(&format!("Version {version} is valid, and has {count}."));
    let mut gaps = (names
        .iter()
        .flat_map(|plan| limits.iter().map(move |limit| (plan, limit))))
    .filter(|(plan, limit)| plans.quotas(plan, limit).is_empty());
    if let Some((plan, limit)) = gaps.next() {
        let gaps = names.len() * limits.len() - plans.limits().count();
        report.note(format!(
            "warning: the plan {plan:?} lacks the limit {limit:?}, so such calls are refused as \
             invalid ({})",
            counted(gaps, "gap in all", "gaps in all")
        ));
    }
    report
}

fn none() -> Report {
    let mut report = Report::new(Value::Null);
    report.note("No plans are in force. A process publishes its own with its first call.");
    report
}

fn show(plans: &Plans) -> Report {
    let (mut report, mut last_plan) = (Report::new(json::plans(plans)), None);
    report.line(&format!("version = {}", plans.version()));
    for (plan, limit) in plans.limits() {
        if last_plan.replace(plan) != Some(plan) {
            report.line("");
            report.line(&format!("[{}]", key(plan)));
        }
        let quotas = plans.quotas(plan, limit);
        let quoted = Vec::from_iter(quotas.iter().map(|quota| format!("\"{quota}\"")));
        report.line(&match &quoted[..] {
            [one] => format!("{} = {one}", key(limit)),
            list => format!("{} = [{}]", key(limit), list.join(", ")),
        });
    }
    report
}

/// TOML takes the escapes of JSON.
fn key(name: &str) -> String {
    match name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    {
        true => name.to_owned(),
        false => Value::from(name).to_string(),
    }
}

fn apply(control: &Control, new: NewPlans, version: u64) -> Result<Report, Error> {
    let outcome = control.apply_plans_blocking(new).map_err(|error| {
        let hint = error
            .to_string()
            .ends_with("force the change")
            .then_some("Force it with --force.");
        hint.into_iter().fold(Error::from(error), Error::hint)
    })?;
    let mut report = Report::new(json::applied_plans(version, &outcome));
    report.line(&match outcome.previous_version {
        Some(old) if old == version => format!("Version {version} was in force already."),
        Some(old) => format!("Version {version} is in force, in place of version {old}."),
        None => format!("Version {version} is in force."),
    });
    say_who_obeys(&mut report, &outcome.applied);
    let spell = |quotas: &[Quota]| match quotas {
        [] => "-".to_owned(),
        _ => Vec::from_iter(quotas.iter().map(Quota::to_string)).join(" and "),
    };
    let row = |one: &PlanDifference| {
        let tone = if one.after.is_empty() {
            Tone::Warning
        } else {
            Tone::Plain
        };
        (
            tone,
            [
                one.plan.clone(),
                one.limit.clone(),
                spell(&one.before),
                spell(&one.after),
            ],
        )
    };
    report.table(
        ["PLAN", "LIMIT", "BEFORE", "AFTER"],
        outcome.differences.iter().map(row).collect(),
    );
    Ok(report)
}
