//! The commands that change what the fleet obeys.

use std::time::Duration;

use ratelimit_runtime::control::{
    Applied, Control, ControlError, ControlErrorKind, Mode, Override, Subject,
};

use crate::args::{Block, Set, Target};
use crate::error::Error;
use crate::json;
use crate::output::Report;
use crate::snapshot::NO_PROCESS;
use crate::text::{counted, number, span, word};

pub fn set(control: &Control, set: Set) -> Result<Report, Error> {
    let Target { name, subject } = set.target;
    let (mut change, mut what) = match (set.limit, set.mode.map(Mode::from)) {
        (Some(limit), _) => (
            Override::limit(&name, limit),
            format!("limit {}", number(limit)),
        ),
        (_, Some(mode)) => (Override::mode(&name, mode), format!("mode {}", word(mode))),
        (None, None) => return Err(Error::usage("give --limit or --mode")),
    };
    if let Some(subject) = subject {
        change = change.subject(subject);
    }
    if let Some(per) = set.per {
        what += &format!(" per {per}");
        change = change.per(per);
    }
    if let Some(plan) = set.plan {
        what += &format!(" for the plan {plan}");
        change = change.plan(plan);
    } else if set.all {
        what += " for every plan";
        change = change.all_plans();
    }
    let change = change.reason(set.terms.reason.unwrap_or_default());
    let applied = (control.set_blocking(change, set.terms.span))
        .map_err(|error| explain(control, error, Some(&name)))?;
    let (target, lasts) = (target(&applied), span(set.terms.span));
    Ok(report(
        &applied,
        &format!("Set {what} on {target}, for {lasts}."),
    ))
}

pub fn unset(control: &Control, Target { name, subject }: &Target) -> Result<Report, Error> {
    let applied = (control.unset_blocking(name, subject.as_ref()))
        .map_err(|error| explain(control, error, Some(name)))?;
    Ok(report(
        &applied,
        &format!("Ended the overrides on {}.", target(&applied)),
    ))
}

pub fn reset(control: &Control, Target { name, subject }: &Target) -> Result<Report, Error> {
    let applied = (control.reset_blocking(name, subject.as_ref()))
        .map_err(|error| explain(control, error, Some(name)))?;
    Ok(report(
        &applied,
        &format!("Forgot the usage of {}.", target(&applied)),
    ))
}

pub fn block(control: &Control, block: Block) -> Result<Report, Error> {
    let mut change = Override::block(block.subject).reason(block.terms.reason.unwrap_or_default());
    if let Some(name) = &block.name {
        change = change.name(name);
    }
    let applied = (control.set_blocking(change, block.terms.span))
        .map_err(|error| explain(control, error, block.name.as_deref()))?;
    let (subject, lasts, limits) = (subject(&applied), span(block.terms.span), limits(&applied));
    let mut report = report(
        &applied,
        &format!("Blocked {subject} for {lasts}, on {limits}."),
    );
    report.note("A block also covers the tuples that begin with its subject.");
    Ok(report)
}

pub fn unblock(control: &Control, typed: &Subject) -> Result<Report, Error> {
    let applied =
        (control.unblock_blocking(typed)).map_err(|error| explain(control, error, None))?;
    let (subject, limits) = (subject(&applied), limits(&applied));
    Ok(report(
        &applied,
        &format!("Unblocked {subject}, on {limits}."),
    ))
}

/// As it was recorded, so that a secret which was typed in clear is not printed back.
fn subject(applied: &Applied) -> String {
    applied.subject.iter().map(Subject::to_string).collect()
}

fn limits(applied: &Applied) -> String {
    if applied.limits.is_empty() {
        return "limits that no process has called lately".to_owned();
    }
    applied.limits.join(", ")
}

fn target(applied: &Applied) -> String {
    match &applied.subject {
        Some(subject) => format!("{} for {subject}", limits(applied)),
        None => limits(applied),
    }
}

fn report(applied: &Applied, what: &str) -> Report {
    let mut report = Report::new(json::applied(applied));
    report.line(what);
    say_who_obeys(&mut report, applied);
    report
}

pub fn say_who_obeys(report: &mut Report, applied: &Applied) {
    (applied.warnings.iter()).for_each(|warning| report.note(format!("warning: {warning}")));
    match (applied.obeying, applied.lagging.len()) {
        (0, 0) => report.note(format!(
            "The change is recorded for processes to come. {NO_PROCESS}"
        )),
        (all, 0) => report.line(&counted(all, "process obeys it.", "processes obey it.")),
        (some, others) => {
            report.line(&format!("{some} of {} processes obey it.", some + others));
            let names: Vec<_> = applied.lagging.iter().map(|one| &*one.name).collect();
            report.note(format!("warning: not obeyed yet by {}", names.join(", ")));
        }
    }
}

fn explain(control: &Control, error: ControlError, name: Option<&str>) -> Error {
    let is_idle =
        || (control.fleet_blocking(Duration::ZERO)).is_ok_and(|all| all.processes.is_empty());
    let hint = match (error.kind(), name) {
        (ControlErrorKind::NotFound, _) if error.candidates().is_empty() && is_idle() => {
            Some(NO_PROCESS.to_owned())
        }
        (ControlErrorKind::NotFound, Some(name)) => {
            closest(name, error.candidates()).map(|meant| format!("Did you mean {meant:?}?"))
        }
        (ControlErrorKind::Ambiguous, Some(name)) => {
            Some(match closest(name, error.candidates()) {
                Some(_) => "Give the whole name.".to_owned(),
                None => "Name a window with --per, and a plan with a subject, --plan or --all."
                    .to_owned(),
            })
        }
        (ControlErrorKind::Invalid, _) if error.to_string().contains("which window") => {
            Some("Name it with --per.".to_owned())
        }
        (ControlErrorKind::Unavailable, _) => Some(
            "If a reply was lost, the change may have been made: see `ratelimit log`.".to_owned(),
        ),
        _ => None,
    };
    hint.into_iter().fold(Error::from(error), Error::hint)
}

/// The name that is most like what was typed, in whole or from one of its parts on.
fn closest<'a>(typed: &str, names: &'a [String]) -> Option<&'a String> {
    let typed = typed.trim().to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let tails = name.match_indices("::").map(|(at, _)| &name[at + 2..]);
        let scores = tails
            .chain([&*name])
            .map(|tail| strsim::jaro_winkler(&typed, tail));
        scores.fold(0.0, f64::max)
    };
    let scored = names.iter().map(|name| (likeness(name), name));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(score, _)| *score > 0.8).map(|(_, name)| name)
}
