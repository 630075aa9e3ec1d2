//! Reads the fleet's plans, and replaces them.

use std::collections::BTreeSet;

use ratelimit_macros::blocking_twin;

use super::Control;
use super::change::Applied;
use super::commit::await_obedience;
use super::error::ControlErrorKind::{Invalid, NotFound, Unavailable};
use super::error::{ControlError, Outcome};
use super::view::{Known, View};
use crate::admission::Admission;
use crate::model::plans::{Entry, Head, Plans};
use crate::model::quota::Quota;
use crate::steering::plans::{Step, Transfer};
use crate::steering::record::{Callers, Effect, Record};
use crate::store::board::{BoardRequest, PlansRequest};
use crate::telemetry::sample::Keys;

/// New plans to [`apply`](super::Control::apply_plans).
#[derive(Clone, Debug)]
#[must_use]
pub struct NewPlans {
    plans: Plans,
    force: bool,
    reason: String,
}

impl NewPlans {
    /// Their version has to be higher than the one in force.
    pub fn new(plans: Plans) -> Self {
        Self {
            plans,
            force: false,
            reason: String::new(),
        }
    }

    /// Whether they may drop a plan or a limit that has been called within its longest window and 15
    /// minutes. Such calls are then refused as invalid.
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Why, for the log, in up to 1,024 bytes.
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.reason = reason.into();
        self
    }
}

/// What came of new plans.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AppliedPlans {
    /// The version that was in force. If it is their own, they were in force already.
    pub previous_version: Option<u64>,
    /// In the order of their plans, then of their limits.
    pub differences: Vec<PlanDifference>,
    /// Which processes obey them.
    pub applied: Applied,
}

/// How new plans changed one limit of one plan.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanDifference {
    /// The plan's name.
    pub plan: String,
    /// The limit's name.
    pub limit: String,
    /// Empty if it was added.
    pub before: Vec<Quota>,
    /// Empty if it was dropped.
    pub after: Vec<Quota>,
}

impl Control {
    /// The plans in force, if any have been applied or brought by a process.
    #[blocking_twin(plans_blocking)]
    pub async fn plans(&self) -> Outcome<Option<Plans>> {
        let admission = &self.admission()?;
        in_force(admission).await
    }

    /// Puts new plans in force, and logs that. Applying those in force again changes nothing.
    #[blocking_twin(apply_plans_blocking)]
    pub async fn apply_plans(&self, plans: NewPlans) -> Outcome<AppliedPlans> {
        let admission = &self.admission_to_change(&plans.reason)?;
        let mut old = in_force(admission).await?;
        for _ in 0..Transfer::TRIES {
            if let Some(applied) = self.try_to_apply(admission, &plans, old.as_ref()).await? {
                return Ok(applied);
            }
            let version = old.as_ref().map(Plans::version);
            old = in_force(admission).await?;
            // If Redis has lost data, it no longer knows which plans are in use.
            if old.as_ref().map(Plans::version) <= version {
                break;
            }
        }
        Err(overtaken())
    }

    /// `None` if the `old` plans are no longer in force by the time that the new ones are stored.
    async fn try_to_apply(
        &self,
        admission: &Admission,
        new: &NewPlans,
        old: Option<&Plans>,
    ) -> Outcome<Option<AppliedPlans>> {
        let plans = &new.plans;
        let previous_version = old.map(Plans::version);
        let is_in_force = old == Some(plans);
        if let Some(version) =
            previous_version.filter(|&old| old >= plans.version() && !is_in_force)
        {
            let what = if version == plans.version() {
                " with other contents"
            } else {
                ""
            };
            let message = format!(
                "version {version} is in force{what}; give these plans a higher version than that"
            );
            return Err(Invalid.because(message));
        }
        let differences = differences(old, plans);
        let view = View::read(admission, "ou").await?;
        if !new.force {
            keep_what_is_used(&differences, &view)?;
        }
        let transfer = Transfer::publish(
            plans.clone(),
            old.map(Plans::head),
            &self.author,
            &new.reason,
        );
        let revision = match is_in_force {
            true => view.revision,
            false => match run(admission, transfer).await? {
                Step::Published(revision) => revision,
                _ => return Ok(None),
            },
        };
        let mut applied = await_obedience(admission, revision).await?;
        // A process may have brought a higher version, or put back one that Redis had lost.
        if head(admission).await? != Some(plans.head()) {
            return Err(overtaken());
        }
        let limits = BTreeSet::from_iter(differences.iter().map(|one| one.limit.clone()));
        applied.limits = limits.into_iter().collect();
        applied.warnings = overridden(&differences, &view);
        Ok(Some(AppliedPlans {
            previous_version,
            differences,
            applied,
        }))
    }
}

async fn run(admission: &Admission, mut transfer: Transfer) -> Outcome<Step> {
    loop {
        let reply = admission.store.ask_board(transfer.request()).await?;
        match transfer.advance(reply) {
            Step::More(rest) => transfer = rest,
            end => return Ok(end),
        }
    }
}

async fn head(admission: &Admission) -> Outcome<Option<Head>> {
    let reply = admission
        .store
        .ask_board(BoardRequest::Plans(PlansRequest::Head))
        .await?;
    Ok(Head::parse(&reply))
}

fn overtaken() -> ControlError {
    Unavailable.because("the plans changed meanwhile, so look at them and try again")
}

pub(super) async fn in_force(admission: &Admission) -> Outcome<Option<Plans>> {
    admission.offer_plans();
    for _ in 0..Transfer::TRIES {
        let Some(head) = head(admission).await? else {
            return Ok(None);
        };
        match run(admission, Transfer::fetch(head)).await? {
            Step::Fetched(plans) => return Ok(Some(plans)),
            Step::Unreadable(Head { version, .. }) => {
                let message = format!("version {version} of the plans needs a later release");
                return Err(Invalid.because(message));
            }
            _ => {}
        }
    }
    Err(overtaken())
}

fn differences(old: Option<&Plans>, new: &Plans) -> Vec<PlanDifference> {
    let names = BTreeSet::from_iter(old.into_iter().flat_map(Plans::limits).chain(new.limits()));
    let compare = |(plan, limit): (&str, &str)| PlanDifference {
        before: old.map(|old| old.quotas(plan, limit)).unwrap_or_default(),
        after: new.quotas(plan, limit),
        plan: plan.to_owned(),
        limit: limit.to_owned(),
    };
    let all = names.into_iter().map(compare);
    all.filter(|one| one.before != one.after).collect()
}

fn keep_what_is_used(differences: &[PlanDifference], view: &View) -> Outcome<()> {
    let used = BTreeSet::from_iter(view.lines('u').filter_map(|line| line.split_once('\t')));
    let mut dropped = (differences.iter())
        .filter(|one| one.after.is_empty() && used.contains(&(&*one.plan, &*one.limit)));
    let Some(PlanDifference { plan, limit, .. }) = dropped.next() else {
        return Ok(());
    };
    let others = match dropped.count() {
        0 => String::new(),
        count => format!(", and {count} more in use"),
    };
    let message = format!(
        "these plans drop the limit {limit:?} of the plan {plan:?}, which is in use{others}; such \
         calls would be refused, so keep it, or force the change"
    );
    Err(Invalid.because(message))
}

/// A warning for each limit whose new number an override for all of a plan's subjects may hide.
fn overridden(differences: &[PlanDifference], view: &View) -> Vec<String> {
    let mut overrides = view.overrides();
    overrides.retain(|one| one.subject.is_none() && matches!(one.effect, Effect::Limit(_)));
    let hides = |one: &Record, new: &PlanDifference| {
        let is_for_another = matches!(&one.plan, Some(Callers::OnPlan(plan)) if *plan != new.plan);
        one.name.as_ref() == Some(&new.limit) && !is_for_another
    };
    let hidden = (differences.iter()).filter(|new| overrides.iter().any(|one| hides(one, new)));
    let warn = |name| format!("an override of {name:?} comes before its plans until you unset it");
    let names = BTreeSet::from_iter(hidden.map(|new| &new.limit));
    names.into_iter().map(warn).collect()
}

/// A plan's quotas, as if processes had reported them.
pub(super) fn quotas_of(entries: &[Entry], reported: &[Known]) -> Vec<Known> {
    let mut quotas = Vec::new();
    for entry in entries {
        let of_name = || reported.iter().filter(|known| known.name == entry.limit);
        for &(_, mut rule) in entry.quotas.iter() {
            // A caller's zone makes a day or a week a calendar period.
            let zoned = of_name().map(|known| known.rule).find(|other| {
                other.is_calendar() && !rule.is_calendar() && other.window_id() == rule.window_id()
            });
            if let Some(zoned) = zoned.filter(|_| rule.ends_at_once()) {
                rule = zoned.with_limit(rule.limit);
            }
            let like = of_name().next();
            quotas.push(Known {
                name: entry.limit.clone(),
                keys: like.map_or(Keys::Clear, |known| known.keys),
                plan: entry.tag,
                rule,
                is_shadow: like.is_some() && of_name().all(|known| known.is_shadow),
                has_lockout: !rule.is_slots() && of_name().any(|known| known.has_lockout),
            });
        }
    }
    quotas
}

pub(super) fn unknown_plan(typed: &str, plans: Option<&Plans>) -> ControlError {
    let names = plans
        .into_iter()
        .flat_map(Plans::limits)
        .map(|(plan, _)| plan);
    NotFound
        .because(format!("no plan is called {typed:?}"))
        .among(names)
}
