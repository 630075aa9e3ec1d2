//! The shapes of `--json`. The manual lists them, so a field may be added but never changed.

use std::time::Duration;

use ratelimit_runtime::control::{
    Applied, AppliedPlans, Change, Counts, Effect, Finding, Fleet, HeavySubject, Limit, Process,
    Subject, Usage,
};
use ratelimit_runtime::{Alert, ErrorKind, Plans, Quota};
use serde_json::{Value, json};

use crate::text::{moment, word};

fn list<T>(items: &[T], shape: impl Fn(&T) -> Value) -> Value {
    items.iter().map(shape).collect()
}

pub fn fleet(fleet: &Fleet) -> Value {
    json!({
        "now": moment(fleet.now),
        "interval_seconds": fleet.interval.as_secs(),
        "last_loss": fleet.last_loss.map(moment),
        "uncharged": fleet.uncharged,
        "processes": list(&fleet.processes, process),
        "limits": list(&fleet.limits, limit),
    })
}

fn process(process: &Process) -> Value {
    json!({ "name": process.name })
}

fn limit(limit: &Limit) -> Value {
    let heavy = |heavy: &HeavySubject| json!({ "subject": heavy.subject.to_string(), "estimated_calls": heavy.estimated_calls, "blocked": heavy.is_blocked });
    json!({
        "name": limit.name,
        "quotas": list(&limit.quotas, |one| json!({ "quota": one.to_string(), "shadow": one.is_shadow() })),
        "processes": limit.processes,
        "waiting": limit.waiting,
        "calls": counts(&limit.history.iter().copied().sum()),
        "history": list(&limit.history, counts),
        "most_admitted": list(&limit.most_admitted, heavy),
        "most_refused": list(&limit.most_refused, heavy),
    })
}

fn counts(counts: &Counts) -> Value {
    json!({
        "admitted": counts.admitted(),
        "would_refuse": counts.would_refuse(),
        "refused": counts.refused(),
        "blocked": counts.blocked(),
        "unavailable": counts.refused_as(ErrorKind::Unavailable),
        "overloaded": counts.refused_as(ErrorKind::Overloaded),
    })
}

pub fn usage(usage: &[Usage]) -> Value {
    let seconds = |span: Duration| (!span.is_zero()).then_some(span.as_secs_f64());
    list(usage, |usage| {
        let Usage {
            quota,
            status,
            other_quotas,
            ..
        } = usage;
        let has_limit = usage.is_limit_known && status.limit() != u64::MAX;
        let quotas = other_quotas.iter().chain([quota]).map(ToString::to_string);
        json!({
            "name": status.name(),
            "plan": usage.plan,
            "quota": other_quotas.is_empty().then(|| quota.to_string()),
            "quotas": Value::from_iter(quotas),
            "shadow": quota.is_shadow(),
            "mode": usage.mode.map(word),
            "overridden": usage.is_overridden,
            "seen": usage.is_seen,
            "limit_known": usage.is_limit_known,
            "limit": has_limit.then(|| status.limit()),
            "used": status.used(),
            "remaining": has_limit.then(|| status.remaining()),
            "reason": status.reason().map(word),
            "causes": list(&usage.causes, |&(reason, span)| json!({ "reason": word(reason), "seconds": span.as_secs_f64() })),
            "recent_refusals": usage.recent_refusals,
            "refused_cost": usage.refused_cost,
            "window_seconds": seconds(status.window()),
            "reset_after_seconds": seconds(status.reset_after()),
            "retry_after_seconds": status.retry_after().and_then(seconds),
        })
    })
}

pub fn changes(changes: &[Change]) -> Value {
    list(changes, |change| {
        let (limit, mode) = match change.effect {
            Effect::Limit(limit) => (Some(limit), None),
            Effect::Mode(mode) => (None, Some(word(mode))),
            _ => (None, None),
        };
        json!({
            "effect": word(change.effect),
            "limit": limit,
            "mode": mode,
            "version": match change.effect { Effect::Plans(version) => Some(version), _ => None },
            "name": change.name,
            "per": change.per,
            "plan": change.plan,
            "subject": change.subject.as_ref().map(Subject::to_string),
            "at": moment(change.at),
            "until": change.until.map(moment),
            "author": change.author,
            "reason": change.reason,
        })
    })
}

pub fn applied(applied: &Applied) -> Value {
    json!({
        "limits": applied.limits,
        "subject": applied.subject.as_ref().map(Subject::to_string),
        "warnings": applied.warnings,
        "obeying": applied.obeying,
        "lagging": list(&applied.lagging, process),
    })
}

fn quotas(quotas: &[Quota]) -> Value {
    list(quotas, |quota| quota.to_string().into())
}

pub fn plans(plans: &Plans) -> Value {
    let mut by_name = json!({});
    for (plan, limit) in plans.limits() {
        by_name[plan][limit] = quotas(&plans.quotas(plan, limit));
    }
    json!({ "version": plans.version(), "plans": by_name })
}

pub fn applied_plans(version: u64, outcome: &AppliedPlans) -> Value {
    let mut json = applied(&outcome.applied);
    json["version"] = version.into();
    json["previous_version"] = outcome.previous_version.into();
    json["differences"] = list(&outcome.differences, |one| {
        let (before, after) = (quotas(&one.before), quotas(&one.after));
        json!({ "plan": one.plan, "limit": one.limit, "before": before, "after": after })
    });
    json
}

pub fn alert(alert: &Alert) -> Value {
    json!({
        "id": alert.id(),
        "name": alert.name(),
        "subject": alert.subject().to_string(),
        "percent": alert.percent(),
        "used": alert.used(),
        "limit": alert.limit(),
        "resets_at": moment(alert.resets_at()),
    })
}

pub fn findings(findings: &[Finding]) -> Value {
    list(findings, |finding| {
        json!({
            "check": finding.check,
            "level": word(finding.level),
            "detail": finding.detail,
            "fix": finding.fix,
        })
    })
}
