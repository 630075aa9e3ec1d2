//! One reading of the board, and the limits that it knows by name.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::error::{ControlError, ControlErrorKind};
use super::fleet::{Allowance, Process};
use crate::admission::Admission;
use crate::model::plans::PlanTag;
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::steering::record::{Record, unescape};
use crate::store::board::{BUCKET, BoardRequest, HISTORY};
use crate::telemetry::sample::Keys;

/// A reader at a distance may never catch up with the records that processes keep renewing. It gives
/// up on a part after so many pages of records that are newer than the reading.
const MAX_LATE_PAGES: usize = 64;

#[derive(Default)]
pub(super) struct View {
    /// The store's time and its latest revision, when the reading began.
    pub now: Micros,
    pub revision: u64,
    /// By the letters of `read.lua`: each record behind its score.
    pub parts: BTreeMap<char, Vec<(u64, String)>>,
}

/// A quota that some process has met.
#[derive(Clone)]
pub(super) struct Known {
    pub name: String,
    pub keys: Keys,
    pub plan: PlanTag,
    pub allowance: Allowance,
}

impl Known {
    /// Whether a subject has one budget under both.
    pub fn shares_budget(&self, other: &Self) -> bool {
        let kind = |Allowance {
                        rule, is_shadow, ..
                    }| (rule.algorithm, rule.window, rule.per, is_shadow);
        self.name == other.name && kind(self.allowance) == kind(other.allowance)
    }
}

/// One process's estimate for one subject.
pub(super) struct Sighting<'a> {
    pub name: String,
    pub is_refused: bool,
    pub calls: u64,
    /// That of its latest call, like the fields after the subject.
    pub limit: u64,
    pub subject: &'a str,
    /// Version 0.1 reports no more.
    pub window: Option<Micros>,
    pub cost: Option<u64>,
    pub is_blocked: bool,
    pub plan: PlanTag,
}

pub(super) async fn ask(
    admission: &Admission,
    request: BoardRequest,
) -> Result<String, ControlError> {
    (admission.store.ask_board(request).await).map_err(ControlError::failed)
}

impl View {
    /// Reads the whole of these parts.
    pub async fn read(
        admission: &Admission,
        parts: &str,
        history: Micros,
    ) -> Result<Self, ControlError> {
        Self::read_from(
            admission,
            parts.chars().map(|part| (part, 0)),
            history,
            Vec::new(),
        )
        .await
    }

    /// Reads only the overrides with these identities.
    pub async fn look_up(
        admission: &Admission,
        identities: Vec<String>,
    ) -> Result<Self, ControlError> {
        Self::read_from(admission, [], Micros::ZERO, identities).await
    }

    /// Reads each part from a score on, a page at a time.
    pub async fn read_from(
        admission: &Admission,
        parts: impl IntoIterator<Item = (char, u64)>,
        history: Micros,
        mut identities: Vec<String>,
    ) -> Result<Self, ControlError> {
        if !admission.store.is_shared() {
            admission.sync_soon();
        }
        let words = Vec::from_iter(
            parts
                .into_iter()
                .map(|(part, from)| format!("{part}{from}")),
        );
        let (mut view, mut cursor, mut late_pages) = (Self::default(), words.join(" "), 0);
        loop {
            let request = BoardRequest::Read {
                cursor,
                history: history.min(HISTORY) + BUCKET,
                identities: std::mem::take(&mut identities),
            };
            let page = ask(admission, request).await?;
            let (next, last) = view.add_page(&page);
            late_pages +=
                usize::from(matches!(last, Some(('q' | 'm' | 's' | 'p', at)) if at > view.now.0));
            cursor = next.to_owned();
            if late_pages > MAX_LATE_PAGES {
                let words = next
                    .split('\t')
                    .next()
                    .and_then(|words| words.split_once(' '));
                (cursor, late_pages) = (words.unwrap_or_default().1.to_owned(), 0);
            }
            if cursor.is_empty() {
                return Ok(view);
            }
        }
    }

    /// Returns the next cursor, and the part and score of the page's last record.
    fn add_page<'a>(&mut self, page: &'a str) -> (&'a str, Option<(char, u64)>) {
        let mut lines = page.lines();
        let (head, cursor) =
            (lines.next().and_then(|head| head.split_once('\t'))).unwrap_or_default();
        if self.now.is_zero() {
            let mut numbers = head.split(' ').map(|word| word.parse().unwrap_or_default());
            self.now = Micros(numbers.next().unwrap_or_default());
            self.revision = numbers.next().unwrap_or_default();
        }
        let add = |line: &str| {
            let mut words = line.splitn(3, ' ');
            let part = words.next()?.chars().next()?;
            // Some servers write a round score with an exponent.
            let score = words.next()?.parse::<f64>().ok()? as u64;
            (self.parts.entry(part).or_default()).push((score, words.next()?.to_owned()));
            Some((part, score))
        };
        (
            cursor,
            lines.filter_map(add).fold(None, |_, last| Some(last)),
        )
    }

    pub fn scored(&self, part: char) -> impl DoubleEndedIterator<Item = (u64, &str)> {
        let records = self.parts.get(&part).into_iter().flatten();
        records.map(|(score, line)| (*score, line.as_str()))
    }

    pub fn lines(&self, part: char) -> impl DoubleEndedIterator<Item = &str> {
        self.scored(part).map(|(_, line)| line)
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

    /// When data was last found lost, and the permits that outages have left to charge.
    pub fn recovery(&self) -> (Option<Micros>, u64) {
        let mut numbers = self
            .lines('x')
            .flat_map(|line| line.split(' '))
            .flat_map(str::parse);
        let lost_at = numbers.next().filter(|&at| at > 0).map(Micros);
        (lost_at, numbers.next().unwrap_or_default())
    }

    /// Each live process with its id, and the revision that it obeys.
    pub fn processes(&self) -> impl Iterator<Item = (&str, Process, u64)> {
        let obeyed: HashMap<_, _> = self
            .scored('r')
            .map(|(revision, line)| (line, revision))
            .collect();
        let live: BTreeSet<_> = self.lines('p').collect();
        live.into_iter().filter_map(move |line| {
            let mut words = line.split(' ');
            let (id, name) = (words.next()?, unescape(words.next()?));
            Some((
                id,
                Process { name },
                obeyed.get(line).copied().unwrap_or_default(),
            ))
        })
    }

    /// In the order of their names, then of their windows and limits. A name that has been called
    /// lately has only its recent quotas, since a deploy may have replaced the others.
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
                plan: PlanTag::NONE,
                allowance: Allowance {
                    rule: Rule::parse(quota)?,
                    is_shadow: flags.contains('s'),
                    has_lockout: flags.contains('l'),
                },
            })
        };
        let name = |line: &'_ str| line.split(' ').next().map(str::to_owned);
        let recent: HashSet<_> = self.lines('q').map(name).collect();
        let dormant = self.lines('k').filter(|line| !recent.contains(&name(line)));
        let lines: BTreeSet<_> = self.lines('q').chain(dormant).collect();
        let mut known: Vec<_> = lines.into_iter().filter_map(read).collect();
        let order = |one: &Known| {
            (
                one.allowance.rule.per,
                one.allowance.rule.window.name(),
                one.allowance.rule.algorithm as u8,
                one.allowance.is_shadow,
                one.allowance.rule.limit,
            )
        };
        known.sort_by(|a, b| (&a.name, order(a)).cmp(&(&b.name, order(b))));
        known
    }

    /// The latest record of each process in a part whose records begin with the process's id.
    pub fn latest(&self, part: char, separator: char) -> impl Iterator<Item = (&str, &str)> {
        let mut seen = HashSet::default();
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
                window: words
                    .next()
                    .and_then(|window| window.parse().ok().map(Micros)),
                cost: words.next().and_then(|cost| cost.parse().ok()),
                is_blocked: words.next() == Some("b"),
                plan: PlanTag(
                    words
                        .next()
                        .and_then(|tag| tag.parse().ok())
                        .unwrap_or_default(),
                ),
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
