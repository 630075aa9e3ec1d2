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
use crate::model::time::Micros;
use crate::store::board::{HISTORY, Statistics};
use crate::telemetry::sample::{Keys, SeenQuota};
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

#[derive(Default)]
pub(super) struct Reporter {
    reported: HashMap<&'static str, Reported>,
    halved_at: Option<Micros>,
    has_halved: bool,
    /// Where the next report starts among the limits.
    next_limit: usize,
    number: u64,
    /// The last report, until the board is known to have it.
    unconfirmed: Option<Statistics>,
}

/// What has gone into the reports on one limit.
#[derive(Default)]
struct Reported {
    /// By outcome, and then those that were blocked.
    calls: [u64; Outcome::ALL.len() + 1],
    /// Its lasting quotas as they were last reported, and when to do that again.
    lasting: Vec<SeenQuota>,
    lasting_at: Micros,
}

impl Reporter {
    /// The same report again if the last may have been lost, since it may also have been counted.
    pub fn report(&mut self, id: &str, tallies: &Tallies, now: Micros) -> Statistics {
        let report = (self.unconfirmed.take()).unwrap_or_else(|| self.gather(id, tallies, now));
        self.unconfirmed.insert(report).clone()
    }

    /// The reports that leave nothing untold, if each of them arrives.
    pub fn last_reports(&mut self, id: &str, tallies: &Tallies, now: Micros) -> Vec<Statistics> {
        let fresh = tallies.iter().count().div_ceil(MAX_LIMITS).max(1);
        let unconfirmed = self.unconfirmed.take().into_iter();
        (unconfirmed.chain((0..fresh).map(|_| self.gather(id, tallies, now)))).collect()
    }

    pub fn confirm(&mut self) {
        self.unconfirmed = None;
    }

    pub fn is_unconfirmed(&self) -> bool {
        self.unconfirmed.is_some()
    }

    fn gather(&mut self, id: &str, tallies: &Tallies, now: Micros) -> Statistics {
        self.number += 1;
        let mut all: Vec<_> = tallies.iter().collect();
        self.age(&all, now);
        let mut statistics = Statistics {
            number: self.number,
            met: id.to_owned(),
            subjects: id.to_owned(),
            ..Statistics::default()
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

        let subjects = (MAX_SUBJECTS_LEN / 128 / all.len().max(1)).clamp(1, SUBJECTS);
        for tally in all.into_iter().filter(|tally| !tally.name.is_empty()) {
            let name = escape(tally.name);
            let reported = self.reported.entry(tally.name).or_default();
            reported.add_calls(&name, tally, &mut statistics);
            let sample = tally.sampler.sample();
            let (quotas, lockout) = (sample.quotas.to_vec(), sample.lockout.into());
            let heaviest = [('a', &sample.admitted), ('r', &sample.refused)]
                .map(|(kind, sketch)| (kind, sketch.heaviest(subjects)));
            drop(sample);
            reported.add_quotas(&name, quotas, lockout, &mut statistics, now);

            for (kind, counters) in heaviest {
                for heavy in counters {
                    let calls = self.a_minute(heavy.calls.into(), now);
                    let (subject, call) = (heavy.subject.spelling(), heavy.latest);
                    let block = if call.is_blocked { 'b' } else { '-' };
                    let _ = write!(
                        statistics.subjects,
                        "\t{name} {kind} {calls} {} {subject} {} {} {block} {}",
                        call.limit, call.window.0, call.cost, call.plan.0
                    );
                }
            }
        }
        statistics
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

impl Reported {
    fn add_calls(&mut self, name: &str, tally: &Tally, statistics: &mut Statistics) {
        let calls = Outcome::ALL.iter().map(|&one| tally.calls(one));
        let mut new = Vec::from_iter(calls.chain([tally.blocked()]));
        for (calls, before) in new.iter_mut().zip(&mut self.calls) {
            *calls = calls.saturating_sub(*before);
            *before += *calls;
        }
        if new.iter().any(|&calls| calls > 0) {
            if let Some(blocked @ 1..) = new.pop() {
                (statistics.counts).push((format!("{name}{BLOCKED}"), vec![blocked]));
            }
            statistics.counts.push((name.to_owned(), new));
        }
    }

    fn add_quotas(
        &mut self,
        name: &str,
        quotas: Vec<SeenQuota>,
        lockout: Micros,
        statistics: &mut Statistics,
        now: Micros,
    ) {
        let is_due = now >= self.lasting_at || quotas.iter().any(|one| !self.lasting.contains(one));
        for quota in &quotas {
            let (record, span) = (quota_record(name, quota), quota.rule.per.max(lockout));
            if is_due && span >= HISTORY {
                // The slack is for a job that runs a little later than the day before.
                statistics.lasting.push((span + HISTORY, record.clone()));
            }
            statistics.quotas.push(record);
        }
        if is_due {
            (self.lasting, self.lasting_at) = (quotas, now + LASTING_INTERVAL);
        }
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
