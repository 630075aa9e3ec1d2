//! Checks a change against what the fleet has met, records it, and waits until it is obeyed.

use std::mem::discriminant;
use std::time::Duration;

use ratelimit_quota::MAX_LIMIT;

use super::change::{Applied, Override, Subject};
use super::error::ControlError;
use super::error::ControlErrorKind::{Ambiguous, Full, Invalid, NotFound};
use super::subjects::{is_for, name_subject};
use super::usage;
use super::view::{Known, View, ask, find_name};
use crate::admission::Admission;
use crate::model::key;
use crate::model::operation::Action;
use crate::model::quota::{MAX_SPAN, Rule};
use crate::model::time::Micros;
use crate::steering::record::{Effect, Record};
use crate::store::board::BoardRequest;
use crate::telemetry::sample::Keys;

/// A live process syncs every second, and at once again after it has learnt of a change.
const PATIENCE: Micros = Micros::from_millis(3_000);
const POLL_INTERVAL: Micros = Micros::from_millis(50);

type Outcome = Result<Applied, ControlError>;

pub(super) async fn set(
    admission: &Admission,
    author: &str,
    change: Override,
    span: Duration,
) -> Outcome {
    let span = Micros::from(span);
    require(
        !span.is_zero() && span <= MAX_SPAN,
        "an override must end within 366 days, and not at once",
    )?;
    let is_in_range = !matches!(change.effect, Effect::Limit(limit) if limit > MAX_LIMIT);
    require(
        is_in_range,
        "the limit must be at most 10^12; to lift it, set the mode to off",
    )?;
    require(
        change.reason.len() <= 1_024,
        "the reason must be at most 1,024 bytes",
    )?;

    let view = View::read(admission, "qs", Micros::ZERO).await?;
    let mut quotas = targets(&view, change.name.as_deref(), change.subject.as_ref())?;
    let mut window = change
        .per
        .as_deref()
        .map(|per| keep_window(&mut quotas, per))
        .transpose()?;
    if let Effect::Limit(_) = change.effect {
        // The name may have other windows, which no process has reported yet.
        window = Some(only_window(&quotas)?);
    }
    let mut record = Record {
        name: change
            .name
            .and(quotas.first().map(|known| known.name.clone())),
        window,
        reason: change.reason,
        ..blank(change.effect)
    };
    let mut replaced = Vec::new();
    if let Some(subject) = &change.subject {
        name_subject(admission, &view, &quotas, subject, &mut record).await?;
        // Only where keys are hashed can one subject have been recorded in several ways.
        if quotas.iter().any(|known| known.keys == Keys::Hashed) {
            replaced = View::read(admission, "o", Micros::ZERO).await?.overrides();
            replaced.retain(|old| {
                discriminant(&old.effect) == discriminant(&record.effect)
                    && (&old.name, old.window) == (&record.name, record.window)
                    && old.subject != record.subject
                    && is_for(old, Some(subject))
            });
        }
    }
    commit(admission, author, Some((record, span)), replaced, &quotas).await
}

pub(super) async fn unset(
    admission: &Admission,
    author: &str,
    name: &str,
    subject: Option<&Subject>,
) -> Outcome {
    let view = View::read(admission, "oq", Micros::ZERO).await?;
    let (mut records, mut quotas) = (view.overrides(), view.quotas());
    let names = quotas.iter().map(|known| known.name.as_str());
    let name = find_name(
        name,
        names.chain(records.iter().filter_map(|one| one.name.as_deref())),
    )?;
    let name = name.to_owned();
    records.retain(|one| {
        one.effect != Effect::Block && one.name.as_ref() == Some(&name) && is_for(one, subject)
    });
    if records.is_empty() {
        let whom = if subject.is_some() {
            "that subject"
        } else {
            "all subjects"
        };
        return Err(ControlError::new(
            NotFound,
            format_args!("{name:?} has no override for {whom}"),
        ));
    }
    quotas.retain(|known| known.name == name);
    commit(admission, author, None, records, &quotas).await
}

pub(super) async fn unblock(admission: &Admission, author: &str, subject: &Subject) -> Outcome {
    let view = View::read(admission, "oq", Micros::ZERO).await?;
    let (mut records, mut quotas) = (view.overrides(), targets(&view, None, Some(subject))?);
    records.retain(|one| one.effect == Effect::Block && is_for(one, Some(subject)));
    if records.is_empty() {
        return Err(ControlError::new(NotFound, "that subject is not blocked"));
    }
    quotas.retain(|known| {
        (records.iter()).any(|one| one.name.as_ref().is_none_or(|name| *name == known.name))
    });
    commit(admission, author, None, records, &quotas).await
}

pub(super) async fn reset(
    admission: &Admission,
    author: &str,
    name: &str,
    subject: Option<&Subject>,
) -> Outcome {
    let view = View::read(admission, "qs", Micros::ZERO).await?;
    let mut quotas = targets(&view, Some(name), subject)?;
    let mut record = blank(Effect::Reset);
    let meanings = match subject {
        Some(subject) => {
            name_subject(admission, &view, &quotas, subject, &mut record).await?;
            key::Subject::meanings(&subject.0)
        }
        None => {
            quotas.retain(|known| known.keys == Keys::None);
            require(
                !quotas.is_empty(),
                "that limit has a budget for each subject, so name one",
            )?;
            vec![key::Subject::EVERYONE]
        }
    };
    for reading in usage::read(admission, &view, &quotas, &meanings).await? {
        // Strikes outlast the usage.
        if reading.is_in_use || !reading.charge.lockout.is_empty() {
            let now = admission.clock.now();
            admission.amend(Action::Reset, &reading.charge, now).await?;
        }
    }
    // A process that obeys the change then knows of the reset too.
    admission.catch_up_now();
    record.name = quotas.first().map(|known| known.name.clone());
    commit(admission, author, None, vec![record], &quotas).await
}

fn require(holds: bool, rule: &str) -> Result<(), ControlError> {
    holds
        .then_some(())
        .ok_or_else(|| ControlError::new(Invalid, rule))
}

fn blank(effect: Effect) -> Record {
    Record {
        effect,
        name: None,
        window: None,
        subject: None,
        ends: Micros::ZERO,
        revision: 0,
        author: String::new(),
        reason: String::new(),
        digests: Vec::new(),
        clear_lengths: Vec::new(),
    }
}

/// The quotas that a change to this name and subject would touch.
fn targets(
    view: &View,
    name: Option<&str>,
    subject: Option<&Subject>,
) -> Result<Vec<Known>, ControlError> {
    let mut quotas = view.quotas();
    if let Some(typed) = name {
        let name = find_name(typed, quotas.iter().map(|known| known.name.as_str()))?.to_owned();
        quotas.retain(|known| known.name == name);
    }
    if let Some(subject) = subject {
        require(
            subject.0.len() <= 65_536,
            "the subject is longer than 65,536 bytes",
        )?;
        quotas.retain(|known| known.keys != Keys::None);
        require(
            name.is_none() || !quotas.is_empty(),
            "that limit has no key, so it has no subjects",
        )?;
    }
    Ok(quotas)
}

fn keep_window(quotas: &mut Vec<Known>, per: &str) -> Result<Micros, ControlError> {
    let window = Rule::parse_window(per);
    if !quotas
        .iter()
        .any(|known| Some(known.allowance.rule.window_id()) == window)
    {
        let error = ControlError::new(NotFound, format_args!("the limit has no window of {per:?}"));
        return Err(error.among(quotas.iter().map(|known| known.allowance)));
    }
    quotas.retain(|known| Some(known.allowance.rule.window_id()) == window);
    Ok(window.unwrap_or_default())
}

/// One number cannot be meant for both a second and a day.
fn only_window(quotas: &[Known]) -> Result<Micros, ControlError> {
    let limited =
        || (quotas.iter().map(|known| known.allowance)).filter(|one| !one.rule.is_unlimited());
    let Some(first) = limited().next() else {
        let message = "that limit's quota is unlimited, so it has no window to count in";
        return Err(ControlError::new(Invalid, message));
    };
    if limited().any(|other| other.rule.window_id() != first.rule.window_id()) {
        let message = "the limit has several windows, so say which one the number is per";
        return Err(ControlError::new(Ambiguous, message).among(limited()));
    }
    Ok(first.rule.window_id())
}

/// Puts one record in force for its span and ends others, and waits until the live processes obey.
async fn commit(
    admission: &Admission,
    author: &str,
    set: Option<(Record, Micros)>,
    ended: Vec<Record>,
    quotas: &[Known],
) -> Outcome {
    require(author.len() <= 256, "the author must be at most 256 bytes")?;
    let (mut revision, mut subject) = (0, None);
    let ended = ended.into_iter().map(|record| (record, Micros::ZERO));
    for (mut record, span) in set.into_iter().chain(ended) {
        record.author = author.to_owned();
        if span.is_zero() {
            record.reason.clear();
        }
        let (identity, details) = (record.identity(), record.details());
        let reply = ask(
            admission,
            BoardRequest::Change {
                identity,
                span,
                details,
            },
        )
        .await?;
        revision = reply.parse().unwrap_or_default();
        subject = subject.or(record.subject.map(Subject));
        if revision == 0 {
            let message = "there are 10,000 overrides already, so end some; plans belong in your own database";
            return Err(ControlError::new(Full, message));
        }
    }
    admission.sync_soon();

    let mut limits: Vec<_> = quotas.iter().map(|known| known.name.clone()).collect();
    limits.dedup();
    let deadline = admission.clock.now() + PATIENCE;
    loop {
        let view = View::read(admission, "p", Micros::ZERO).await?;
        let (obeying, lagging): (Vec<_>, Vec<_>) = view
            .processes()
            .partition(|&(.., obeyed)| obeyed >= revision);
        let now = admission.clock.now();
        if lagging.is_empty() || now >= deadline {
            return Ok(Applied {
                limits,
                subject,
                obeying: obeying.len(),
                lagging: lagging.into_iter().map(|(_, process, _)| process).collect(),
            });
        }
        admission.clock.sleep_until(now + POLL_INTERVAL).await;
    }
}
