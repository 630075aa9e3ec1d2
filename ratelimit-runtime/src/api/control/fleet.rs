//! What a fleet is doing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use ratelimit_macros::blocking_twin;

use super::change::Subject;
use super::view::View;
use super::{Control, ControlError};
use crate::model::key::respell;
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::steering::record::unescape;
use crate::steering::report::{BLOCKED, checksum};
use crate::store::board::{BUCKET, HISTORY};
use crate::telemetry::tally::Outcome;

/// The most subjects that are listed for one limit, of those admitted and of those refused.
const MAX_SUBJECTS: usize = 20;

/// The processes and limits of a fleet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fleet {
    /// The store's time.
    pub now: SystemTime,
    /// The processes that are running, and have made a limited call in the last minute.
    pub processes: Vec<Process>,
    /// The limits that have been called in the last 15 minutes, or within their window or their
    /// lockout, in the order of their names.
    pub limits: Vec<Limit>,
    /// The span of each entry of [`Limit::history`]. They are aligned to the Unix epoch.
    pub interval: Duration,
    /// When a process last found that the store had lost data.
    pub last_loss: Option<SystemTime>,
    /// The permits that live processes admitted in an outage, and have yet to charge.
    pub uncharged: u64,
}

/// A live process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Process {
    /// Its host and its process id, as in `web-3/4711`.
    pub name: String,
}

/// One name, across the fleet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limit {
    /// Its whole name.
    pub name: String,
    /// What the code asks for, before any override: one for each window, and for each plan.
    pub quotas: Vec<Allowance>,
    /// How many live processes have called it.
    pub processes: usize,
    /// How many calls were waiting for their turn when those last reported.
    pub waiting: u64,
    /// Its exact counts in each [`Fleet::interval`], oldest first. The last interval is still
    /// running. A process reports once a second, or less often in a fleet of more than 60.
    pub history: Vec<Counts>,
    /// The subjects that were admitted most, most first.
    pub most_admitted: Vec<HeavySubject>,
    /// The subjects that were refused most, or that a shadow limit would have refused.
    pub most_refused: Vec<HeavySubject>,
}

/// A quota as some process's code has it. It prints as a [`Quota`](crate::Quota) does, and slots
/// as `3 concurrent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub(super) rule: Rule,
    pub(super) is_shadow: bool,
}

impl Allowance {
    /// Whether the code has it in shadow.
    #[must_use]
    pub fn is_shadow(&self) -> bool {
        self.is_shadow
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.rule.to_string())
    }
}

/// Calls, by how they ended. A refused call counts only for the limit that refused it, and a blocked
/// one for one of the limits that it is blocked on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts([u64; BLOCKS + 1]);

/// Where the blocked calls are counted a second time: after the outcomes.
const BLOCKS: usize = Outcome::ALL.len();

impl Counts {
    /// The calls that passed, those of [`would_refuse`](Self::would_refuse) among them.
    #[must_use]
    pub fn admitted(&self) -> u64 {
        self.0[Outcome::Admitted as usize].saturating_add(self.would_refuse())
    }

    /// The calls that passed only because the limit is in shadow.
    #[must_use]
    pub fn would_refuse(&self) -> u64 {
        self.0[Outcome::WouldRefuse as usize]
    }

    /// The calls that were refused, for any reason.
    #[must_use]
    pub fn refused(&self) -> u64 {
        self.0.into_iter().take(BLOCKS).fold(0, u64::saturating_add) - self.admitted()
    }

    /// Those of the [`refused`](Self::refused) calls whose subject was blocked.
    #[must_use]
    pub fn blocked(&self) -> u64 {
        self.0[BLOCKS].min(self.refused())
    }

    /// The calls that were refused with this kind of error.
    #[must_use]
    pub fn refused_as(&self, kind: crate::ErrorKind) -> u64 {
        self.0[Outcome::of(kind) as usize]
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, counts| {
            Self(std::array::from_fn(|at| {
                sum.0[at].saturating_add(counts.0[at])
            }))
        })
    }
}

/// A subject that makes many calls.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeavySubject {
    /// Who it is.
    pub subject: Subject,
    /// An estimate of its calls in the last minute.
    pub estimated_calls: u64,
    /// Whether a block refused its latest call, and not the limit.
    pub is_blocked: bool,
}

impl Control {
    /// The live processes, and every limit with its counts over the last `history`, which is at
    /// most 15 minutes.
    #[blocking_twin(fleet_blocking)]
    pub async fn fleet(&self, history: Duration) -> Result<Fleet, ControlError> {
        let (admission, parts) = (&self.admission()?, "p0 x0 c0 q0 k0 m0 s0".to_owned());
        let view = View::read_from(admission, parts, history.into(), &[]).await?;
        Ok(summarise(&view, history.into()))
    }
}

pub(super) fn summarise(view: &View, history: Micros) -> Fleet {
    let intervals = history.min(HISTORY).0.div_ceil(BUCKET.0) as usize + 1;
    let mut limits = BTreeMap::<String, Limit>::new();
    for known in view.quotas() {
        let allowance = known.allowance();
        let limit = limits.entry(known.name).or_insert_with_key(|name| Limit {
            name: name.clone(),
            quotas: Vec::new(),
            processes: 0,
            waiting: 0,
            history: vec![Counts::default(); intervals],
            most_admitted: Vec::new(),
            most_refused: Vec::new(),
        });
        if !limit.quotas.contains(&allowance) {
            limit.quotas.push(allowance);
        }
    }
    (view.lines('c')).for_each(|line| _ = add_counts(&mut limits, line, view.now));

    let live: HashMap<_, _> = view
        .processes()
        .map(|(id, process, _)| (id, process))
        .collect();
    let mut callers = HashMap::<&str, (usize, u64)>::default();
    for (_, met) in view.latest('m').filter(|(id, _)| live.contains_key(id)) {
        for word in met.split(' ') {
            let (name, calls) = word.split_once('=').unwrap_or((word, ""));
            let (processes, waiting) = callers.entry(name).or_default();
            *processes += usize::from(calls.is_empty());
            *waiting = waiting.saturating_add(calls.parse().unwrap_or_default());
        }
    }
    for limit in limits.values_mut() {
        let found = callers.get(checksum(&limit.name).as_str());
        (limit.processes, limit.waiting) = found.copied().unwrap_or_default();
    }
    add_subjects(&mut limits, view, live.len());

    let mut processes: Vec<_> = live.into_values().collect();
    processes.sort();
    let (lost_at, uncharged) = view.recovery();
    Fleet {
        last_loss: lost_at.map(Micros::system_time),
        uncharged,
        now: view.now.system_time(),
        processes,
        limits: limits.into_values().collect(),
        interval: BUCKET.duration(),
    }
}

/// A line that has been read twice replaces itself.
fn add_counts(limits: &mut BTreeMap<String, Limit>, line: &str, now: Micros) -> Option<()> {
    let mut words = line.split(' ');
    let name = words.next()?;
    let (name, columns) = match name.strip_suffix(BLOCKED) {
        Some(name) => (name, BLOCKS..BLOCKS + 1),
        None => (name, 0..BLOCKS),
    };
    let history = &mut limits.get_mut(&unescape(name))?.history;
    let mut numbers = words.map(|number| number.parse::<u64>().unwrap_or_default());
    let age = (now.0 / BUCKET.0).checked_sub(numbers.next()? / BUCKET.0)?;
    let counts = history.iter_mut().nth_back(usize::try_from(age).ok()?)?;
    (counts.0[columns].iter_mut().zip(numbers)).for_each(|(count, calls)| *count = calls);
    Some(())
}

/// The board keeps only so many reports, so those of a large fleet stand for all of it.
fn add_subjects(limits: &mut BTreeMap<String, Limit>, view: &View, live: usize) {
    let reports = view.latest('s').count().max(1) as u64;
    let processes = reports.max(live as u64);
    let mut calls = BTreeMap::<_, (u64, bool)>::new();
    for seen in view.sightings() {
        // The newest report comes first.
        let (sum, _) = (calls.entry((seen.name, seen.is_refused, seen.subject)))
            .or_insert((0, seen.is_blocked));
        *sum = sum.saturating_add(seen.calls);
    }
    let mut calls = Vec::from_iter(calls);
    calls.sort_by_key(|&(_, (calls, _))| Reverse(calls));
    for ((name, is_refused, subject), (calls, is_blocked)) in calls {
        if let Some(limit) = limits.get_mut(&name) {
            let list = if is_refused {
                &mut limit.most_refused
            } else {
                &mut limit.most_admitted
            };
            list.push(HeavySubject {
                subject: Subject(respell(subject)),
                estimated_calls: calls.saturating_mul(processes) / reports,
                is_blocked,
            });
            list.truncate(MAX_SUBJECTS);
        }
    }
}
