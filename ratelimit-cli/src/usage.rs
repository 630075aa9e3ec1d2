//! `usage`: one row for each of a subject's budgets, with a verdict only where it is known.

use std::time::Duration;

use ratelimit_runtime::Reason;
use ratelimit_runtime::control::{Control, Mode, Subject, Usage};

use crate::error::Error;
use crate::json;
use crate::look::note_if_idle;
use crate::output::{Report, Row, Tone};
use crate::snapshot::quota;
use crate::text::{number, span, word};

const UNKNOWN: &str = "\
This subject is unknown: it has no usage, and has not been seen calling in the last minute. Check \
its spelling, and give all parts of a tuple, as in acme:7.";

pub fn usage(control: &Control, subject: &Subject, plan: Option<&str>) -> Result<Report, Error> {
    let fleet = control.fleet_blocking(Duration::ZERO)?;
    let mut usage = match plan {
        Some(plan) => control.usage_on_plan_blocking(subject, plan)?,
        None => control.usage_blocking(subject)?,
    };
    let mut report = Report::new(json::usage(&usage));
    note_if_idle(&mut report, &fleet);
    if usage.is_empty() {
        report.note("No limit with a key has been called lately.");
    } else if !usage.iter().any(|one| one.is_seen) {
        report.note(UNKNOWN);
        usage.retain(|one| {
            plan.is_some() || one.is_overridden || one.mode.is_some() || !one.causes.is_empty()
        });
    }
    if let Some(plan) = usage.iter().find_map(|one| one.plan.as_ref()) {
        report.line(&format!("On the plan {plan}."));
    }
    let headings = ["LIMIT", "QUOTA", ">USED", ">LEFT", ">RESETS IN", "STATE"];
    report.table(headings, usage.iter().map(row).collect());
    Ok(report)
}

fn row(usage: &Usage) -> Row<6> {
    let status = &usage.status;
    let mut quota = match usage.other_quotas.len() {
        0 => quota(&usage.quota),
        1 => format!("{} or {}", usage.other_quotas[0], quota(&usage.quota)),
        others => format!("one of {}", others + 1),
    };
    if usage.is_overridden && usage.is_limit_known {
        quota += &format!(", set to {}", number(status.limit()));
    }
    if let Some(mode) = usage.mode {
        quota += &format!(", mode {}", word(mode));
    }
    let if_known = |is_known: bool, text| if is_known { text } else { "-".to_owned() };
    let is_limited = status.limit() != u64::MAX;
    let (tone, state) = state(usage);
    let cells = [
        status.name().to_owned(),
        quota,
        if_known(
            is_limited || !status.window().is_zero() || status.used() > 0,
            number(status.used()),
        ),
        if_known(
            is_limited && usage.is_limit_known,
            number(status.remaining()),
        ),
        if_known(!usage.resets_after.is_zero(), span(usage.resets_after)),
        state,
    ];
    (tone, cells)
}

fn state(usage: &Usage) -> (Tone, String) {
    let is_blocked = usage.status.reason() == Some(Reason::Block);
    let mode = (usage.mode).unwrap_or(if usage.quota.is_shadow() {
        Mode::Shadow
    } else {
        Mode::Enforce
    });
    let causes = usage
        .causes
        .iter()
        .filter(|(reason, _)| *reason == Reason::Block || !is_blocked || mode == Mode::Enforce);
    let mut causes: Vec<_> =
        (causes.map(|&(reason, lasts)| format!("{}, for {}", word(reason), span(lasts)))).collect();
    let lately = format!(
        "~{} refused in the last minute",
        number(usage.recent_refusals)
    );
    if causes.is_empty() && usage.is_limit_known {
        match (usage.status.remaining(), usage.refused_cost) {
            (0, _) => causes.push("none left".to_owned()),
            (left, Some(cost)) if cost > left => {
                causes.push(format!("a cost of {} does not fit; {lately}", number(cost)));
            }
            _ => {}
        }
    }
    let causes = causes.join("; ");
    match mode {
        _ if is_blocked => (Tone::Bad, format!("refused: {causes}")),
        Mode::Off => (Tone::Plain, "off".to_owned()),
        Mode::Shadow if !causes.is_empty() => (Tone::Warning, format!("would refuse: {causes}")),
        _ if !causes.is_empty() => (Tone::Bad, format!("refused: {causes}")),
        Mode::Enforce if usage.recent_refusals > 0 => {
            let now = if usage.is_limit_known { "; now ok" } else { "" };
            (Tone::Warning, format!("{lately}{now}"))
        }
        _ if !usage.is_limit_known => (Tone::Plain, "plan unknown".to_owned()),
        _ => (Tone::Plain, "ok".to_owned()),
    }
}
