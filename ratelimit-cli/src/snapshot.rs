//! One reading of the fleet, and what both the tables and the live screen say of it.

use std::time::Duration;

use ratelimit_runtime::control::{
    Allowance, Change, Control, ControlError, Effect, Fleet, HeavySubject, Limit, Subject,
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
}

impl Snapshot {
    pub fn read(control: &Control, history: Duration) -> Result<Self, ControlError> {
        Ok(Self {
            fleet: control.fleet_blocking(history)?,
            overrides: control.overrides_blocking()?,
        })
    }

    /// The overrides that name a limit: those for everyone in full, and a count of the others.
    pub fn overrides_of(&self, limit: &Limit) -> Vec<String> {
        let (general, personal): (Vec<_>, Vec<_>) = (self.overrides.iter())
            .filter(|change| change.name.as_ref() == Some(&limit.name))
            .partition(|change| change.subject.is_none());
        let mut parts: Vec<_> = general.into_iter().map(effect).collect();
        if !personal.is_empty() {
            parts.push(counted(personal.len(), "for a subject", "for subjects"));
        }
        parts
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
        other => word(other),
    }
}

/// The limit and the subject that a change is for.
pub fn scope(change: &Change) -> [String; 2] {
    let subject = change.subject.as_ref().map(Subject::to_string);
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
            });
        }
    }
    callers.sort_by_key(|caller| std::cmp::Reverse((caller.refused, caller.admitted)));
    callers
}

pub fn estimate(calls: Option<u64>) -> String {
    calls.map_or("-".to_owned(), |calls| format!("~{}", number(calls)))
}
