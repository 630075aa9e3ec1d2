//! How a typed subject is recorded, and found again.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::change::Subject;
use super::error::Outcome;
use super::reading;
use super::view::{Known, View};
use crate::admission::Admission;
use crate::model::key;
use crate::steering::record::{Effect, Record, hint};

/// A key is a tuple of at most eight.
const MAX_HEADS: usize = 7;

/// Writes the subject into the record, and returns whether a limit that it is for knows the subject.
///
/// What is typed may be a secret, which must not reach the store or the log. So it stays in clear
/// only if the store has it so already: in its usage, its calls or an override from `earlier`.
pub(super) async fn name_subject(
    admission: &Admission,
    view: &View,
    earlier: &[Record],
    subject: &Subject,
    record: &mut Record,
) -> Outcome<bool> {
    let (meanings, spellings, quotas) =
        (subject.meanings(), subject.spellings(), view.keyed_quotas());
    let budgets: Vec<_> = quotas.chunk_by(Known::shares_budget).collect();
    let readings = reading::read(admission, view, &budgets, &meanings).await?;

    // Each spelling that the store holds, and whether on a limit that the change is for.
    let is_target = |name: &str| record.name.as_ref().is_none_or(|target| target == name);
    let in_use = readings.iter().flatten().filter(|one| one.is_in_use());
    let mut held: Vec<_> = in_use
        .map(|one| (one.subject().spelling(), is_target(one.charge.budget.name)))
        .collect();
    for seen in view.sightings() {
        for spelling in &spellings {
            if let Some(rest) = seen.subject.strip_prefix(spelling)
                && (rest.is_empty() || rest.starts_with(':') && record.effect == Effect::Block)
            {
                held.push((spelling.clone(), is_target(&seen.name)));
            }
        }
    }

    let is_pasted = (meanings.iter()).any(|one| one.is_digest() && one.spelling() == subject.0);
    let is_held_as_typed = held.iter().any(|(spelling, _)| *spelling == subject.0)
        || earlier
            .iter()
            .any(|old| old.subject.as_ref() == Some(&subject.0));
    let hashed = held
        .iter()
        .find(|(spelling, is_target)| *is_target && *spelling != subject.0);
    let digest = match hashed {
        _ if is_pasted => None,
        Some((digest, _)) => Some(digest.clone()),
        None if is_held_as_typed => None,
        None => meanings
            .iter()
            .find(|one| one.is_digest())
            .map(key::Subject::spelling),
    };
    record.subject = Some(digest.clone().unwrap_or_else(|| subject.0.clone()));
    if digest.is_some() {
        // Any part of a tuple may be the secret, so none is left in clear.
        for meaning in meanings {
            let digest = concealed(meaning).spelling();
            if !record.digests.contains(&digest) {
                record.digests.push(digest);
            }
            if !meaning.is_digest() {
                record.hints.push(hint(&meaning));
            }
        }
    }
    Ok(held.iter().any(|&(_, is_target)| is_target))
}

/// The warning for a subject that `name_subject` does not know.
pub(super) fn why_unknown(subject: &Subject) -> &'static str {
    let typed = subject.parts().join(":");
    match typed.split_once('/') {
        Some((network, _)) if network.parse::<Ipv4Addr>().is_ok() => {
            "the subject is unknown: a subject is one address, and not a range of them"
        }
        None if typed.parse::<Ipv6Addr>().is_ok() => {
            "the subject is unknown: `ClientIp` keys an IPv6 client by its network, so give that, as \
             in 2001:db8:0:1::/64"
        }
        _ => {
            "the subject is unknown here: it has no usage, and has not been seen calling in the last \
             minute; check its spelling, and give all parts of a tuple, as in acme:7"
        }
    }
}

impl Subject {
    pub(super) fn meanings(&self) -> Vec<key::Subject> {
        key::Subject::meanings(&self.0)
    }

    /// Every way in which it may have been recorded.
    pub(super) fn spellings(&self) -> BTreeSet<String> {
        self.meanings().iter().map(key::Subject::spelling).collect()
    }

    /// The shorter tuples that it begins with, whose blocks cover it.
    pub(super) fn heads(&self) -> impl Iterator<Item = Self> {
        let colons = self.0.match_indices(':').take(MAX_HEADS);
        colons.map(|(at, _)| Self(self.0[..at].to_owned()))
    }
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
    let typed = typed.meanings();
    (record.subjects()).any(|one| (typed.iter()).any(|&own| one == own || one == concealed(own)))
}
