//! How a typed subject is recorded, and found again.

use super::change::Subject;
use super::error::ControlError;
use super::usage;
use super::view::{Known, View};
use crate::admission::Admission;
use crate::model::key;
use crate::steering::record::Record;
use crate::telemetry::sample::Keys;

/// A longer subject is recorded as the digest that its budgets have anyway.
const MAX_LEN: usize = 1_024;

/// A secret that was typed in clear must not reach the store or the log. So where a limit has hashed
/// keys, the text is kept only if it is known as a key in clear, from its usage or its calls.
pub(super) async fn name_subject(
    admission: &Admission,
    view: &View,
    quotas: &[Known],
    subject: &Subject,
    record: &mut Record,
) -> Result<(), ControlError> {
    let meanings = key::Subject::meanings(&subject.0);
    let (hashed, clear): (Vec<_>, Vec<_>) =
        (meanings.iter().copied()).partition(key::Subject::has_digest);
    let find = async |keys: Keys, meanings: &[key::Subject]| {
        let mut quotas = quotas.to_vec();
        quotas.retain(|known| known.keys == keys);
        let readings = usage::read(admission, view, &quotas, meanings).await?;
        let used = readings.iter().find(|reading| reading.is_in_use);
        let is_seen = |meaning: &&key::Subject| {
            let spelling = meaning.spelling();
            view.sightings().any(|seen| seen.subject == spelling)
        };
        let used = used.map(|reading| reading.charge.budget.subject());
        Ok::<_, ControlError>(used.or_else(|| meanings.iter().find(is_seen)).copied())
    };

    let is_pasted = (meanings.iter()).any(|one| one.has_digest() && one.spelling() == subject.0);
    let may_be_secret = quotas.iter().any(|known| known.keys == Keys::Hashed);
    let digest = match find(Keys::Hashed, &hashed).await? {
        _ if is_pasted => None,
        Some(digest) => Some(digest),
        None if subject.0.len() > MAX_LEN && clear.is_empty() => hashed.first().copied(),
        None if may_be_secret && find(Keys::Clear, &clear).await?.is_none() => {
            hashed.iter().copied().find(key::Subject::is_digest)
        }
        None => None,
    };
    record.subject = Some(digest.map_or_else(|| subject.0.clone(), |digest| digest.spelling()));
    if digest.is_some() {
        // Any part of a tuple may be the secret, so none is left in clear.
        for meaning in meanings {
            let digest = concealed(meaning).spelling();
            if !record.digests.contains(&digest) {
                record.digests.push(digest);
            }
            if !meaning.is_digest() {
                record.clear_lengths.push(meaning.as_bytes().len());
            }
        }
    }
    Ok(())
}

fn concealed(subject: key::Subject) -> key::Subject {
    if subject.is_digest() {
        subject
    } else {
        subject.hashed()
    }
}

/// Whether the record is for that subject, however either is spelt.
pub(super) fn is_for(record: &Record, subject: Option<&Subject>) -> bool {
    let Some(typed) = subject else {
        return record.subject.is_none();
    };
    let typed = key::Subject::meanings(&typed.0);
    (record.subjects()).any(|one| (typed.iter()).any(|&own| one == own || one == concealed(own)))
}
