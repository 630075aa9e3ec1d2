//! Checks a change against what the fleet has met, records it, and waits until it is obeyed.

use std::time::Duration;

use ratelimit_quota::MAX_LIMIT;

use super::change::{Applied, Override, Plans, Subject};
use super::error::ControlErrorKind::{Full, NotFound};
use super::error::{ControlError, require};
use super::reading::{self, Reading};
use super::subjects::{heads, is_for, name_subject, spellings, why_unknown};
use super::targets::{aim_number, keep_window, targets, targets_on_plan};
use super::view::{Known, View, ask, find_name};
use crate::admission::Admission;
use crate::model::key;
use crate::model::operation::Action;
use crate::model::quota::MAX_SPAN;
use crate::model::time::Micros;
use crate::steering::overrides::Table;
use crate::steering::record::{Effect, Mode, Record};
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

    let view = View::read(admission, "qks", Micros::ZERO).await?;
    let mut quotas = match targets_on_plan(admission, &view, &change).await? {
        Some(quotas) => quotas,
        None => targets(&view, change.name.as_deref(), change.subject.as_ref())?,
    };
    let mut record = Record {
        name: (change.name.as_ref()).and(quotas.first().map(|known| known.name.clone())),
        reason: change.reason.clone(),
        ..Record::new(change.effect)
    };
    if let Effect::Limit(_) = change.effect {
        aim_number(&quotas, &change, &mut record)?;
    } else {
        require(
            change.plans == Plans::Unsaid,
            "only a number can be set for a plan",
        )?;
        let window = change
            .per
            .as_deref()
            .map(|per| keep_window(&mut quotas, per));
        record.window = window.transpose()?;
    }

    let mut replaced = rivals(admission, &record, &change).await?;
    let mut warnings = Vec::new();
    if let Some(subject) = &change.subject
        && !name_subject(admission, &view, &replaced, subject, &mut record).await?
    {
        warnings.push(why_unknown(subject));
    }
    replaced.retain(|old| old.identity() != record.identity());
    warnings.extend(why_idle(admission, &record, &change, &quotas).await?);
    let applied = commit(admission, author, Some((record, span)), replaced, &quotas).await?;
    Ok(applied.warning(warnings))
}

/// The overrides that a record replaces though their identity may differ: those for its subject in
/// another spelling, and those for one of the plans that it is for.
async fn rivals(
    admission: &Admission,
    record: &Record,
    change: &Override,
) -> Result<Vec<Record>, ControlError> {
    let mut identities = Vec::new();
    for subject in change.subject.iter().flat_map(spellings) {
        identities.push(
            Record {
                subject: Some(subject),
                ..record.clone()
            }
            .identity(),
        );
    }
    let mut rivals = View::look_up(admission, identities).await?.overrides();
    if change.plans == Plans::All && change.subject.is_none() {
        rivals = View::read(admission, "o", Micros::ZERO).await?.overrides();
        rivals.retain(|old| {
            old.plan.is_some() && (&old.name, old.window) == (&record.name, record.window)
        });
    }
    Ok(rivals)
}

/// Why a number or a mode would change nothing for now.
async fn why_idle(
    admission: &Admission,
    record: &Record,
    change: &Override,
    quotas: &[Known],
) -> Result<Option<&'static str>, ControlError> {
    if record.effect == Effect::Block {
        return Ok(None);
    }
    let subjects = change.subject.iter().flat_map(spellings).map(Some);
    let mut identities = Vec::new();
    for subject in subjects.chain([None]) {
        let (mode, name) = (Effect::Mode(Mode::Off), &record.name);
        for (effect, name, window) in [
            (Effect::Block, &None, None),
            (Effect::Block, name, None),
            (mode, name, None),
            (mode, name, record.window),
        ] {
            let (name, subject) = (name.clone(), subject.clone());
            identities.push(
                Record {
                    name,
                    window,
                    subject,
                    ..Record::new(effect)
                }
                .identity(),
            );
        }
    }
    let heads = change.subject.iter().flat_map(heads);
    for subject in heads.flat_map(|head| spellings(&head)) {
        for name in [None, record.name.clone()] {
            let mut block = Record::new(Effect::Block);
            (block.name, block.subject) = (name, Some(subject.clone()));
            identities.push(block.identity());
        }
    }
    let mut others = View::look_up(admission, identities).await?.overrides();
    others.sort_by_key(|other| (other.subject.is_some(), other.window.is_some()));
    let mode = others.iter().rev().find_map(|other| match other.effect {
        Effect::Mode(mode) => Some(mode),
        _ => None,
    });
    let shadows = quotas
        .iter()
        .filter(|known| known.allowance.is_shadow)
        .count();
    let coded = match shadows {
        0 => Some(Mode::Enforce),
        _ => (shadows == quotas.len()).then_some(Mode::Shadow),
    };
    Ok(match (record.effect, mode.or(coded)) {
        _ if others.iter().any(|other| other.effect == Effect::Block) => {
            Some("the subject is blocked, and is refused until that ends")
        }
        (Effect::Limit(_), Some(Mode::Off)) => {
            Some("the limit is off, so the number refuses nobody")
        }
        (Effect::Limit(_), Some(Mode::Shadow)) => {
            Some("the limit is in shadow, so the number refuses nobody")
        }
        (Effect::Mode(new), Some(old)) if new == old && mode.is_none() => {
            Some("the code has the limit in that mode already")
        }
        _ => None,
    })
}

pub(super) async fn unset(
    admission: &Admission,
    author: &str,
    name: &str,
    subject: Option<&Subject>,
) -> Outcome {
    let view = View::read(admission, "oqk", Micros::ZERO).await?;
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
    let view = View::read(admission, "oqk", Micros::ZERO).await?;
    let mut quotas = targets(&view, None, Some(subject))?;
    let blocks = (view.overrides().into_iter()).filter(|one| one.effect == Effect::Block);
    let (records, others): (Vec<_>, Vec<_>) = blocks.partition(|one| is_for(one, Some(subject)));
    let is_covered = |head: Subject| others.iter().any(|one| is_for(one, Some(&head)));
    let wider = (heads(subject).any(is_covered)).then_some(
        "a block of its first parts covers this subject, and stays until you unblock those",
    );
    if records.is_empty() {
        return Err(ControlError::new(
            NotFound,
            wider.unwrap_or("that subject is not blocked"),
        ));
    }
    quotas.retain(|known| {
        (records.iter()).any(|one| one.name.as_ref().is_none_or(|name| *name == known.name))
    });
    Ok(commit(admission, author, None, records, &quotas)
        .await?
        .warning(wider))
}

pub(super) async fn reset(
    admission: &Admission,
    author: &str,
    name: &str,
    subject: Option<&Subject>,
) -> Outcome {
    let view = View::read(admission, "qks", Micros::ZERO).await?;
    let mut quotas = targets(&view, Some(name), subject)?;
    let mut record = Record::new(Effect::Reset);
    record.name = quotas.first().map(|known| known.name.clone());
    let meanings = match subject {
        Some(subject) => {
            name_subject(admission, &view, &[], subject, &mut record).await?;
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
    let budgets: Vec<_> = quotas.chunk_by(Known::shares_budget).collect();
    let table = match quotas
        .iter()
        .any(|known| known.allowance.rule.is_unlimited())
    {
        // Only an override says which budget an unlimited quota has.
        true => reading::table(View::read(admission, "o", Micros::ZERO).await?.overrides()),
        false => Table::default(),
    };
    let readings = reading::read(admission, &table, view.now, &budgets, &meanings).await?;
    let mut warning = (!readings.iter().flatten().any(Reading::is_in_use))
        .then_some("there was no usage to forget; check the spelling");
    for (quotas, readings) in budgets.iter().zip(&readings) {
        for reading in readings {
            // Strikes outlast the usage, and are kept under the keys that the limit is known to have.
            let keys = match reading.subject() {
                subject if subject.is_everyone() => Keys::None,
                subject if subject.has_digest() => Keys::Hashed,
                _ => Keys::Clear,
            };
            let may_have_strikes =
                |known: &Known| known.allowance.has_lockout && known.keys == keys;
            let charge = &reading.limit.charge;
            if charge.rule.is_slots() && reading.is_in_use() {
                warning = Some("slots stay taken until their calls end");
            } else if reading.is_in_use() || quotas.iter().any(may_have_strikes) {
                admission
                    .amend(Action::Reset, charge, admission.clock.now())
                    .await?;
                if reading.answer.is_paused && reading.answer.strikes == 0 {
                    warning =
                        Some("the application has paused this budget, and only it can resume it");
                }
            }
        }
    }
    Ok(commit(admission, author, None, vec![record], &quotas)
        .await?
        .warning(warning))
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
        revision = store(admission, &record, span).await?;
        subject = subject.or(record.subject.map(Subject));
    }
    let mut limits: Vec<_> = quotas.iter().map(|known| known.name.clone()).collect();
    limits.dedup();
    Ok(Applied {
        limits,
        subject,
        ..await_obedience(admission, revision).await?
    })
}

pub(super) async fn await_obedience(admission: &Admission, revision: u64) -> Outcome {
    admission.sync_soon();
    let deadline = admission.clock.now() + PATIENCE;
    loop {
        let view = View::read(admission, "pr", Micros::ZERO).await?;
        let (obeying, lagging): (Vec<_>, Vec<_>) = view
            .processes()
            .partition(|&(.., obeyed)| obeyed >= revision);
        let now = admission.clock.now();
        if lagging.is_empty() || now >= deadline {
            return Ok(Applied {
                limits: Vec::new(),
                subject: None,
                warnings: Vec::new(),
                obeying: obeying.len(),
                lagging: lagging.into_iter().map(|(_, process, _)| process).collect(),
            });
        }
        admission.clock.sleep_until(now + POLL_INTERVAL).await;
    }
}

/// Returns the change's revision. Without room, the board looks for ended overrides a page at a time.
async fn store(admission: &Admission, record: &Record, span: Micros) -> Result<u64, ControlError> {
    let mut next = Some(0);
    while let Some(sweep_from) = next {
        let (identity, details) = (record.identity(), record.details());
        let reply = ask(
            admission,
            BoardRequest::Change {
                identity,
                span,
                details,
                sweep_from,
            },
        )
        .await?;
        if let Ok(revision @ 1..) = reply.parse() {
            return Ok(revision);
        }
        next = reply.strip_prefix("0 ").and_then(|rank| rank.parse().ok());
    }
    let message = match record.effect {
        Effect::Block => {
            "there are 10,000 blocks already, so end some; bans belong in your own database"
        }
        _ => {
            "there are 10,000 overrides already, so end some; a plan's numbers belong in a plans file"
        }
    };
    Err(ControlError::new(Full, message))
}
