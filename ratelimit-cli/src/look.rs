//! The commands that only look.

use std::process::ExitCode;
use std::time::Duration;

use ratelimit_runtime::control::{Change, Control, Counts, Effect, Finding, Fleet, Level};

use crate::error::Error;
use crate::json;
use crate::output::{Report, Tone};
use crate::snapshot::{NO_PROCESS, Snapshot, callers, effect, estimate, quota, refused, scope};
use crate::text::{counted, moment, number, span, word};

pub fn limits(control: &Control, last: Duration) -> Result<Report, Error> {
    let snapshot = Snapshot::read(&mut control.watch(last))?;
    let mut report = Report::new(json::fleet(&snapshot.fleet));
    add_limits(&mut report, &snapshot, last);
    Ok(report)
}

/// All that `top` shows, for every limit and with nothing cut short.
pub fn everything(control: &Control) -> Result<Report, Error> {
    let last = Duration::from_secs(60);
    let snapshot = Snapshot::read(&mut control.watch(last))?;
    let mut json = json::fleet(&snapshot.fleet);
    json["overrides"] = json::changes(&snapshot.overrides);
    let mut report = Report::new(json);
    add_limits(&mut report, &snapshot, last);

    let mut rows = Vec::new();
    for limit in &snapshot.fleet.limits {
        rows.extend(callers(limit, 5).into_iter().map(|caller| {
            let (admitted, refused) = (estimate(caller.admitted), estimate(caller.refused));
            let cells = [limit.name.clone(), caller.label(), admitted, refused];
            (Tone::Plain, cells)
        }));
    }
    report.table(
        ["LIMIT", "HEAVIEST SUBJECTS", ">ADMITTED", ">REFUSED"],
        rows,
    );
    add_overrides(&mut report, &snapshot);
    let processes = snapshot.fleet.processes.iter();
    let rows = processes.map(|process| (Tone::Plain, [process.name.clone()]));
    report.table(["PROCESS"], rows.collect());
    Ok(report)
}

pub fn note_if_idle(report: &mut Report, fleet: &Fleet) {
    if fleet.processes.is_empty() {
        report.note(NO_PROCESS);
    }
}

fn add_limits(report: &mut Report, snapshot: &Snapshot, last: Duration) {
    let fleet = &snapshot.fleet;
    note_if_idle(report, fleet);
    if let Some(recovery) = snapshot.recovery() {
        report.note(recovery);
    }
    if !fleet.limits.is_empty() {
        let processes = counted(fleet.processes.len(), "process", "processes");
        report.line(&format!(
            "Calls in the last {}; {processes} running.",
            span(last)
        ));
    }
    let mut rows = Vec::new();
    for limit in &fleet.limits {
        let calls: Counts = limit.history.iter().copied().sum();
        let tone = match (refused(&calls), calls.would_refuse()) {
            (0, 0) => Tone::Plain,
            (0, _) => Tone::Warning,
            _ => Tone::Bad,
        };
        let mut overrides = snapshot.overrides_of(limit);
        if calls.blocked() > 0 {
            overrides.push(format!("blocked calls: {}", number(calls.blocked())));
        }
        let mut quotas = limit.quotas.iter().map(quota);
        let cells = [
            limit.name.clone(),
            quotas.next().unwrap_or_default(),
            number(limit.processes as u64),
            number(calls.admitted()),
            number(refused(&calls)),
            number(calls.would_refuse()),
            overrides.join(", "),
        ];
        rows.push((tone, cells));
        for quota in quotas {
            let mut cells: [String; 7] = Default::default();
            cells[1] = quota;
            rows.push((tone, cells));
        }
    }
    let headings = [
        "LIMIT",
        "QUOTA",
        ">PROCESSES",
        ">ADMITTED",
        ">REFUSED",
        ">WOULD REFUSE",
        "OVERRIDES",
    ];
    report.table(headings, rows);
}

pub fn overrides(control: &Control) -> Result<Report, Error> {
    let snapshot = Snapshot::read(&mut control.watch(Duration::ZERO))?;
    let mut report = Report::new(json::changes(&snapshot.overrides));
    if snapshot.overrides.is_empty() {
        report.note("No override or block is in force.");
    }
    note_if_idle(&mut report, &snapshot.fleet);
    add_overrides(&mut report, &snapshot);
    Ok(report)
}

fn add_overrides(report: &mut Report, snapshot: &Snapshot) {
    let row = |change: &Change| {
        let ([name, subject], ends_in) = (scope(change), snapshot.ends_in(change));
        let (author, reason) = (change.author.clone(), change.reason.clone());
        (
            Tone::Plain,
            [name, subject, effect(change), ends_in, author, reason],
        )
    };
    let headings = ["LIMIT", "SUBJECT", "OVERRIDE", ">ENDS IN", "BY", "REASON"];
    report.table(headings, snapshot.overrides.iter().map(row).collect());
}

pub fn log(control: &Control) -> Result<Report, Error> {
    let log = control.log_blocking()?;
    let mut report = Report::new(json::changes(&log));
    if log.is_empty() {
        report.note("The log is empty: nothing has been changed, or Redis has lost it.");
        note_if_idle(&mut report, &control.fleet_blocking(Duration::ZERO)?);
    }
    let row = |change: &Change| {
        let what = match change.until.map(|end| end.duration_since(change.at)) {
            Some(lasts) => format!("{} for {}", effect(change), span(lasts.unwrap_or_default())),
            None if matches!(change.effect, Effect::Reset | Effect::Plans(_)) => effect(change),
            None => format!("ended {}", effect(change)),
        };
        let [name, subject] = scope(change);
        let (author, reason) = (change.author.clone(), change.reason.clone());
        (
            Tone::Plain,
            [moment(change.at), name, subject, what, author, reason],
        )
    };
    let headings = ["WHEN", "LIMIT", "SUBJECT", "CHANGE", "BY", "REASON"];
    report.table(headings, log.iter().map(row).collect());
    Ok(report)
}

pub fn doctor(control: &Control) -> Result<Report, Error> {
    let findings = control.diagnose_blocking()?;
    let mut report = Report::new(json::findings(&findings));
    let mut rows = Vec::new();
    for Finding {
        check,
        level,
        detail,
        fix,
        ..
    } in findings
    {
        let tone = match level {
            Level::Failure => Tone::Bad,
            Level::Warning => Tone::Warning,
            _ => Tone::Plain,
        };
        rows.push((tone, [check.to_owned(), word(level), detail]));
        rows.extend(fix.map(|fix| (tone, [String::new(), String::new(), format!("fix: {fix}")])));
    }
    if rows.iter().any(|(tone, _)| *tone == Tone::Bad) {
        report.code = ExitCode::FAILURE;
    } else if let Ok(fleet) = control.fleet_blocking(Duration::ZERO) {
        note_if_idle(&mut report, &fleet);
    }
    report.table(["CHECK", "RESULT", "DETAIL"], rows);
    Ok(report)
}
