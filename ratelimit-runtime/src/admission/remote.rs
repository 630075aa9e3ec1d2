//! The part of an attempt that Redis decides.

use super::attempt::{Attempt, Progress, longer, longest_denial, overloaded, refusal};
use super::stack::Picks;
use super::{Origin, Refusal, Verdict};
use crate::api::claim::Claim;
use crate::model::failure::{Failure, Fault};
use crate::model::operation::{Action, Answer, Operation};
use crate::model::status::DecidedBy;
use crate::model::time::Micros;
use crate::runtime::{Shared, Store};
use crate::store::redis::driver::{self, Lane};
use crate::store::redis::{Denial, Fleet};

/// What came of asking Redis about some claims.
#[derive(Default)]
struct Heard {
    denial: Option<Denial>,
    overloaded: Picks,
    scattered: bool,
    unanswered: Picks,
    fault: Option<Fault>,
}

struct Remote<'a> {
    attempt: Attempt<'a>,
    fleet: &'a Fleet,
    lane: Lane,
    progress: Progress,
}

impl Attempt<'_> {
    /// Finishes what [`Attempt::locally`] began.
    pub async fn remotely(runtime: &Shared, claims: &mut [Claim], progress: Progress) -> Verdict {
        let Store::Redis(fleet) = &runtime.store else {
            return overloaded(claims, progress.undecided);
        };
        let lane = fleet.driver.lane_for_waiting(claims[0].lane);
        claims.iter_mut().for_each(|claim| claim.lane = lane);
        let attempt = Attempt::new(runtime, claims, progress.leased);
        let mut remote = Remote {
            attempt,
            fleet,
            lane,
            progress,
        };
        remote.decide().await?;
        if remote.progress.is_recheck
            && let Some(denials) = &fleet.denials
        {
            // Permits came back early, so the denial that the others still go by is out of date.
            remote
                .attempt
                .claims
                .iter()
                .for_each(|claim| denials.forget(&claim.charge.budget));
        }
        remote.attempt.commit()
    }
}

impl Remote<'_> {
    async fn decide(&mut self) -> Verdict {
        let (picks, started) = (self.progress.undecided, self.progress.started);
        if picks.is_empty() {
            return Ok(());
        }
        if self.share_a_slot(picks) {
            self.take(picks, started, started + self.fleet.timeout);
            let mut heard = self.hear().await;
            if self.was_own_lease_in_the_way(&heard) {
                self.take(picks, self.now(), started + self.fleet.timeout);
                heard = self.hear().await;
            }
            if !heard.scattered {
                return self.conclude(Action::Take, heard);
            }
        }
        Box::pin(self.decide_apart(picks)).await
    }

    /// No script can span Cluster slots. Reading them all first means that a flood on one exhausted
    /// limit never charges the others; only a race makes the second round give permits back.
    async fn decide_apart(&mut self, picks: Picks) -> Verdict {
        let (now, deadline) = (self.now(), self.progress.started + self.fleet.timeout);
        // A node that hangs must leave the others time for the second round.
        let halfway = now + (deadline - now) / 2;
        let checks: Vec<_> = (picks.indexes().map(Picks::only))
            .map(|one| {
                (
                    one,
                    self.fleet
                        .ask(self.lane, self.operation(Action::Check, one), now, halfway),
                )
            })
            .collect();
        let mut heard = Heard::default();
        for (one, outcome) in checks {
            match outcome.await.unwrap_or_else(|_| Err(driver::stopped())) {
                Ok(answers) => {
                    self.note(one, &answers);
                    heard.deny(longest_denial(self.attempt.claims, one, &answers));
                }
                Err(failure) => heard.fail(one, failure),
            }
        }
        let (unanswered, fault) = (heard.unanswered, heard.fault.clone());
        let reachable = picks - unanswered - heard.overloaded;
        self.conclude(Action::Check, heard)?;

        let now = self.now();
        for index in reachable.indexes() {
            self.take(Picks::only(index), now, deadline);
        }
        let mut heard = self.hear().await;
        if let Some(fault) = fault {
            heard.fail(unanswered, Failure::Outage(fault));
        }
        self.conclude(Action::Take, heard)
    }

    /// Leased permits that are too few for a call may be just what Redis lacked. This returns them.
    fn was_own_lease_in_the_way(&self, heard: &Heard) -> bool {
        heard.denial.is_some_and(|denial| {
            let claim = &self.attempt.claims[denial.limit];
            claim.lease && self.fleet.reclaim_lease(self.lane, &claim.charge)
        })
    }

    /// Keeps what Redis said of each budget, for a time when it cannot be asked.
    fn note(&self, picks: Picks, answers: &[Answer]) {
        let (standing, sent) = (&self.fleet.standing, self.progress.started);
        for ((_, claim), answer) in picks.of(self.attempt.claims).zip(answers) {
            standing.revise(&claim.charge, answer, sent);
            if answer.granted == 0 && !answer.retry_after.is_zero() && !claim.is_shadow() {
                standing.denied(&claim.charge, answer, sent, self.now());
            }
        }
    }

    fn share_a_slot(&self, picks: Picks) -> bool {
        let mut budgets = picks
            .of(self.attempt.claims)
            .map(|(_, claim)| &claim.charge.budget);
        !self.fleet.driver.is_cluster()
            || budgets
                .next()
                .is_some_and(|first| budgets.all(|other| first.shares_hash_tag(other)))
    }

    fn operation(&self, action: Action, picks: Picks) -> Operation {
        let charges = picks
            .of(self.attempt.claims)
            .map(|(_, claim)| claim.charge)
            .collect();
        Operation { action, charges }
    }

    fn take(&mut self, picks: Picks, now: Micros, deadline: Micros) {
        let outcome = self.fleet.ask(
            self.lane,
            self.operation(Action::Take, picks),
            now,
            deadline,
        );
        self.attempt.asked.push((picks, outcome));
    }

    async fn hear(&mut self) -> Heard {
        let mut heard = Heard::default();
        // Each stays in `asked` while it is awaited, for the attempt to undo if it is dropped.
        while let Some((picks, outcome)) = self.attempt.asked.last_mut() {
            let (picks, outcome) = (*picks, outcome.await);
            self.attempt.asked.pop();
            match outcome.unwrap_or_else(|_| Err(driver::stopped())) {
                Ok(answers) => {
                    self.note(picks, &answers);
                    heard.deny(self.attempt.record(picks, &answers, DecidedBy::Redis));
                }
                Err(failure) => heard.fail(picks, failure),
            }
        }
        heard
    }

    fn conclude(&mut self, action: Action, heard: Heard) -> Verdict {
        if let Some(denial) = heard.denial {
            return Err(self.remember(denial));
        }
        let unasked = heard.unanswered | heard.overloaded;
        if !unasked.is_empty() {
            self.attempt.uphold_denials(unasked)?;
        }
        overloaded(self.attempt.claims, heard.overloaded)?;
        heard.fault.map_or(Ok(()), |fault| {
            self.attempt.by_policy(action, heard.unanswered, &fault)
        })
    }

    fn remember(&self, denial: Denial) -> Refusal {
        if let Some((denials, call)) = self.fleet.denials.as_ref().zip(self.progress.fingerprint) {
            denials.remember(call, denial, self.progress.started, self.now());
        }
        refusal(
            self.attempt.claims,
            &denial,
            Origin::Store(DecidedBy::Redis),
        )
    }

    fn now(&self) -> Micros {
        self.attempt.runtime.clock.now()
    }
}

impl Heard {
    fn deny(&mut self, denial: Option<Denial>) {
        self.denial = self.denial.into_iter().chain(denial).reduce(longer);
    }

    fn fail(&mut self, picks: Picks, failure: Failure) {
        match failure {
            Failure::Outage(fault) => {
                (self.unanswered, self.fault) = (self.unanswered | picks, Some(fault))
            }
            Failure::Overloaded => self.overloaded = self.overloaded | picks,
            // Should it come of a single claim, which cannot be asked further apart, it refuses.
            Failure::Scattered => {
                (self.overloaded, self.scattered) = (self.overloaded | picks, true)
            }
        }
    }
}
