//! One reading of the board, and the limits that it knows by name.

use futures_channel::oneshot;

use super::error::{ControlError, ControlErrorKind};
use super::fleet::{Allowance, Process};
use crate::admission::Admission;
use crate::model::failure::Overload;
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::steering::record::{Record, unescape};
use crate::store::board::{BUCKET, BoardRequest, HISTORY};
use crate::telemetry::sample::Keys;

pub(super) struct View {
    /// By the store's clock.
    pub now: Micros,
    text: String,
}

/// A quota that some process has met.
#[derive(Clone)]
pub(super) struct Known {
    pub name: String,
    pub keys: Keys,
    pub allowance: Allowance,
}

/// One process's estimate for one subject.
pub(super) struct Sighting<'a> {
    pub name: String,
    pub is_refused: bool,
    pub calls: u64,
    pub limit: u64,
    pub subject: &'a str,
}

pub(super) async fn ask(
    admission: &Admission,
    request: BoardRequest,
) -> Result<String, ControlError> {
    let (sender, reply) = oneshot::channel();
    (admission.store).board(request, Box::new(|reply| drop(sender.send(reply))));
    (reply.await.unwrap_or(Err(Overload::Deadline.into()))).map_err(ControlError::failed)
}

impl View {
    pub async fn read(
        admission: &Admission,
        parts: &'static str,
        history: Micros,
    ) -> Result<Self, ControlError> {
        if !admission.store.is_shared() {
            admission.sync_soon();
        }
        let history = history.min(HISTORY) + BUCKET;
        let text = ask(admission, BoardRequest::Read { parts, history }).await?;
        let now = text.lines().next().and_then(|now| now.parse().ok());
        Ok(Self {
            now: Micros(now.unwrap_or_default()),
            text,
        })
    }

    pub fn lines(&self, part: char) -> impl DoubleEndedIterator<Item = &str> {
        (self.text.lines()).filter_map(move |line| line.strip_prefix(part)?.strip_prefix(' '))
    }

    pub fn records(&self, part: char) -> impl Iterator<Item = Record> {
        self.lines(part).filter_map(Record::parse)
    }

    /// Those in force, oldest first.
    pub fn overrides(&self) -> Vec<Record> {
        let mut records: Vec<_> = self
            .records('o')
            .filter(|one| self.now < one.ends)
            .collect();
        records.sort_by_key(|record| record.revision);
        records
    }

    /// Each live process with its id, and the revision that it obeys.
    pub fn processes(&self) -> impl Iterator<Item = (&str, Process, u64)> {
        self.lines('p').filter_map(|line| {
            let mut words = line.split(' ');
            let (revision, id, name) = (words.next()?, words.next()?, unescape(words.next()?));
            Some((id, Process { name }, revision.parse().unwrap_or_default()))
        })
    }

    /// In the order of their names, then of their windows and limits.
    pub fn quotas(&self) -> Vec<Known> {
        let read = |line: &str| {
            let (name, rest) = line.split_once(' ')?;
            let (flags, quota) = rest.split_once(' ')?;
            Some(Known {
                name: unescape(name),
                keys: match flags.chars().next()? {
                    'c' => Keys::Clear,
                    'h' => Keys::Hashed,
                    _ => Keys::None,
                },
                allowance: Allowance {
                    rule: Rule::parse(quota)?,
                    is_shadow: flags.contains('s'),
                    has_lockout: flags.contains('l'),
                },
            })
        };
        let mut known: Vec<_> = self.lines('q').filter_map(read).collect();
        let order = |one: &Known| {
            (
                one.allowance.rule.per,
                one.allowance.rule.limit,
                one.allowance.is_shadow,
            )
        };
        known.sort_by(|a, b| (&a.name, order(a)).cmp(&(&b.name, order(b))));
        known
    }

    /// The latest record of each process in a part whose records begin with the process's id.
    pub fn latest(&self, part: char, separator: char) -> impl Iterator<Item = (&str, &str)> {
        let mut seen = foldhash::HashSet::default();
        let records = self.lines(part).rev();
        let records = records.map(move |line| line.split_once(separator).unwrap_or((line, "")));
        records.filter(move |(id, _)| seen.insert(*id))
    }

    pub fn sightings(&self) -> impl Iterator<Item = Sighting<'_>> {
        let entries = self
            .latest('s', '\t')
            .flat_map(|(_, entries)| entries.split('\t'));
        entries.filter_map(|entry| {
            let mut words = entry.split(' ');
            Some(Sighting {
                name: unescape(words.next()?),
                is_refused: words.next()? == "r",
                calls: words.next()?.parse().ok()?,
                limit: words.next()?.parse().ok()?,
                subject: words.next()?,
            })
        })
    }
}

/// The one of `names` that was meant: itself, or else the only one that ends in it, in any case.
pub(super) fn find_name<'a>(
    typed: &str,
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<&'a str, ControlError> {
    let (typed, lower) = (typed.trim(), typed.trim().to_lowercase());
    if let Some(name) = names.clone().find(|name| *name == typed) {
        return Ok(name);
    }
    let ends_in_it = |name: &&str| {
        let name = name.to_lowercase();
        (name.strip_suffix(&lower)).is_some_and(|path| path.is_empty() || path.ends_with("::"))
    };
    let matching = names.clone().filter(ends_in_it);
    let (kind, message) = match matching.clone().next() {
        Some(name) if matching.clone().all(|other| other == name) => return Ok(name),
        Some(_) => {
            let message = format!("several limits are called {typed:?}");
            return Err(ControlError::new(ControlErrorKind::Ambiguous, message).among(matching));
        }
        None => (
            ControlErrorKind::NotFound,
            format!("no limit is called {typed:?}"),
        ),
    };
    Err(ControlError::new(kind, message).among(names))
}
