//! The changes that an operator makes, each checked against what the fleet has met.

use std::time::Duration;

use ratelimit_macros::blocking_twin;
use ratelimit_quota::MAX_LIMIT;

use super::Control;
use super::change::{Applied, Override, Plans, Subject};
use super::error::ControlErrorKind::NotFound;
use super::error::{Outcome, require};
use super::reading::{self, Reading};
use super::subjects::{is_for, name_subject, why_unknown};
use super::targets::{aim, candidates, find_name, targets};
use super::view::{Known, View};
use crate::admission::Admission;
use crate::model::key;
use crate::model::operation::Action;
use crate::model::quota::MAX_SPAN;
use crate::model::time::Micros;
use crate::steering::record::{Effect, Mode, Record};
use crate::telemetry::sample::Keys;

impl Control {
    /// Puts an override or a block in force for `span`, which is at most 366 days. It replaces
    /// one of the same kind for the same name, window and subject.
    ///
    /// Like every change, it returns once all live processes obey it, or after three seconds.
    #[blocking_twin(set_blocking)]
    pub async fn set(&self, change: Override, span: Duration) -> Outcome<Applied> {
        let (admission, span) = (
            &self.admission_to_change(&change.reason)?,
            Micros::from(span),
        );
        require(
            !span.is_zero() && span <= MAX_SPAN,
            "an override must end within 366 days, and not at once",
        )?;
        require(
            !matches!(change.effect, Effect::Limit(limit) if limit > MAX_LIMIT),
            "the limit must be at most 10^12; to lift it, set the mode to off",
        )?;

        let view = View::read(admission, "qks").await?;
        let quotas = candidates(admission, view.quotas(), &change).await?;
        let mut quotas = targets(quotas, change.name.as_deref(), change.subject.as_ref())?;
        let mut record = Record {
            name: (change.name.as_ref()).and(quotas.first().map(|known| known.name.clone())),
            reason: change.reason.clone(),
            ..Record::new(change.effect)
        };
        aim(&mut quotas, &change, &mut record)?;

        let mut replaced = rivals(admission, &record, &change).await?;
        let mut warnings = Vec::new();
        if let Some(subject) = &change.subject
            && !name_subject(admission, &view, &replaced, subject, &mut record).await?
        {
            warnings.push(why_unknown(subject));
        }
        replaced.retain(|old| old.identity() != record.identity());
        warnings.extend(why_idle(admission, &record, change.subject, &quotas).await?);
        self.commit(admission, Some((record, span)), replaced, &quotas, warnings)
            .await
    }

    /// Ends the overrides of a limit's number and mode, for one subject or else those for all.
    #[blocking_twin(unset_blocking)]
    pub async fn unset(&self, name: &str, subject: Option<&Subject>) -> Outcome<Applied> {
        let admission = &self.admission_to_change("")?;
        let view = View::read(admission, "oqk").await?;
        let (mut records, mut quotas) = (view.overrides(), view.quotas());
        let names = quotas.iter().map(|known| known.name.as_str());
        let name = find_name(
            name,
            names.chain(records.iter().filter_map(|one| one.name.as_deref())),
        )?;
        records.retain(|one| {
            one.effect != Effect::Block && one.name.as_ref() == Some(&name) && is_for(one, subject)
        });
        if records.is_empty() {
            let whom = subject.map_or("all subjects", |_| "that subject");
            return Err(NotFound.because(format!("{name:?} has no override for {whom}")));
        }
        quotas.retain(|known| known.name == name);
        self.commit(admission, None, records, &quotas, None).await
    }

    /// Ends every block of a subject.
    #[blocking_twin(unblock_blocking)]
    pub async fn unblock(&self, subject: &Subject) -> Outcome<Applied> {
        let admission = &self.admission_to_change("")?;
        let view = View::read(admission, "oqk").await?;
        let mut quotas = targets(view.quotas(), None, Some(subject))?;
        let blocks = (view.overrides().into_iter()).filter(|one| one.effect == Effect::Block);
        let (records, others): (Vec<_>, Vec<_>) =
            blocks.partition(|one| is_for(one, Some(subject)));
        let is_covered = |head: Subject| others.iter().any(|one| is_for(one, Some(&head)));
        let wider = subject.heads().any(is_covered).then_some(
            "a block of its first parts covers this subject, and stays until you unblock those",
        );
        if records.is_empty() {
            return Err(NotFound.because(wider.unwrap_or("that subject is not blocked")));
        }
        quotas.retain(|known| {
            (records.iter()).any(|one| one.name.as_ref().is_none_or(|name| *name == known.name))
        });
        self.commit(admission, None, records, &quotas, wider).await
    }

    /// Forgets what a subject has used of a limit, and lifts its lockout. `None` is for a limit without a key.
    #[blocking_twin(reset_blocking)]
    pub async fn reset(&self, name: &str, subject: Option<&Subject>) -> Outcome<Applied> {
        let admission = &self.admission_to_change("")?;
        let mut view = View::read(admission, "qks").await?;
        let mut quotas = targets(view.quotas(), Some(name), subject)?;
        let mut record = Record::new(Effect::Reset);
        record.name = quotas.first().map(|known| known.name.clone());
        let meanings = if let Some(subject) = subject {
            name_subject(admission, &view, &[], subject, &mut record).await?;
            subject.meanings()
        } else {
            quotas.retain(|known| known.keys == Keys::None);
            require(
                !quotas.is_empty(),
                "that limit has a budget for each subject, so name one",
            )?;
            vec![key::Subject::EVERYONE]
        };
        // Only an override says which budget an unlimited quota has.
        if quotas.iter().any(|known| known.rule.is_unlimited()) {
            view = View::read(admission, "o").await?;
        }
        let warning = forget(admission, &view, &quotas, &meanings).await?;
        self.commit(admission, None, vec![record], &quotas, warning)
            .await
    }
}

/// The overrides that a record replaces though their identity may differ: those for its subject in
/// another spelling, and those for one of the plans that it is for.
async fn rivals(admission: &Admission, record: &Record, change: &Override) -> Outcome<Vec<Record>> {
    let mut rivals = Vec::new();
    if let Some(subject) = &change.subject {
        let respelt = |subject| Record {
            subject: Some(subject),
            ..record.clone()
        };
        let wanted = Vec::from_iter(subject.spellings().into_iter().map(respelt));
        rivals = View::look_up(admission, &wanted).await?;
    } else if change.plans == Plans::All {
        rivals = View::read(admission, "o").await?.overrides();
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
    subject: Option<Subject>,
    quotas: &[Known],
) -> Outcome<Option<&'static str>> {
    if record.effect == Effect::Block {
        return Ok(None);
    }
    let mut wanted = Vec::new();
    let mut want = |effect, name: &Option<_>, window, subject: &Option<_>| {
        let (name, subject) = (name.clone(), subject.clone());
        wanted.push(Record {
            name,
            window,
            subject,
            ..Record::new(effect)
        });
    };
    let spellings = subject.iter().flat_map(Subject::spellings);
    for subject in spellings.map(Some).chain([None]) {
        want(Effect::Mode(Mode::Off), &record.name, None, &subject);
        want(
            Effect::Mode(Mode::Off),
            &record.name,
            record.window,
            &subject,
        );
    }
    let covering = subject
        .iter()
        .flat_map(Subject::heads)
        .chain(subject.clone());
    for subject in covering.flat_map(|one| one.spellings()).map(Some) {
        want(Effect::Block, &None, None, &subject);
        want(Effect::Block, &record.name, None, &subject);
    }
    let mut others = View::look_up(admission, &wanted).await?;
    if others.iter().any(|other| other.effect == Effect::Block) {
        return Ok(Some(
            "the subject is blocked, and is refused until that ends",
        ));
    }
    others.sort_by_key(|other| (other.subject.is_some(), other.window.is_some()));
    let overridden = others.last().map(|other| other.effect);
    let coded = match quotas.iter().filter(|known| known.is_shadow).count() {
        0 => Some(Effect::Mode(Mode::Enforce)),
        shadows => (shadows == quotas.len()).then_some(Effect::Mode(Mode::Shadow)),
    };
    Ok(match (record.effect, overridden.or(coded)) {
        (Effect::Limit(_), Some(Effect::Mode(Mode::Off))) => {
            Some("the limit is off, so the number refuses nobody")
        }
        (Effect::Limit(_), Some(Effect::Mode(Mode::Shadow))) => {
            Some("the limit is in shadow, so the number refuses nobody")
        }
        _ => (overridden.is_none() && coded == Some(record.effect))
            .then_some("the code has the limit in that mode already"),
    })
}

/// Resets the budgets that hold something for these subjects, and says why that may not be enough.
async fn forget(
    admission: &Admission,
    view: &View,
    quotas: &[Known],
    subjects: &[key::Subject],
) -> Outcome<Option<&'static str>> {
    let budgets: Vec<_> = quotas.chunk_by(Known::shares_budget).collect();
    let readings = reading::read(admission, view, &budgets, subjects).await?;
    let mut warning = (!readings.iter().flatten().any(Reading::is_in_use))
        .then_some("there was no usage to forget; check the spelling");
    for (quotas, readings) in budgets.iter().zip(&readings) {
        for reading in readings {
            // Strikes outlast the usage, and are kept under the keys that the limit is known to have.
            let keys = Keys::of(reading.subject());
            let may_have_strikes = |known: &Known| known.has_lockout && known.keys == keys;
            let Reading { charge, answer, .. } = reading;
            if charge.rule.is_slots() && reading.is_in_use() {
                warning = Some("slots stay taken until their calls end");
            } else if reading.is_in_use() || quotas.iter().any(may_have_strikes) {
                admission
                    .amend(Action::Reset, charge, admission.clock.now())
                    .await?;
                if answer.is_paused && answer.strikes == 0 {
                    warning =
                        Some("the application has paused this budget, and only it can resume it");
                }
            }
        }
    }
    Ok(warning)
}
