//! The board of the in-process store: the twin of `lua/control/`, for a fleet of one. No reply
//! is lost or slow here, so it needs no pages and gets no repeats.

use std::collections::{BTreeMap, VecDeque};

use super::memory_alerts::MemoryAlerts;
use super::{BUCKET, BoardRequest, HISTORY, MAX_OVERRIDES, PlansRequest, Statistics, spaced};
use crate::model::plans::Head;
use crate::model::time::Micros;

const MAX_LOG: usize = 1_000;
const MAX_QUOTAS: usize = 4_096;

#[derive(Default)]
pub(crate) struct MemoryBoard {
    /// By identity: when it ends, and its record.
    overrides: BTreeMap<String, (Micros, String)>,
    log: VecDeque<(u64, String)>,
    /// The one process, behind the revision that it obeys.
    process: Option<(u64, String)>,
    counts: BTreeMap<(Micros, String), Vec<u64>>,
    latest: Option<Statistics>,
    /// Each with when it was last reported. The one process goes on reporting all that it has met.
    quotas: BTreeMap<String, Micros>,
    lost_at: Micros,
    plans: Option<Head>,
    /// By their plans' version and digest, and their number.
    pages: BTreeMap<(u64, u64, usize), String>,
    /// Each with when it no longer counts.
    plan_uses: BTreeMap<String, Micros>,
    alerts: MemoryAlerts,
}

impl MemoryBoard {
    pub fn run(&mut self, request: BoardRequest, now: Micros) -> String {
        match request {
            BoardRequest::Sync {
                process,
                is_live,
                revision,
                standing,
                statistics,
                ..
            } => {
                self.process = is_live.then(|| (revision.unwrap_or_default(), process));
                (statistics.into_iter()).for_each(|statistics| self.add(statistics, now));
                self.lost_at = self.lost_at.max(standing.lost_at);
                let plans = self.plans.map(|head| format!("\n= {head}"));
                let changes = match revision
                    .filter(|&obeyed| standing.restores && obeyed > self.revision())
                {
                    Some(obeyed) => format!("{} 1 {obeyed} {obeyed} 0\t\n! 0 0 0 0 0 0 0 1", now.0),
                    None => self.missed_changes(revision, now),
                };
                changes + &plans.unwrap_or_default()
            }
            BoardRequest::Plans(request) => self.run_on_plans(request, now).unwrap_or_default(),
            BoardRequest::Alerts(request) => self.alerts.run(request, now),
            BoardRequest::Announce(_) => String::new(),
            BoardRequest::Restore {
                revision,
                last,
                records,
                ..
            } => {
                let restored = records.len().to_string();
                (self.overrides).extend(records.into_iter().filter_map(|record| {
                    let mut fields = record.split('\t');
                    let (identity, ends) =
                        (fields.next()?.to_owned(), fields.next()?.parse().ok()?);
                    Some((identity, (Micros(ends), record)))
                }));
                self.log
                    .extend(last.is_empty().then(|| (revision, String::new())));
                restored
            }
            BoardRequest::Change {
                identity,
                span,
                details,
                ..
            } => self.change(identity, span, &details, now).to_string(),
            BoardRequest::Read {
                cursor,
                history,
                identities,
            } => {
                let mut lines = vec![format!("{} {}\t", now.0, self.revision())];
                let found = identities.iter().filter_map(|one| self.overrides.get(one));
                lines.extend(found.map(|(_, record)| format!("o 0 {record}")));
                for (part, from) in cursor
                    .split(' ')
                    .filter_map(|word| word.split_at_checked(1))
                {
                    let from = from.parse().unwrap_or_default();
                    let records = self.read(part, now - history, now).into_iter();
                    let records = records.filter(|&(score, _)| score >= from);
                    lines.extend(records.map(|(score, record)| format!("{part} {score} {record}")));
                }
                lines.join("\n")
            }
        }
    }

    fn run_on_plans(&mut self, request: PlansRequest, now: Micros) -> Option<String> {
        match request {
            PlansRequest::Head => self.plans.map(|head| head.to_string()),
            PlansRequest::Use(uses) => {
                self.plan_uses.retain(|_, ends| now < *ends);
                (self.plan_uses).extend(uses.into_iter().map(|(span, one)| (one, now + span)));
                None
            }
            PlansRequest::Get(head, page) => {
                self.pages.get(&(head.version, head.digest, page)).cloned()
            }
            PlansRequest::Put { replaces, .. } | PlansRequest::Commit { replaces, .. }
                if replaces != self.plans =>
            {
                None
            }
            PlansRequest::Put {
                head, page, text, ..
            } => {
                self.pages.insert((head.version, head.digest, page), text);
                Some("1".to_owned())
            }
            PlansRequest::Commit {
                head,
                identity,
                details,
                ..
            } => {
                self.plans = Some(head);
                (self.pages).retain(|key, _| (key.0, key.1) == (head.version, head.digest));
                Some(
                    self.change(identity, Micros::ZERO, &details, now)
                        .to_string(),
                )
            }
        }
    }

    fn revision(&self) -> u64 {
        self.log.back().map_or(0, |&(revision, _)| revision)
    }

    fn add(&mut self, mut statistics: Statistics, now: Micros) {
        let bucket = now - Micros(now.0 % BUCKET.0);
        for (name, calls) in statistics.counts.drain(..) {
            let totals = self.counts.entry((bucket, name)).or_default();
            totals.resize(calls.len(), 0);
            (totals.iter_mut().zip(calls)).for_each(|(total, calls)| *total += calls);
        }
        self.counts = self.counts.split_off(&(now - HISTORY, String::new()));
        self.quotas.retain(|_, at| now < *at + HISTORY);
        (self.quotas).extend(statistics.quotas.drain(..).map(|record| (record, now)));
        while self.quotas.len() > MAX_QUOTAS {
            self.quotas.pop_last();
        }
        self.latest = Some(statistics);
    }

    fn missed_changes(&self, obeyed: Option<u64>, now: Micros) -> String {
        let seen = (self.log.iter()).rposition(|&(revision, _)| Some(revision) == obeyed);
        let is_whole = seen.is_none() && obeyed != Some(self.revision());
        let changes = match seen {
            Some(seen) => (self.log.range(seen + 1..).map(|(_, record)| record.clone())).collect(),
            None => Vec::from_iter(self.overrides.values().map(|(_, record)| record.clone())),
        };
        let (revision, is_whole) = (self.revision(), u8::from(is_whole));
        let (now, changes) = (now.0, changes.join("\n"));
        format!("{now} 1 {revision} {revision} {is_whole}\t\n{changes}")
    }

    fn change(&mut self, identity: String, span: Micros, details: &str, now: Micros) -> u64 {
        let is_new = !span.is_zero() && !self.overrides.contains_key(&identity);
        let is_full = |overrides: &BTreeMap<String, _>| {
            let is_block = |identity: &str| identity.starts_with("block ");
            let rivals = overrides
                .keys()
                .filter(|other| is_block(other) == is_block(&identity));
            overrides.len() >= MAX_OVERRIDES && rivals.count() >= MAX_OVERRIDES
        };
        if is_new && is_full(&self.overrides) {
            self.overrides.retain(|_, (ends, _)| now < *ends);
            if is_full(&self.overrides) {
                return 0;
            }
        }
        let revision = now.0.max(self.revision() + 1);
        let ends = if span.is_zero() { span } else { now + span };
        let record = format!("{identity}\t{}\t{revision}\t{details}", ends.0);
        self.log.push_back((revision, record.clone()));
        if self.log.len() > MAX_LOG {
            self.log.pop_front();
        }
        if span.is_zero() {
            self.overrides.remove(&identity);
        } else {
            self.overrides.insert(identity, (ends, record));
        }
        revision
    }

    /// Each record behind its score.
    fn read(&self, part: &str, since: Micros, now: Micros) -> Vec<(u64, String)> {
        let (latest, current) = (self.latest.iter(), |record: &String| {
            (now.0, record.clone())
        });
        match part {
            "o" => (self.overrides.values().map(|(_, record)| current(record))).collect(),
            "a" => self.alerts.list().collect(),
            "u" => (self.plan_uses.iter().filter(|(_, ends)| now < **ends))
                .map(|(record, _)| current(record))
                .collect(),
            "l" => self.log.iter().cloned().collect(),
            "p" => (self.process.iter().map(|(_, process)| current(process))).collect(),
            "r" => self.process.iter().cloned().collect(),
            "c" => (self.counts.range((since, String::new())..))
                .map(|((at, name), calls)| (at.0, format!("{name} {} {}", at.0, spaced(calls))))
                .collect(),
            "q" => self.quotas.keys().map(current).collect(),
            "m" => latest.map(|latest| current(&latest.met)).collect(),
            "s" => latest.map(|latest| current(&latest.subjects)).collect(),
            "x" => vec![(0, format!("{} 0", self.lost_at.0))],
            _ => Vec::new(),
        }
    }
}
