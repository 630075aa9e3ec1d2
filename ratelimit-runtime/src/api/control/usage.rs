//! How one subject stands on the limits that the fleet has met.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::future::try_join_all;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::change::Subject;
use super::error::ControlError;
use super::fleet::Allowance;
use super::view::{Known, View};
use crate::admission::Admission;
use crate::model::call::Grant;
use crate::model::key::{self, Budget};
use crate::model::operation::{Action, Charge};
use crate::model::status::{DecidedBy, Status};
use crate::steering::overrides::{Override, Table};
use crate::steering::record::Mode;
use crate::telemetry::sample::Keys;

/// The most names of other processes' limits that this process keeps.
const MAX_NAMES: usize = 65_536;

/// How a subject stands on one quota of one limit.
///
/// A store knows what a subject has used, and not which plan it is on. So a limit whose quota
/// differs between subjects appears once for each, unless the subject has been seen lately.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Usage {
    /// The quota in the code.
    pub quota: Allowance,
    /// The limit's name, its number with any override, the usage, and why a call would be refused.
    pub status: Status,
    /// The mode that an override has set.
    pub mode: Option<Mode>,
    /// Whether an override has set the number.
    pub is_overridden: bool,
}

/// One budget that a typed subject can mean, and how it stands.
pub(super) struct Reading {
    pub charge: Charge,
    pub usage: Usage,
    /// The store holds something for it.
    pub is_in_use: bool,
}

pub(super) async fn of(
    admission: &Admission,
    view: &View,
    subject: &Subject,
) -> Result<Vec<Usage>, ControlError> {
    let meanings = key::Subject::meanings(&subject.0);
    let spellings: Vec<_> = meanings.iter().map(key::Subject::spelling).collect();
    let seen = (view.sightings()).filter(|seen| spellings.iter().any(|one| one == seen.subject));
    let seen: HashSet<_> = seen.map(|seen| (seen.name, seen.limit)).collect();

    let mut quotas = view.quotas();
    quotas.retain(|known| known.keys != Keys::None);
    let is_seen = |known: &Known| seen.contains(&(known.name.clone(), known.allowance.rule.limit));
    let plans: Vec<_> = quotas
        .iter()
        .filter(|known| is_seen(known))
        .cloned()
        .collect();
    quotas.retain(|known| {
        let is_rival = |plan: &Known| {
            plan.name == known.name
                && plan.allowance.rule.window_id() == known.allowance.rule.window_id()
        };
        is_seen(known) || !plans.iter().any(is_rival)
    });
    quotas.dedup_by(|a, b| (&a.name, a.allowance) == (&b.name, b.allowance));

    let readings = read(admission, view, &quotas, &meanings).await?;
    let mut usage = Vec::new();
    for (known, readings) in quotas.iter().zip(readings.chunks(meanings.len())) {
        let is_likely = |reading: &&Reading| {
            reading.charge.budget.subject().has_digest() == (known.keys == Keys::Hashed)
        };
        let in_use = readings.iter().find(|reading| reading.is_in_use);
        let meant = in_use
            .or(readings.iter().find(is_likely))
            .or(readings.first());
        usage.extend(meant.map(|reading| reading.usage.clone()));
    }
    Ok(usage)
}

/// Reads each of the subjects under each of the quotas, in that order.
pub(super) async fn read(
    admission: &Admission,
    view: &View,
    quotas: &[Known],
    subjects: &[key::Subject],
) -> Result<Vec<Reading>, ControlError> {
    let overrides = view.overrides().into_iter();
    let table: Table =
        (overrides.map(|record| Arc::new(Override::new(&record, record.ends)))).collect();
    let read_one = async |known: &Known, subject: key::Subject| {
        let Allowance {
            rule,
            is_shadow,
            has_lockout,
        } = known.allowance;
        let budget = Budget::new(intern(&known.name), &subject, &rule, is_shadow);
        let in_force = table.in_force(&budget, view.now);
        let in_code = Charge::new(budget, rule, 1);
        let charge = Charge {
            rule: in_force.limit.map_or(rule, |limit| rule.with_limit(limit)),
            // Reading and clearing strikes does not depend on the steps.
            lockout: if has_lockout { &[Duration::ZERO] } else { &[] },
            ..in_code
        };
        let mut status = Status::new(&charge, &Grant::free(DecidedBy::Unlimited, &charge).answer);
        if !rule.is_unlimited() {
            let now = admission.clock.now();
            let answer = admission.store.administer(Action::Peek, &charge, now).await;
            status = Status::new(&charge, &answer.map_err(ControlError::failed)?);
        }
        let is_in_use = status.used() > 0 || !status.reset_after().is_zero();
        let usage = Usage {
            quota: known.allowance,
            status: status.unless_blocked(in_force.blocked_for),
            mode: in_force.mode,
            is_overridden: charge.rule != rule,
        };
        Ok(Reading {
            charge,
            usage,
            is_in_use,
        })
    };
    let mut readings = Vec::new();
    for known in quotas {
        for &subject in subjects {
            readings.push(read_one(known, subject));
        }
    }
    try_join_all(readings).await
}

/// A budget's name is `'static`, and these come from the store.
fn intern(name: &str) -> &'static str {
    static NAMES: Lazy<Mutex<HashSet<&'static str>>> = Lazy::new(Mutex::default);
    let mut names = NAMES.lock();
    match names.get(name) {
        Some(name) => name,
        None if names.len() >= MAX_NAMES => "",
        None => {
            let name = String::leak(name.to_owned());
            names.insert(name);
            name
        }
    }
}
