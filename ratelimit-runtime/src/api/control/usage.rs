//! How one subject stands on the limits that the fleet has met.

use std::time::Duration;

use super::change::Subject;
use super::error::ControlError;
use super::fleet::Allowance;
use super::plans;
use super::reading::{self, Reading};
use super::view::{Known, Sighting, View};
use crate::admission::Admission;
use crate::model::key;
use crate::model::operation::Answer;
use crate::model::plans::PlanTag;
use crate::model::quota::Rule;
use crate::model::status::{Reason, Status};
use crate::steering::overrides::{InForce, Table};
use crate::steering::record::Mode;
use crate::telemetry::sample::Keys;

/// How a subject stands on one budget.
///
/// A store knows what a subject has used, and not which plan it is on. That shows only in its
/// recent calls, so look at [`is_limit_known`](Self::is_limit_known) before you show a verdict.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Usage {
    /// The one of the [`Plans`](crate::Plans) that gives the quota, if it is known.
    pub plan: Option<String>,
    /// The quota in the code. If the subject's plan is unknown, it is the largest that has a number.
    pub quota: Allowance,
    /// The other quotas that the subject may have. Empty if its plan is known.
    pub other_quotas: Vec<Allowance>,
    /// The limit's name, its number with any override, the usage, and why a call would be refused.
    pub status: Status,
    /// Whether the plan is known, or an override gives every plan one number. If not, the limit and
    /// the remainder in `status` are only those of `quota`, and the usage is never given as a reason.
    pub is_limit_known: bool,
    /// All that would refuse a call now, each with how long it lasts. A block comes first.
    pub causes: Vec<(Reason, Duration)>,
    /// How long until the whole budget is free again, leaving any block aside.
    pub resets_after: Duration,
    /// The mode that an override has set.
    pub mode: Option<Mode>,
    /// Whether an override has set the number.
    pub is_overridden: bool,
    /// Whether the subject has usage or a pause here, or has been seen calling in the last minute.
    pub is_seen: bool,
    /// An estimate of the calls that this budget refused it in the last minute.
    pub recent_refusals: u64,
    /// The cost of the last of those.
    pub refused_cost: Option<u64>,
}

/// One budget, with the quotas that the subject may have on it, smallest first.
struct Row<'a> {
    quotas: Vec<Known>,
    /// The subject may also have an unlimited quota under this name.
    unlimited: Option<&'a Known>,
    /// It is of interest only if it holds something.
    is_former: bool,
}

pub(super) async fn of(
    admission: &Admission,
    view: &View,
    subject: &Subject,
    plan: Option<&str>,
) -> Result<Vec<Usage>, ControlError> {
    let meanings = key::Subject::meanings(&subject.0);
    let spellings: Vec<_> = meanings.iter().map(key::Subject::spelling).collect();
    let mut seen: Vec<_> = view.sightings().collect();
    seen.retain(|seen| spellings.iter().any(|one| one == seen.subject));
    let mut quotas = view.quotas();
    quotas.retain(|known| known.keys != Keys::None);
    let table = reading::table(view.overrides());

    let (plan, on_plan) = quotas_on_plan(admission, plan, &seen, &quotas).await?;
    quotas.retain(|known| on_plan.iter().all(|own| own.name != known.name));
    let mut rows = Vec::from_iter(on_plan.into_iter().map(|known| Row {
        quotas: vec![known],
        unlimited: None,
        is_former: false,
    }));
    for quotas in quotas.chunk_by(|a, b| a.name == b.name) {
        rows.extend(rows_of(quotas, &seen));
    }
    rows.sort_by(|a, b| a.quotas[0].name.cmp(&b.quotas[0].name));
    let budgets: Vec<_> = rows.iter().map(|row| &row.quotas[..]).collect();
    let readings = reading::read(admission, &table, view.now, &budgets, &meanings).await?;

    let mut usage = Vec::<(Usage, key::Budget)>::new();
    for (row, readings) in rows.iter().zip(readings) {
        let is_hashed = row.quotas.iter().all(|known| known.keys == Keys::Hashed);
        let is_likely =
            |one: &&Reading| one.limit.charge.budget.subject().has_digest() == is_hashed;
        let meant =
            (readings.iter().find(|one| one.is_in_use())).or(readings.iter().find(is_likely));
        let Some(reading) = meant.or(readings.first()) else {
            continue;
        };
        // An override may have moved an unlimited quota onto a budget that has a row of its own.
        let budget = reading.limit.charge.budget;
        if (!row.is_former || reading.is_in_use()) && usage.iter().all(|(_, own)| *own != budget) {
            usage.extend(
                describe(row, reading, &table, view, &seen, plan.as_deref())
                    .map(|one| (one, budget)),
            );
        }
    }
    Ok(usage.into_iter().map(|(usage, _)| usage).collect())
}

/// The plan that was named, or else the only one that the subject has been seen on, with its quotas.
async fn quotas_on_plan(
    admission: &Admission,
    typed: Option<&str>,
    seen: &[Sighting<'_>],
    reported: &[Known],
) -> Result<(Option<String>, Vec<Known>), ControlError> {
    let mut tags = seen
        .iter()
        .map(|seen| seen.plan)
        .filter(|&tag| tag != PlanTag::NONE);
    let seen_on = tags
        .next()
        .filter(|&first| tags.all(|other| other == first));
    let Some(tag) = typed.map(|typed| PlanTag::of(typed.trim())).or(seen_on) else {
        return Ok(Default::default());
    };
    let all = plans::in_force(admission).await?;
    let found = all.as_ref().and_then(|all| {
        let entry = all.entries().iter().find(|entry| entry.tag == tag)?;
        Some((
            Some(entry.plan.clone()),
            plans::quotas_of(all.of_plan(&entry.plan), reported),
        ))
    });
    match (found, typed) {
        (None, Some(typed)) => Err(plans::unknown_plan(typed, all.as_ref())),
        (found, _) => Ok(found.unwrap_or_default()),
    }
}

/// The rows for the quotas of one name.
fn rows_of<'a>(quotas: &'a [Known], seen: &[Sighting]) -> Vec<Row<'a>> {
    let is_unlimited = |known: &Known| known.allowance.rule.is_unlimited();
    let seen = || seen.iter().filter(|seen| seen.name == quotas[0].name);
    let seen_unlimited = seen().filter(|seen| seen.limit == u64::MAX).count();
    let has_a_number = seen().count() > 0 && seen_unlimited == 0;
    let unlimited = quotas
        .iter()
        .find(|known| is_unlimited(known) && !has_a_number);

    let mut rows = Vec::new();
    for plans in quotas.chunk_by(Known::shares_budget) {
        let rule = plans[0].allowance.rule;
        if rule.is_unlimited() {
            if seen_unlimited > 0 || quotas.iter().all(is_unlimited) {
                rows.push(Row {
                    quotas: plans.to_vec(),
                    unlimited: None,
                    is_former: false,
                });
            }
            continue;
        }
        let has = |limit| {
            plans
                .iter()
                .any(|known| known.allowance.rule.limit == limit)
        };
        let is_here = |seen: &&Sighting| {
            seen.window
                .map_or(has(seen.limit), |one| one == rule.window_id())
        };
        let mut numbers: Vec<_> = seen().filter(is_here).map(|seen| seen.limit).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let mut own = Vec::new();
        for &number in &numbers {
            let listed = plans
                .iter()
                .filter(|known| known.allowance.rule.limit == number);
            own.extend(listed.cloned());
            // A process reports only its most recent quotas, and a customer may have their own.
            if !has(number) {
                let mut known = plans[0].clone();
                known.allowance.rule = rule.with_limit(number);
                own.push(known);
            }
        }
        rows.push(Row {
            unlimited: unlimited.filter(|_| own.is_empty()),
            is_former: own.is_empty() && seen_unlimited > 0,
            quotas: if own.is_empty() { plans.to_vec() } else { own },
        });
    }
    rows
}

fn describe(
    row: &Row,
    reading: &Reading,
    table: &Table,
    view: &View,
    seen: &[Sighting],
    plan: Option<&str>,
) -> Option<Usage> {
    let Reading {
        limit,
        in_force,
        mut answer,
    } = *reading;
    let (charge, quota) = (&limit.charge, row.quotas.last()?.allowance);
    let plans = || row.quotas.iter().chain(row.unlimited);
    let is_limit_known = plans().all(|known| {
        let mut other = reading::as_coded(known, charge.budget.subject());
        table.renumber(&mut other, &[], view.now);
        let size = |rule: Rule| (rule.limit, rule.capacity);
        size(other.charge.rule) == size(charge.rule)
    });
    let mut other_quotas: Vec<_> = plans().map(|known| known.allowance).collect();
    other_quotas.retain(|other| other.rule != quota.rule);
    other_quotas.dedup_by_key(|other| other.rule);

    let paused_for = answer.pause_ends() - answer.at;
    if !is_limit_known {
        answer.retry_after = paused_for;
    }
    let status = Status::new(charge, &answer);
    let seen = || seen.iter().filter(|seen| seen.name == charge.budget.name);
    let is_refusal = |seen: &&Sighting| {
        let is_here = seen.window.is_none_or(|one| one == quota.rule.window_id());
        seen.is_refused && !seen.is_blocked && is_here
    };
    let refusals = || seen().filter(is_refusal);
    let is_on_plan = row.quotas.iter().any(|known| known.plan != PlanTag::NONE);
    Some(Usage {
        plan: plan.filter(|_| is_on_plan).map(str::to_owned),
        quota,
        other_quotas,
        is_limit_known,
        causes: causes(&status, &answer, &in_force),
        resets_after: status.reset_after(),
        status: status.unless_blocked(in_force.blocked_for),
        mode: in_force.mode,
        is_overridden: charge.rule != quota.rule,
        is_seen: reading.is_in_use() || seen().next().is_some(),
        recent_refusals: refusals()
            .map(|seen| seen.calls)
            .fold(0, u64::saturating_add),
        refused_cost: refusals().next().and_then(|seen| seen.cost),
    })
}

/// `status` leaves out any block. Usage that ends within a pause never refuses a call by itself.
fn causes(status: &Status, answer: &Answer, in_force: &InForce) -> Vec<(Reason, Duration)> {
    let paused_for = answer.pause_ends() - answer.at;
    let block = in_force.blocked_for.map(|span| (Reason::Block, span));
    let pause = (status.reason().filter(|_| answer.is_paused)).map(|reason| (reason, paused_for));
    let is_spent = status.reason().is_some() && answer.retry_after > paused_for;
    let usage = is_spent.then_some((Reason::Usage, answer.retry_after));
    let causes = [block, pause, usage].into_iter().flatten();
    causes
        .map(|(reason, span)| (reason, span.duration()))
        .collect()
}
