//! Which quotas a change is for.

use ratelimit_quota::parse_count;

use super::change::{Override, Plans, Subject};
use super::error::ControlErrorKind::{Ambiguous, Invalid, NotFound};
use super::error::{ControlError, require};
use super::plans;
use super::view::{Known, View, find_name};
use crate::admission::Admission;
use crate::model::plans::PlanTag;
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::steering::record::{Callers, Record};
use crate::telemetry::sample::Keys;

/// The quotas that a change to this name and subject would touch.
pub(super) fn targets(
    view: &View,
    name: Option<&str>,
    subject: Option<&Subject>,
) -> Result<Vec<Known>, ControlError> {
    let mut quotas = view.quotas();
    if let Some(typed) = name {
        let name = find_name(typed, quotas.iter().map(|known| known.name.as_str()))?.to_owned();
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

/// The same for a change to one of the plans in force. `None` if it names no plan, but a quota.
pub(super) async fn targets_on_plan(
    admission: &Admission,
    view: &View,
    change: &Override,
) -> Result<Option<Vec<Known>>, ControlError> {
    let (Plans::One(typed), Some(name)) = (&change.plans, &change.name) else {
        return Ok(None);
    };
    let Some(all) = plans::in_force(admission).await? else {
        return Ok(None);
    };
    let mut quotas = match all.of_plan(typed.trim()) {
        [] if Rule::parse(typed).is_some() || parse_count(typed).is_ok() => return Ok(None),
        [] => return Err(plans::unknown_plan(typed, Some(&all))),
        entries => plans::quotas_of(entries, &view.quotas()),
    };
    let name = find_name(name, quotas.iter().map(|known| known.name.as_str()))?.to_owned();
    quotas.retain(|known| known.name == name);
    Ok(Some(quotas))
}

pub(super) fn keep_window(quotas: &mut Vec<Known>, per: &str) -> Result<Micros, ControlError> {
    let window = Rule::parse_window(per);
    if !quotas
        .iter()
        .any(|known| Some(known.allowance.rule.window_id()) == window)
    {
        let error = ControlError::new(NotFound, format_args!("the limit has no window of {per:?}"));
        return Err(error.among(quotas.iter().map(|known| known.allowance)));
    }
    quotas.retain(|known| Some(known.allowance.rule.window_id()) == window);
    Ok(window.unwrap_or_default())
}

/// Fills in the window and the callers that a number is for. One number cannot be meant for both a
/// second and a day, and is seldom meant for every plan.
pub(super) fn aim_number(
    quotas: &[Known],
    change: &Override,
    record: &mut Record,
) -> Result<(), ControlError> {
    let (unlimited, mut limited): (Vec<_>, Vec<_>) =
        (quotas.iter().cloned()).partition(|known| known.allowance.rule.is_unlimited());
    let list = |quotas: &[Known]| Vec::from_iter(quotas.iter().map(|known| known.allowance));
    let has_both = matches!(change.plans, Plans::One(_)) && change.subject.is_some();
    require(!has_both, "give a subject or a plan, and not both")?;
    if let Plans::One(typed) = &change.plans
        && quotas.iter().any(|one| one.plan != PlanTag::NONE)
    {
        record.plan = Some(Callers::OnPlan(typed.trim().to_owned()));
    } else if let Plans::One(typed) = &change.plans {
        let rule = Rule::parse(typed);
        let plan = parse_count(typed).ok().or(rule.map(|rule| rule.limit));
        let is_it = |known: &Known| {
            let own = known.allowance.rule;
            Some(own.limit) == plan && rule.is_none_or(|rule| rule.window_id() == own.window_id())
        };
        if !quotas.iter().any(is_it) {
            let message = format!("no caller has a quota of {typed:?}");
            return Err(ControlError::new(NotFound, message).among(list(quotas)));
        }
        limited.retain(|known| plan == Some(u64::MAX) || is_it(known));
        record.plan = plan.map(Callers::WithLimit);
    }
    let rule = match (&change.per, limited.is_empty()) {
        (Some(per), true) => Rule::parse(&format!("1/{per}")),
        (Some(per), false) => keep_window(&mut limited, per).map(|_| None)?,
        (None, _) => None,
    };
    let Some(rule) = rule.or(limited.last().map(|known| known.allowance.rule)) else {
        let message = "that limit's quota is unlimited, so say which window the number is per";
        return Err(ControlError::new(Invalid, message));
    };
    if (limited.iter()).any(|other| other.allowance.rule.window_id() != rule.window_id()) {
        let message = "the limit has several windows, so say which one the number is per";
        return Err(ControlError::new(Ambiguous, message).among(list(&limited)));
    }
    let plans = [&limited[..], &unlimited].concat();
    let is_aimed = change.subject.is_some() || change.plans != Plans::Unsaid;
    let number = |known: &Known| known.allowance.rule.limit;
    if !is_aimed && plans.iter().any(|other| number(other) != number(&plans[0])) {
        let message = "callers pass several numbers, so name a subject, one plan or all plans";
        return Err(ControlError::new(Ambiguous, message).among(list(&plans)));
    }
    // The name may have other windows, which no process has reported yet.
    record.window = Some(rule.window_id());
    record.rule = (is_aimed || limited.is_empty()).then_some(rule);
    Ok(())
}
