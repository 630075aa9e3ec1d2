//! The board of the in-process store: the twin of `lua/control/`, for a fleet of one. No reply
//! is lost or slow here, so it needs no pages and gets no repeats.

use std::collections::{BTreeMap, VecDeque};

use super::memory_alerts::MemoryAlerts;
use super::{BUCKET, BoardRequest, HISTORY, MAX_OVERRIDES, PlansRequest, Statistics, spaced};
use crate::model::plans::Plans;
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
    plans: Option<Plans>,
    /// Each with when it no longer counts.
    plan_uses: BTreeMap<String, Micros>,
    alerts: MemoryAlerts,
}

impl MemoryBoard {
    pub fn run(&mut self, request: BoardRequest, now: Micros) -> String {
        match request {
            BoardRequest::Sync {
                process,
                revision,
                standing,
                statistics,
                ..
            } => {
                let obeyed = revision.unwrap_or_default();
                self.process = standing.is_live.then_some((obeyed, process));
                if let Some(statistics) = statistics {
                    self.add(statistics, now);
                }
                self.lost_at = self.lost_at.max(standing.lost_at);
                let plans = self.plans.as_ref().map(|one| format!("\n= {}", one.head()));
                let changes = match standing.restores && obeyed > self.revision() {
                    true => format!("{} 1 {obeyed} {obeyed} 0\t\n! 0 0 0 0 0 0 0 1", now.0),
                    false => self.missed_changes(revision, now),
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
                for (part, from) in cursor.split(' ').flat_map(|word| word.split_at_checked(1)) {
                    for (score, record) in self.read(part, now - history, now) {
                        if score >= from.parse().unwrap_or_default() {
                            lines.push(format!("{part} {score} {record}"));
                        }
                    }
                }
                lines.join("\n")
            }
        }
    }

    fn run_on_plans(&mut self, request: PlansRequest, now: Micros) -> Option<String> {
        let in_force = self.plans.as_ref().map(Plans::head);
        match request {
            PlansRequest::Head => Some(in_force?.to_string()),
            PlansRequest::Use(uses) => {
                self.plan_uses.retain(|_, ends| now < *ends);
                (self.plan_uses).extend(uses.into_iter().map(|(span, one)| (one, now + span)));
                None
            }
            PlansRequest::Get(head, page) if Some(head) == in_force => {
                self.plans.as_ref()?.pages().get(page).cloned()
            }
            PlansRequest::Publish(one) if one.replaces == in_force => {
                if one.text().is_some() {
                    return Some("1".to_owned());
                }
                self.plans = Some(one.plans);
                let revision = self.change(one.identity, Micros::ZERO, &one.details, now);
                Some(revision.to_string())
            }
            _ => None,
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
        let is_block = |identity: &str| identity.starts_with("block ");
        let is_new = !span.is_zero() && !self.overrides.contains_key(&identity);
        if is_new && self.overrides.len() >= MAX_OVERRIDES {
            self.overrides.retain(|_, (ends, _)| now < *ends);
            let rivals = (self.overrides.keys()).filter(|one| is_block(one) == is_block(&identity));
            if rivals.count() >= MAX_OVERRIDES {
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
        let current = |record: &String| (now.0, record.clone());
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
            "m" => self.latest.iter().map(|one| current(&one.met)).collect(),
            "s" => self
                .latest
                .iter()
                .map(|one| current(&one.subjects))
                .collect(),
            "x" => vec![(0, format!("{} 0", self.lost_at.0))],
            _ => Vec::new(),
        }
    }
}
