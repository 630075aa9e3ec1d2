//! Reads the budgets that a typed subject can mean.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::error::ControlError;
use super::view::Known;
use crate::admission::Admission;
use crate::model::call::{Grant, Resolved, Terms};
use crate::model::key::{Budget, Subject, intern};
use crate::model::operation::{Action, Answer, Charge};
use crate::model::status::DecidedBy;
use crate::model::time::Micros;
use crate::steering::overrides::{InForce, Override, Table};
use crate::steering::record::Record;
use crate::telemetry::sample::Keys;

/// So many budgets are read at a time, which keeps each script short.
const AT_ONCE: usize = 32;

/// One budget under the overrides in force, and how it stands.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub limit: Resolved,
    pub in_force: InForce,
    pub answer: Answer,
}

impl Reading {
    /// Whether the store holds something for it.
    pub fn is_in_use(&self) -> bool {
        self.answer.used > 0 || !self.answer.reset_after.is_zero()
    }

    pub fn subject(&self) -> Subject {
        *self.limit.charge.budget.subject()
    }
}

/// Its times are the store's.
pub(super) fn table(overrides: Vec<Record>) -> Table {
    let keep = |record: Record| Arc::new(Override::new(&record, record.ends));
    overrides.into_iter().map(keep).collect()
}

/// The limit as the application would claim it.
pub(super) fn as_coded(known: &Known, subject: &Subject) -> Resolved {
    let (quota, name) = (known.allowance, intern(&known.name));
    let budget = Budget::new(name, subject, &quota.rule, quota.is_shadow);
    Resolved {
        charge: Charge {
            // Reading and clearing strikes does not depend on the steps.
            lockout: if quota.has_lockout {
                &[Duration::ZERO]
            } else {
                &[]
            },
            ..Charge::new(budget, quota.rule, 1)
        },
        coded: quota.rule,
        terms: if quota.rule.is_unlimited() {
            Terms::Unlimited
        } else {
            Terms::Limited
        },
        lease: false,
        has_lockout: quota.has_lockout,
        plan: known.plan,
    }
}

/// Reads each of the subjects on each of the budgets, under the last of that budget's quotas.
pub(super) async fn read(
    admission: &Admission,
    table: &Table,
    now: Micros,
    budgets: &[&[Known]],
    subjects: &[Subject],
) -> Result<Vec<Vec<Reading>>, ControlError> {
    let read_one = async |mut limit: Resolved| {
        let in_force = table.renumber(&mut limit, &[], now);
        let mut answer = Grant::free(DecidedBy::Unlimited, &limit.charge).answer;
        if limit.terms == Terms::Limited {
            let peek =
                (admission.store).administer(Action::Peek, &limit.charge, admission.clock.now());
            answer = peek.await.map_err(ControlError::failed)?;
        }
        Ok::<_, ControlError>(Reading {
            limit,
            in_force,
            answer,
        })
    };
    let mut readings = Vec::new();
    for budgets in budgets.chunks(AT_ONCE) {
        let mut reads = Vec::new();
        for quotas in budgets {
            let limits = claims(quotas, subjects);
            reads.push(try_join_all(Vec::from_iter(
                limits.into_iter().map(read_one),
            )));
        }
        readings.extend(try_join_all(reads).await?);
    }
    Ok(readings)
}

fn claims(quotas: &[Known], subjects: &[Subject]) -> Vec<Resolved> {
    let Some(mut known) = quotas.last().cloned() else {
        return Vec::new();
    };
    known.allowance.has_lockout = quotas.iter().any(|one| one.allowance.has_lockout);
    // Even a read would show a secret to Redis's slow log.
    let is_secret = quotas.iter().all(|one| one.keys == Keys::Hashed);
    let subjects = subjects.iter().filter(|one| !is_secret || one.has_digest());
    subjects.map(|subject| as_coded(&known, subject)).collect()
}
