//! One reading of the board, and the limits that it knows by name.

use std::collections::{BTreeMap, BTreeSet};
use std::str::{FromStr, Split};
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};

use super::error::Outcome;
use super::fleet::{Allowance, Process};
use crate::admission::Admission;
use crate::model::call::Resolved;
use crate::model::failure::Failure;
use crate::model::plans::PlanTag;
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::steering::overrides::{InForce, Override, Table};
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
    /// Its overrides, by the store's clock.
    table: OnceLock<Table>,
}

/// A quota that some process has met.
#[derive(Clone)]
pub(super) struct Known {
    pub name: String,
    pub keys: Keys,
    pub plan: PlanTag,
    pub rule: Rule,
    pub is_shadow: bool,
    pub has_lockout: bool,
}

impl Known {
    pub fn allowance(&self) -> Allowance {
        Allowance {
            rule: self.rule,
            is_shadow: self.is_shadow,
        }
    }

    /// Whether a subject has one budget under both.
    pub fn shares_budget(&self, other: &Self) -> bool {
        self.budget() == other.budget()
    }

    fn budget(&self) -> impl Ord {
        let rule = self.rule;
        (
            &self.name,
            rule.per,
            rule.window.name(),
            rule.algorithm as u8,
            self.is_shadow,
        )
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

impl View {
    /// Reads the whole of these parts.
    pub async fn read(admission: &Admission, parts: &str) -> Result<Self, Failure> {
        let cursor = Vec::from_iter(parts.chars().map(|part| format!("{part}0"))).join(" ");
        Self::read_from(admission, cursor, Micros::ZERO, &[]).await
    }

    /// Reads only the overrides that these records would replace.
    pub async fn look_up(admission: &Admission, wanted: &[Record]) -> Outcome<Vec<Record>> {
        let view = Self::read_from(admission, String::new(), Micros::ZERO, wanted).await?;
        Ok(view.overrides())
    }

    /// Reads a page at a time. The cursor has a word for each part: its letter, and the lowest score.
    pub async fn read_from(
        admission: &Admission,
        mut cursor: String,
        history: Micros,
        wanted: &[Record],
    ) -> Result<Self, Failure> {
        if !admission.store.is_shared() {
            admission.sync_soon();
        }
        let (mut view, mut wanted, mut late_pages) = (Self::default(), wanted.iter(), 0);
        loop {
            let request = BoardRequest::Read {
                cursor,
                history: history.min(HISTORY) + BUCKET,
                identities: wanted.by_ref().map(Record::identity).collect(),
            };
            let page = admission.store.ask_board(request).await?;
            let (next, last) = view.add_page(&page);
            late_pages +=
                usize::from(matches!(last, Some(('q' | 'm' | 's' | 'p', at)) if at > view.now.0));
            cursor = next.to_owned();
            if late_pages > MAX_LATE_PAGES {
                let parts = next.split('\t').next().unwrap_or_default();
                let (_, further_parts) = parts.split_once(' ').unwrap_or_default();
                (cursor, late_pages) = (further_parts.to_owned(), 0);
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
            let [now, revision] = numbers(head);
            (self.now, self.revision) = (Micros(now), revision);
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

    /// Gives a limit the number in force, and returns all that is.
    pub fn renumber(&self, limit: &mut Resolved) -> InForce {
        let keep = |record: &Record| Arc::new(Override::new(record, record.ends));
        let table = (self.table).get_or_init(|| self.overrides().iter().map(keep).collect());
        table.renumber(limit, &[], self.now)
    }

    /// When data was last found lost, and the permits that outages have left to charge.
    pub fn recovery(&self) -> (Option<Micros>, u64) {
        let [lost_at, uncharged] = numbers(self.lines('x').next().unwrap_or_default());
        ((lost_at > 0).then_some(Micros(lost_at)), uncharged)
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
                rule: Rule::parse(quota)?,
                is_shadow: flags.contains('s'),
                has_lockout: flags.contains('l'),
            })
        };
        let recent: HashSet<_> = self.lines('q').map(first_word).collect();
        let dormant = self
            .lines('k')
            .filter(|line| !recent.contains(first_word(line)));
        let lines: BTreeSet<_> = self.lines('q').chain(dormant).collect();
        let mut known: Vec<_> = lines.into_iter().filter_map(read).collect();
        known.sort_by(|a, b| (a.budget(), a.rule.limit).cmp(&(b.budget(), b.rule.limit)));
        known
    }

    /// Those of the [`quotas`](Self::quotas) that have subjects.
    pub fn keyed_quotas(&self) -> Vec<Known> {
        let mut quotas = self.quotas();
        quotas.retain(|known| known.keys != Keys::None);
        quotas
    }

    /// The latest record of each process in a part whose records begin with the process's id.
    pub fn latest(&self, part: char) -> impl Iterator<Item = (&str, &str)> {
        let mut seen = HashSet::default();
        let records = self.lines(part).rev();
        let records = records.map(|line| line.split_once([' ', '\t']).unwrap_or((line, "")));
        records.filter(move |(id, _)| seen.insert(*id))
    }

    pub fn sightings(&self) -> impl Iterator<Item = Sighting<'_>> {
        let entries = self
            .latest('s')
            .flat_map(|(_, entries)| entries.split('\t'));
        entries.filter_map(|entry| {
            let mut words = entry.split(' ');
            Some(Sighting {
                name: unescape(words.next()?),
                is_refused: words.next()? == "r",
                calls: number(&mut words)?,
                limit: number(&mut words)?,
                subject: words.next()?,
                window: number(&mut words).map(Micros),
                cost: number(&mut words),
                is_blocked: words.next() == Some("b"),
                plan: number(&mut words).map_or(PlanTag::NONE, PlanTag),
            })
        })
    }
}

/// The name or the process that a line begins with. A mark on a name is left out.
pub(super) fn first_word(line: &str) -> &str {
    line.split([' ', '\t', '*']).next().unwrap_or_default()
}

/// The first words of a line. One that is missing or is no number counts as zero.
pub(super) fn numbers<const N: usize>(line: &str) -> [u64; N] {
    let mut words = line.split(' ');
    std::array::from_fn(|_| number(&mut words).unwrap_or_default())
}

fn number<T: FromStr>(words: &mut Split<'_, char>) -> Option<T> {
    words.next()?.parse().ok()
}
