//! `alerts`: lists the queue, follows it, or consumes it.

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use ratelimit_runtime::control::{Control, ControlError};
use ratelimit_runtime::{Alert, Alerts};

use crate::error::{Error, tell};
use crate::json;
use crate::output::{Report, Tone, forgive_closed_pipe, in_ascii};
use crate::text::{harmless, moment, number};

fn cells(alert: &Alert) -> [String; 7] {
    [
        alert.id().to_owned(),
        alert.name().to_owned(),
        alert.subject().to_string(),
        format!("{}%", alert.percent()),
        number(alert.used()),
        number(alert.limit()),
        moment(alert.resets_at()),
    ]
}

fn line(alert: &Alert, as_json: bool) -> String {
    let [id, name, subject, percent, used, limit, resets_at] = cells(alert);
    match as_json {
        true => in_ascii(&json::alert(alert).to_string()),
        false => harmless(&format!(
            "{id}  {name}  {subject}  {percent}  {used} of {limit}  resets at {resets_at}"
        )),
    }
}

pub fn list(control: &Control) -> Result<Report, Error> {
    let alerts = control.alerts_blocking()?;
    let mut report = Report::new(alerts.iter().map(json::alert).collect());
    if alerts.is_empty() {
        report.note("No alert is waiting.");
    }
    let headings = [
        "ID",
        "NAME",
        "SUBJECT",
        ">PERCENT",
        ">USED",
        ">LIMIT",
        "RESETS AT",
    ];
    report.table(
        headings,
        alerts.iter().map(|one| (Tone::Plain, cells(one))).collect(),
    );
    Ok(report)
}

/// Takes nothing, so it misses an alert that a consumer acknowledges between two looks.
pub fn follow(control: &Control, as_json: bool) -> Result<ExitCode, Error> {
    let (mut alerts, mut printed) = (control.alerts_blocking()?, HashSet::new());
    loop {
        for alert in alerts.iter().filter(|alert| !printed.contains(alert.id())) {
            if let Err(error) = writeln!(io::stdout(), "{}", line(alert, as_json)) {
                return forgive_closed_pipe(Err(error)).map(|()| ExitCode::SUCCESS);
            }
        }
        printed = alerts.iter().map(|alert| alert.id().to_owned()).collect();
        // A long queue is read less often.
        thread::sleep(Duration::from_millis(500 + alerts.len() as u64));
        match control.alerts_blocking() {
            Ok(waiting) => alerts = waiting,
            Err(error) => tell(&format!("warning: {error}")),
        }
    }
}

/// Acknowledges an alert only once it has been written out.
pub fn consume(alerts: &Alerts, follows: bool, as_json: bool) -> Result<ExitCode, Error> {
    let (is_list, mut out) = (as_json && !follows, io::stdout());
    let mut next = alerts.try_next_blocking().map_err(ControlError::from)?;
    let (mut before, mut outcome) = (if is_list { "[" } else { "" }, Ok(()));
    while outcome.is_ok() && (follows || next.is_some()) {
        let alert = next
            .take()
            .map_or_else(|| alerts.next_blocking(), Ok)
            .map_err(ControlError::from)?;
        if let Err(error) = writeln!(out, "{before}{}", line(&alert, as_json)) {
            return forgive_closed_pipe(Err(error)).map(|()| ExitCode::SUCCESS);
        }
        before = if is_list { "," } else { "" };
        match alert.ack_blocking() {
            Err(error) if follows => tell(&format!("warning: that alert will come again: {error}")),
            Ok(()) if follows => {}
            acked => {
                outcome = acked
                    .and_then(|()| alerts.try_next_blocking())
                    .map(|one| next = one)
            }
        }
    }
    if is_list {
        forgive_closed_pipe(writeln!(out, "{}]", before.trim_matches(',')))?;
    }
    outcome.map_err(ControlError::from)?;
    Ok(ExitCode::SUCCESS)
}
