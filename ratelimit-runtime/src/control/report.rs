//! The statistics that a process reports, as the board holds them.
//!
//! ```text
//! counts     NAME, then its calls in the order of `Outcome::ALL`; or NAME*blocked and one number
//! quotas     NAME FLAGS QUOTA          flags: `c` clear or `h` hashed subjects, `s` shadow, `l` lockout
//! met        PROCESS_ID NAME_CHECKSUM…, each followed by NAME_CHECKSUM=CALLS if any are waiting
//! subjects   PROCESS_ID, then after each tab: NAME a|r CALLS LIMIT SUBJECT WINDOW COST b|- PLAN_TAG
//! ```

use std::fmt::Write;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use super::record::escape;
use crate::model::plans::PlanTag;
use crate::model::time::Micros;
use crate::store::board::{HISTORY, Statistics};
use crate::telemetry::sample::{Keys, SeenQuota};
use crate::telemetry::sketch::{Call, Heavy};
use crate::telemetry::tally::{Outcome, Tallies, Tally};

/// One report covers at most this many limits, and the next one takes up the others.
const MAX_LIMITS: usize = 200;
/// The subjects of each limit that are reported, of those admitted and of those refused.
const SUBJECTS: usize = 10;
const MAX_SUBJECTS_LEN: usize = 32 * 1_024;

/// Sketches are halved this often, so that they reflect about the last minute.
const HALF_LIFE: Micros = Micros::from_millis(30_000);

/// Quotas that have to be known for longer than the board's history are reported this often.
const LASTING_INTERVAL: Micros = Micros::from_millis(60_000);

/// Blocked calls are counted among the exceeded ones, and again behind the name with this suffix.
/// No name holds a `*`, and version 0.1 would cut a longer line short.
pub(crate) const BLOCKED: &str = "*blocked";

/// By outcome, and then those that were blocked.
type Calls = [u64; Outcome::ALL.len() + 1];

#[derive(Default)]
pub(super) struct Reporter {
    /// What the board has been told of each limit.
    reported: HashMap<&'static str, Calls>,
    /// Each name's lasting quotas as they were last reported, and when to do that again.
    lasting: HashMap<&'static str, (Vec<SeenQuota>, Micros)>,
    halved_at: Option<Micros>,
    has_halved: bool,
    /// Where the next report starts among the limits.
    next_limit: usize,
    number: u64,
    /// The last report, until the board is known to have it, with the totals that it brings.
    unconfirmed: Option<(Statistics, Totals)>,
}

type Totals = Vec<(&'static str, Calls)>;

impl Reporter {
    /// The same report again if the last may have been lost, since it may also have been counted.
    pub fn report(&mut self, id: &str, tallies: &Tallies, now: Micros) -> Statistics {
        let report = (self.unconfirmed.take()).unwrap_or_else(|| self.gather(id, tallies, now));
        self.unconfirmed.insert(report).0.clone()
    }

    /// The reports that leave nothing untold, if each of them arrives.
    pub fn last_reports(&mut self, id: &str, tallies: &Tallies, now: Micros) -> Vec<Statistics> {
        let fresh = tallies.iter().count().div_ceil(MAX_LIMITS).max(1);
        let reports = (0..fresh + usize::from(self.is_unconfirmed())).map(|_| {
            let report = self.report(id, tallies, now);
            self.confirm();
            report
        });
        reports.collect()
    }

    pub fn is_unconfirmed(&self) -> bool {
        self.unconfirmed.is_some()
    }

    fn gather(&mut self, id: &str, tallies: &Tallies, now: Micros) -> (Statistics, Totals) {
        self.number += 1;
        let mut all: Vec<_> = tallies.iter().collect();
        self.age(&all, now);
        let mut statistics = Statistics {
            number: self.number,
            met: id.to_owned(),
            subjects: id.to_owned(),
            counts: Vec::new(),
            quotas: Vec::new(),
            lasting: Vec::new(),
        };
        for tally in &all {
            let _ = write!(statistics.met, " {}", checksum(tally.name));
            if let calls @ 1.. = tally.waiting.load(Ordering::Relaxed) {
                let _ = write!(statistics.met, " {}={calls}", checksum(tally.name));
            }
        }
        if all.len() > MAX_LIMITS {
            self.next_limit = (self.next_limit + MAX_LIMITS) % all.len();
            all.rotate_left(self.next_limit);
        }
        all.truncate(MAX_LIMITS);

        let mut totals = Vec::new();
        let subjects = (MAX_SUBJECTS_LEN / 128 / all.len().max(1)).clamp(1, SUBJECTS);
        for tally in all.into_iter().filter(|tally| !tally.name.is_empty()) {
            let name = escape(tally.name);
            let calls: Calls = std::array::from_fn(|at| {
                (Outcome::ALL.get(at)).map_or_else(|| tally.blocked(), |&one| tally.calls(one))
            });
            let before = self.reported.get(tally.name).copied().unwrap_or_default();
            let new = calls
                .iter()
                .zip(before)
                .map(|(now, before)| now.saturating_sub(before));
            let mut new: Vec<_> = new.collect();
            if new.iter().any(|&calls| calls > 0) {
                if let Some(blocked @ 1..) = new.pop() {
                    (statistics.counts).push((format!("{name}{BLOCKED}"), vec![blocked]));
                }
                statistics.counts.push((name.clone(), new));
                totals.push((
                    tally.name,
                    std::array::from_fn(|at| calls[at].max(before[at])),
                ));
            }
            let sample = tally.sampler.sample();
            let (quotas, lockout) = (sample.quotas.clone(), Micros::from(sample.lockout));
            let heaviest = [('a', &sample.admitted), ('r', &sample.refused)]
                .map(|(kind, sketch)| (kind, sketch.heaviest(subjects)));
            drop(sample);

            (statistics.quotas).extend(quotas.iter().map(|quota| quota_record(&name, quota)));
            if self.is_lasting_due(tally.name, &quotas, now) {
                let spans = quotas
                    .iter()
                    .map(|quota| (quota.rule.per.max(lockout), quota));
                // The slack is for a job that runs a little later than the day before.
                statistics.lasting.extend(
                    (spans.filter(|&(span, _)| span >= HISTORY))
                        .map(|(span, quota)| (span + HISTORY, quota_record(&name, quota))),
                );
            }
            for (kind, counters) in heaviest {
                for Heavy {
                    subject,
                    calls,
                    latest,
                    ..
                } in counters
                {
                    let (calls, subject) = (self.a_minute(calls.into(), now), subject.spelling());
                    let Call {
                        limit,
                        window: Micros(window),
                        cost,
                        is_blocked,
                        plan: PlanTag(plan),
                    } = latest;
                    let block = if is_blocked { 'b' } else { '-' };
                    let _ = write!(
                        statistics.subjects,
                        "\t{name} {kind} {calls} {limit} {subject} {window} {cost} {block} {plan}"
                    );
                }
            }
        }
        (statistics, totals)
    }

    fn is_lasting_due(&mut self, name: &'static str, quotas: &[SeenQuota], now: Micros) -> bool {
        let (reported, due) = self.lasting.entry(name).or_default();
        let is_due = now >= *due || quotas.iter().any(|quota| !reported.contains(quota));
        if is_due {
            (*reported, *due) = (quotas.to_vec(), now + LASTING_INTERVAL);
        }
        is_due
    }

    pub fn confirm(&mut self) {
        if let Some((_, totals)) = self.unconfirmed.take() {
            self.reported.extend(totals);
        }
    }

    fn age(&mut self, tallies: &[&Tally], now: Micros) {
        let halved_at = self.halved_at.get_or_insert(now);
        let halvings = (now - *halved_at).0 / HALF_LIFE.0;
        *halved_at = *halved_at + Micros(halvings * HALF_LIFE.0);
        self.has_halved |= halvings > 0;
        for tally in tallies {
            for _ in 0..halvings.min(64) {
                let mut sample = tally.sampler.sample();
                sample.admitted.halve();
                sample.refused.halve();
            }
        }
    }

    /// At a steady rate, a sketch holds the calls of one half-life just after it is halved, and of
    /// two just before.
    fn a_minute(&self, calls: u64, now: Micros) -> u64 {
        let span = match self.halved_at {
            Some(halved_at) if self.has_halved => HALF_LIFE + (now - halved_at),
            _ => return calls,
        };
        calls.saturating_mul(2 * HALF_LIFE.millis()) / span.millis()
    }
}

fn quota_record(name: &str, quota: &SeenQuota) -> String {
    let keys = match quota.keys {
        Keys::None => "-",
        Keys::Clear => "c",
        Keys::Hashed => "h",
    };
    let shadow = if quota.shadow { "s" } else { "" };
    let lockout = if quota.has_lockout { "l" } else { "" };
    format!("{name} {keys}{shadow}{lockout} {}", quota.rule)
}

/// Stands for a limit's name in the list of those that a process has met.
pub(crate) fn checksum(name: &str) -> String {
    hex::encode(&Sha256::digest(name)[..4])
}
