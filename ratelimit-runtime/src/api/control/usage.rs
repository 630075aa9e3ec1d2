//! How one subject stands on the limits that the fleet has met.

use std::collections::BTreeSet;
use std::time::Duration;

use ratelimit_macros::blocking_twin;

use super::Control;
use super::change::Subject;
use super::error::Outcome;
use super::fleet::Allowance;
use super::plans;
use super::reading::{self, Reading};
use super::view::{Known, Sighting, View};
use crate::admission::Admission;
use crate::model::plans::PlanTag;
use crate::model::quota::Rule;
use crate::model::status::{Reason, Status};
use crate::steering::record::Mode;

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
#[derive(Default)]
struct Row<'a> {
    quotas: Vec<Known>,
    /// The plan that is known to give them.
    plan: Option<String>,
    /// The subject may also have an unlimited quota under this name.
    unlimited: Option<&'a Known>,
    /// It is of interest only if it holds something.
    is_former: bool,
}

impl Control {
    /// How the subject stands on each budget of the limits that have subjects. It charges nothing.
    #[blocking_twin(usage_blocking)]
    pub async fn usage(&self, subject: &Subject) -> Outcome<Vec<Usage>> {
        self.read_usage(subject, None).await
    }

    /// [`usage`](Self::usage), for a subject that is on this one of the plans in force.
    #[blocking_twin(usage_on_plan_blocking)]
    pub async fn usage_on_plan(&self, subject: &Subject, plan: &str) -> Outcome<Vec<Usage>> {
        self.read_usage(subject, Some(plan)).await
    }

    async fn read_usage(&self, subject: &Subject, plan: Option<&str>) -> Outcome<Vec<Usage>> {
        let admission = &self.admission()?;
        let view = View::read(admission, "oqks").await?;
        let (mut quotas, spellings) = (view.keyed_quotas(), subject.spellings());
        let seen = Vec::from_iter(
            view.sightings()
                .filter(|seen| spellings.contains(seen.subject)),
        );

        let mut rows = rows_on_plan(admission, plan, &seen, &quotas).await?;
        quotas.retain(|known| rows.iter().all(|row| row.quotas[0].name != known.name));
        for quotas in quotas.chunk_by(|a, b| a.name == b.name) {
            rows.extend(rows_of(quotas, &seen));
        }
        rows.sort_by_cached_key(|row| row.quotas[0].name.clone());
        let budgets: Vec<_> = rows.iter().map(|row| &row.quotas[..]).collect();
        let readings = reading::read(admission, &view, &budgets, &subject.meanings()).await?;

        let (mut usage, mut shown) = (Vec::new(), Vec::new());
        for (row, readings) in rows.iter().zip(readings) {
            // Meanings in clear come first, and are not read for a limit whose keys are all hashed.
            // An override may have moved an unlimited quota onto a budget that has a row of its own.
            if let Some(reading) = readings
                .iter()
                .find(|one| one.is_in_use())
                .or(readings.first())
                && (!row.is_former || reading.is_in_use())
                && !shown.contains(&reading.charge.budget)
            {
                shown.push(reading.charge.budget);
                usage.extend(describe(row, reading, &view, &seen));
            }
        }
        Ok(usage)
    }
}

/// The rows for the plan that was named, or else for the only one that the subject has been seen on.
async fn rows_on_plan<'a>(
    admission: &Admission,
    typed: Option<&str>,
    seen: &[Sighting<'_>],
    reported: &[Known],
) -> Outcome<Vec<Row<'a>>> {
    let mut tags = seen
        .iter()
        .map(|seen| seen.plan)
        .filter(|&tag| tag != PlanTag::NONE);
    let seen_on = tags
        .next()
        .filter(|&first| tags.all(|other| other == first));
    let Some(tag) = typed.map(|typed| PlanTag::of(typed.trim())).or(seen_on) else {
        return Ok(Vec::new());
    };
    let all = plans::in_force(admission).await?;
    if let Some(all) = &all
        && let Some(entry) = all.entries().iter().find(|entry| entry.tag == tag)
    {
        let quotas = plans::quotas_of(all.of_plan(&entry.plan), reported);
        let row = |known| Row {
            quotas: vec![known],
            plan: Some(entry.plan.clone()),
            ..Row::default()
        };
        return Ok(quotas.into_iter().map(row).collect());
    }
    typed.map_or(Ok(Vec::new()), |typed| {
        Err(plans::unknown_plan(typed, all.as_ref()))
    })
}

/// The rows for the quotas of one name.
fn rows_of<'a>(quotas: &'a [Known], seen: &[Sighting]) -> Vec<Row<'a>> {
    let is_unlimited = |known: &Known| known.rule.is_unlimited();
    let seen = || seen.iter().filter(|seen| seen.name == quotas[0].name);
    let seen_unlimited = seen().filter(|seen| seen.limit == u64::MAX).count();
    let has_a_number = seen().count() > 0 && seen_unlimited == 0;
    let unlimited = quotas
        .iter()
        .find(|known| is_unlimited(known) && !has_a_number);

    let mut rows = Vec::new();
    for plans in quotas.chunk_by(Known::shares_budget) {
        let rule = plans[0].rule;
        if rule.is_unlimited() {
            if seen_unlimited > 0 || quotas.iter().all(is_unlimited) {
                rows.push(Row {
                    quotas: plans.to_vec(),
                    ..Row::default()
                });
            }
            continue;
        }
        let has = |limit| plans.iter().any(|known| known.rule.limit == limit);
        let is_here = |seen: &&Sighting| {
            seen.window
                .map_or(has(seen.limit), |one| one == rule.window_id())
        };
        let mut own = Vec::new();
        for number in BTreeSet::from_iter(seen().filter(is_here).map(|seen| seen.limit)) {
            let listed = plans.iter().filter(|known| known.rule.limit == number);
            own.extend(listed.cloned());
            // A process reports only its most recent quotas, and a customer may have their own.
            if !has(number) {
                let mut known = plans[0].clone();
                known.rule = rule.with_limit(number);
                own.push(known);
            }
        }
        rows.push(Row {
            plan: None,
            unlimited: unlimited.filter(|_| own.is_empty()),
            is_former: own.is_empty() && seen_unlimited > 0,
            quotas: if own.is_empty() { plans.to_vec() } else { own },
        });
    }
    rows
}

fn describe(row: &Row, reading: &Reading, view: &View, seen: &[Sighting]) -> Option<Usage> {
    let Reading {
        charge,
        in_force,
        answer,
    } = reading;
    let (mut answer, quota) = (*answer, row.quotas.last()?.allowance());
    let plans = || row.quotas.iter().chain(row.unlimited);
    let is_limit_known = plans().all(|known| {
        let mut other = reading::as_coded(known, reading.subject());
        view.renumber(&mut other);
        let size = |rule: Rule| (rule.limit, rule.capacity);
        size(other.charge.rule) == size(charge.rule)
    });
    let mut other_quotas: Vec<_> = plans().map(Known::allowance).collect();
    other_quotas.retain(|other| other.rule != quota.rule);
    other_quotas.dedup_by_key(|other| other.rule);

    let paused_for = answer.pause_ends() - answer.at;
    if !is_limit_known {
        answer.retry_after = paused_for;
    }
    let status = Status::new(charge, &answer);
    let block = in_force.blocked_for.map(|span| (Reason::Block, span));
    let pause = (status.reason().filter(|_| answer.is_paused)).map(|reason| (reason, paused_for));
    // Usage that ends within a pause never refuses a call by itself.
    let is_spent = status.reason().is_some() && answer.retry_after > paused_for;
    let spent = is_spent.then_some((Reason::Usage, answer.retry_after));
    let causes = [block, pause, spent].into_iter().flatten();

    let seen = || seen.iter().filter(|seen| seen.name == charge.budget.name);
    let is_refusal = |seen: &&Sighting| {
        let is_here = seen.window.is_none_or(|one| one == quota.rule.window_id());
        seen.is_refused && !seen.is_blocked && is_here
    };
    let refusals = || seen().filter(is_refusal);
    Some(Usage {
        plan: row.plan.clone(),
        quota,
        other_quotas,
        is_limit_known,
        causes: causes
            .map(|(reason, span)| (reason, span.duration()))
            .collect(),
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
