//! One reading of the fleet, and what both the tables and the live screen say of it.

use std::time::Duration;

use ratelimit_runtime::control::{
    Allowance, Change, ControlError, Counts, Effect, Fleet, HeavySubject, Limit, Subject, Watch,
};

use crate::text::{counted, number, span, word};

pub const NO_PROCESS: &str = "\
No process is running, or none has made a limited call in the last minute. Check that the \
application has this Redis URL, database and --prefix, and that RATELIMIT_CONTROL is not off.";

pub struct Snapshot {
    pub fleet: Fleet,
    pub overrides: Vec<Change>,
}

/// A subject's estimated calls in the last minute. `None` if it is not among the heaviest.
pub struct Caller<'a> {
    pub subject: &'a Subject,
    pub admitted: Option<u64>,
    pub refused: Option<u64>,
    pub is_blocked: bool,
}

impl Snapshot {
    pub fn read(watch: &mut Watch) -> Result<Self, ControlError> {
        let (fleet, overrides) = watch.refresh_blocking()?;
        Ok(Self { fleet, overrides })
    }

    /// The overrides that name a limit: those for everyone in full, and a count of the others.
    pub fn overrides_of(&self, limit: &Limit) -> Vec<String> {
        let (general, personal): (Vec<_>, Vec<_>) = (self.overrides.iter())
            .filter(|change| change.name.as_ref() == Some(&limit.name))
            .partition(|change| change.subject.is_none());
        let describe = |change: &Change| match &change.plan {
            Some(plan) => format!("{} for plan {plan}", effect(change)),
            None => effect(change),
        };
        let mut parts: Vec<_> = general.into_iter().map(describe).collect();
        if !personal.is_empty() {
            parts.push(counted(personal.len(), "for a subject", "for subjects"));
        }
        parts
    }

    /// What the fleet is recovering from, if anything.
    pub fn recovery(&self) -> Option<String> {
        const RECENT: Duration = Duration::from_secs(3_600);
        let Fleet {
            now,
            last_loss,
            uncharged,
            ..
        } = self.fleet;
        let age = last_loss.map(|at| now.duration_since(at).unwrap_or_default());
        let lost = (age.filter(|&age| age < RECENT))
            .map(|age| format!("Redis lost data {} ago.", span(age)));
        let owed = (uncharged > 0).then(|| {
            format!(
                "{} permits from an outage are not charged yet.",
                number(uncharged)
            )
        });
        [lost, owed]
            .into_iter()
            .flatten()
            .reduce(|a, b| format!("{a} {b}"))
    }

    pub fn ends_in(&self, change: &Change) -> String {
        let left = change.until.map(|end| end.duration_since(self.fleet.now));
        span(left.and_then(Result::ok).unwrap_or_default())
    }
}

pub fn quota(quota: &Allowance) -> String {
    let shadow = if quota.is_shadow() { " (shadow)" } else { "" };
    format!("{quota}{shadow}")
}

pub fn effect(change: &Change) -> String {
    let per = match change.per.as_deref() {
        Some("concurrent") => " concurrent".to_owned(),
        Some(per) => format!(" per {per}"),
        None => String::new(),
    };
    match change.effect {
        Effect::Limit(limit) => format!("limit {}{per}", number(limit)),
        Effect::Mode(mode) => format!("mode {}{per}", word(mode)),
        Effect::Plans(version) => format!("plans, version {version}"),
        other => word(other),
    }
}

/// The limit and the subject that a change is for.
pub fn scope(change: &Change) -> [String; 2] {
    let plan = change.plan.as_ref().map(|plan| format!("(plan {plan})"));
    let subject = change.subject.as_ref().map(Subject::to_string).or(plan);
    [change.name.clone(), subject].map(|part| part.unwrap_or_else(|| "(all)".to_owned()))
}

/// Takes from both lists in turn, so that busy customers never hide one who is refused.
pub fn callers(limit: &Limit, at_most: usize) -> Vec<Caller<'_>> {
    let lists = [&limit.most_refused, &limit.most_admitted];
    let ranks = 0..lists[0].len().max(lists[1].len());
    let mut callers = Vec::<Caller>::new();
    for HeavySubject { subject, .. } in ranks
        .flat_map(|at| lists.map(|list| list.get(at)))
        .flatten()
    {
        if callers.len() < at_most && callers.iter().all(|known| known.subject != subject) {
            let [refused, admitted] = lists.map(|list| {
                let heavy = list.iter().find(|heavy| heavy.subject == *subject);
                heavy.map(|heavy| heavy.estimated_calls)
            });
            callers.push(Caller {
                subject,
                admitted,
                refused,
                is_blocked: lists[0]
                    .iter()
                    .any(|one| one.subject == *subject && one.is_blocked),
            });
        }
    }
    callers.sort_by_key(|caller| std::cmp::Reverse((caller.refused, caller.admitted)));
    callers
}

pub fn estimate(calls: Option<u64>) -> String {
    calls.map_or("-".to_owned(), |calls| format!("~{}", number(calls)))
}

/// The calls that the limit itself refused.
pub fn refused(calls: &Counts) -> u64 {
    calls.refused() - calls.blocked()
}

impl Caller<'_> {
    pub fn label(&self) -> String {
        let note = if self.is_blocked { " (blocked)" } else { "" };
        format!("{}{note}", self.subject)
    }
}
