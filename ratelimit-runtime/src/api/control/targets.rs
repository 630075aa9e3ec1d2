//! Which quotas a change is for.

use std::collections::BTreeSet;

use ratelimit_quota::parse_count;

use super::change::{Override, Plans, Subject};
use super::error::ControlErrorKind::{Ambiguous, Invalid, NotFound};
use super::error::{Outcome, require};
use super::plans;
use super::view::Known;
use crate::admission::Admission;
use crate::model::plans::PlanTag;
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::steering::record::{Callers, Effect, Record};
use crate::telemetry::sample::Keys;

/// Those of the quotas that a change to this name and subject would touch.
pub(super) fn targets(
    mut quotas: Vec<Known>,
    name: Option<&str>,
    subject: Option<&Subject>,
) -> Outcome<Vec<Known>> {
    if let Some(typed) = name {
        let name = find_name(typed, quotas.iter().map(|known| known.name.as_str()))?;
        quotas.retain(|known| known.name == name);
    }
    if let Some(subject) = subject {
        require(
            subject.0.len() <= 65_536,
            "the subject is longer than 65,536 bytes",
        )?;
        quotas.retain(|known| known.keys != Keys::None);
        require(
            name.is_none() || !quotas.is_empty(),
            "that limit has no key, so it has no subjects",
        )?;
    }
    Ok(quotas)
}

/// The quotas of the plan in force that a change names, or else those that were `reported`.
pub(super) async fn candidates(
    admission: &Admission,
    reported: Vec<Known>,
    change: &Override,
) -> Outcome<Vec<Known>> {
    if let (Plans::One(typed), Some(_)) = (&change.plans, &change.name)
        && let Some(all) = plans::in_force(admission).await?
    {
        match all.of_plan(typed.trim()) {
            // It names no plan, but a quota.
            [] if Rule::parse(typed).is_some() || parse_count(typed).is_ok() => {}
            [] => return Err(plans::unknown_plan(typed, Some(&all))),
            entries => return Ok(plans::quotas_of(entries, &reported)),
        }
    }
    Ok(reported)
}

/// The one of `names` that was meant: itself, or else the only one that ends in it, in any case.
pub(super) fn find_name<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Outcome<String> {
    let (names, typed) = (BTreeSet::from_iter(names), typed.trim());
    let lower = typed.to_lowercase();
    let ends_in_it = |name: &&&str| {
        let name = name.to_lowercase();
        (name.strip_suffix(&lower)).is_some_and(|path| path.is_empty() || path.ends_with("::"))
    };
    match &Vec::from_iter(names.iter().filter(ends_in_it))[..] {
        _ if names.contains(typed) => Ok(typed.to_owned()),
        [name] => Ok(name.to_string()),
        [] => Err(NotFound
            .because(format!("no limit is called {typed:?}"))
            .among(&names)),
        all => Err(Ambiguous
            .because(format!("several limits are called {typed:?}"))
            .among(all)),
    }
}

/// The window that was typed, which one of the rules must have.
fn find_window(rules: &[Rule], per: &str) -> Outcome<Micros> {
    let is_there = |window: &Micros| rules.iter().any(|rule| rule.window_id() == *window);
    (Rule::parse_window(per).filter(is_there)).ok_or_else(|| {
        NotFound
            .because(format!("the limit has no window of {per:?}"))
            .among(rules)
    })
}

/// Fills in the window and the callers that a change is for.
pub(super) fn aim(quotas: &mut Vec<Known>, change: &Override, record: &mut Record) -> Outcome<()> {
    let rules = Vec::from_iter(quotas.iter().map(|known| known.rule));
    if let Effect::Limit(_) = change.effect {
        let is_on_plan = quotas.iter().any(|known| known.plan != PlanTag::NONE);
        return aim_number(&rules, is_on_plan, change, record);
    }
    require(
        change.plans == Plans::Unsaid,
        "only a number can be set for a plan",
    )?;
    if let Some(per) = &change.per {
        let window = record.window.insert(find_window(&rules, per)?);
        quotas.retain(|known| known.rule.window_id() == *window);
    }
    Ok(())
}

/// One number cannot be meant for both a second and a day, and is seldom meant for every plan.
fn aim_number(
    rules: &[Rule],
    is_on_plan: bool,
    change: &Override,
    record: &mut Record,
) -> Outcome<()> {
    let (unlimited, mut limited): (Vec<Rule>, Vec<Rule>) =
        rules.iter().partition(|rule| rule.is_unlimited());
    if let Plans::One(typed) = &change.plans {
        require(
            change.subject.is_none(),
            "give a subject or a plan, and not both",
        )?;
        record.plan = Some(if is_on_plan {
            Callers::OnPlan(typed.trim().to_owned())
        } else {
            let quota = Rule::parse(typed);
            let number = parse_count(typed).ok().or(quota.map(|quota| quota.limit));
            let is_it = |rule: &Rule| {
                Some(rule.limit) == number
                    && quota.is_none_or(|quota| quota.window_id() == rule.window_id())
            };
            let Some(found) = rules.iter().find(|rule| is_it(rule)) else {
                return Err(NotFound
                    .because(format!("no caller has a quota of {typed:?}"))
                    .among(rules));
            };
            limited.retain(|rule| found.limit == u64::MAX || is_it(rule));
            Callers::WithLimit(found.limit)
        });
    }
    if let Some(per) = change.per.as_ref().filter(|_| !limited.is_empty()) {
        let window = find_window(&limited, per)?;
        limited.retain(|rule| rule.window_id() == window);
    }
    let of_window = || Rule::parse(&format!("1/{}", change.per.as_ref()?));
    let Some(rule) = limited.last().copied().or_else(of_window) else {
        let message = "that limit's quota is unlimited, so say which window the number is per";
        return Err(Invalid.because(message));
    };
    if limited
        .iter()
        .any(|other| other.window_id() != rule.window_id())
    {
        let message = "the limit has several windows, so say which one the number is per";
        return Err(Ambiguous.because(message).among(limited));
    }
    let plans = [&limited[..], &unlimited].concat();
    let is_aimed = change.subject.is_some() || change.plans != Plans::Unsaid;
    if !is_aimed && plans.iter().any(|other| other.limit != plans[0].limit) {
        let message = "callers pass several numbers, so name a subject, one plan or all plans";
        return Err(Ambiguous.because(message).among(plans));
    }
    // The name may have other windows, which no process has reported yet.
    record.window = Some(rule.window_id());
    record.rule = (is_aimed || limited.is_empty()).then_some(rule);
    Ok(())
}
