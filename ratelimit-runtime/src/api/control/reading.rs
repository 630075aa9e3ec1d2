//! Reads the budgets that a typed subject can mean.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::error::Outcome;
use super::view::{Known, View};
use crate::admission::Admission;
use crate::model::call::{Grant, Resolved, Terms};
use crate::model::key::{Budget, Subject, intern};
use crate::model::operation::{Action, Answer, Charge};
use crate::model::status::DecidedBy;
use crate::steering::overrides::InForce;
use crate::telemetry::sample::Keys;

/// So many budgets are read at a time, which keeps each script short.
const AT_ONCE: usize = 32;

/// One budget under the overrides in force, and how it stands.
pub(super) struct Reading {
    pub charge: Charge,
    pub in_force: InForce,
    pub answer: Answer,
}

impl Reading {
    /// Whether the store holds something for it.
    pub fn is_in_use(&self) -> bool {
        self.answer.used > 0 || !self.answer.reset_after.is_zero()
    }

    pub fn subject(&self) -> &Subject {
        self.charge.budget.subject()
    }
}

/// The limit as the application would claim it.
pub(super) fn as_coded(known: &Known, subject: &Subject) -> Resolved {
    let budget = Budget::new(intern(&known.name), subject, &known.rule, known.is_shadow);
    Resolved {
        charge: Charge::new(budget, known.rule, 1),
        coded: known.rule,
        terms: if known.rule.is_unlimited() {
            Terms::Unlimited
        } else {
            Terms::Limited
        },
        lease: false,
        has_lockout: known.has_lockout,
        plan: known.plan,
    }
}

/// Reads each of the subjects on each of the budgets, under the last of that budget's quotas and any
/// overrides in the view.
pub(super) async fn read(
    admission: &Admission,
    view: &View,
    budgets: &[&[Known]],
    subjects: &[Subject],
) -> Outcome<Vec<Vec<Reading>>> {
    let mut readings = Vec::new();
    for budgets in budgets.chunks(AT_ONCE) {
        let mut reads = Vec::new();
        for quotas in budgets {
            // Even a read would show a secret to Redis's slow log.
            let is_secret = quotas.iter().all(|one| one.keys == Keys::Hashed);
            let subjects = subjects.iter().filter(|one| !is_secret || one.has_digest());
            reads.push(try_join_all(
                subjects.map(|one| read_one(admission, view, quotas, one)),
            ));
        }
        readings.extend(try_join_all(reads).await?);
    }
    Ok(readings)
}

/// `quotas` is not empty.
async fn read_one(
    admission: &Admission,
    view: &View,
    quotas: &[Known],
    subject: &Subject,
) -> Outcome<Reading> {
    let mut limit = as_coded(&quotas[quotas.len() - 1], subject);
    if quotas.iter().any(|one| one.has_lockout) {
        // Reading and clearing strikes does not depend on the steps.
        limit.charge.lockout = &[Duration::ZERO];
    }
    let in_force = view.renumber(&mut limit);
    let (charge, now) = (limit.charge, admission.clock.now());
    let answer = match limit.terms {
        Terms::Limited => {
            admission
                .store
                .administer(Action::Peek, &charge, now)
                .await?
        }
        _ => Grant::free(DecidedBy::Unlimited, &charge).answer,
    };
    Ok(Reading {
        charge,
        in_force,
        answer,
    })
}
