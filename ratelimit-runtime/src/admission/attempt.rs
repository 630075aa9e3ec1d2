//! One try at a call, and the part of it that this process can decide alone.

use futures_channel::oneshot;
use smallvec::SmallVec;

use super::stack::Picks;
use super::{Origin, Refusal, Verdict};
use crate::api::claim::{Claim, Grant};
use crate::model::error::RateLimitError;
use crate::model::failure::Failure;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::status::{DecidedBy, Status};
use crate::model::time::Micros;
use crate::runtime::{Shared, Store};
use crate::store::memory::{Full, Memory};
use crate::store::redis::driver::Outcome;
use crate::store::redis::{Denial, Fingerprint, Recall};

/// Dropping it gives back whatever it holds. So a refused call costs nothing, and neither does a
/// future that is cancelled half-way.
pub(super) struct Attempt<'a> {
    pub runtime: &'a Shared,
    pub claims: &'a mut [Claim],
    /// The claims that have been granted, while others may yet refuse the call.
    pub held: Picks,
    /// The `Take`s that Redis has not been heard on.
    pub asked: SmallVec<[(Picks, oneshot::Receiver<Outcome>); 1]>,
}

/// Where an attempt stands when only Redis can take it further.
pub(super) struct Progress {
    pub started: Micros,
    pub leased: Picks,
    pub undecided: Picks,
    pub fingerprint: Option<Fingerprint>,
    pub is_recheck: bool,
}

impl<'a> Attempt<'a> {
    #[inline]
    pub fn new(runtime: &'a Shared, claims: &'a mut [Claim], held: Picks) -> Self {
        Self {
            runtime,
            claims,
            held,
            asked: SmallVec::new(),
        }
    }

    /// Admits the call (`None`), refuses it, or says what is left for [`Attempt::remotely`], which
    /// must then follow.
    #[inline(always)]
    pub fn locally(
        runtime: &Shared,
        claims: &mut [Claim],
        open: Picks,
    ) -> Result<Option<Progress>, Refusal> {
        let now = runtime.clock.now();
        let fleet = match &runtime.store {
            Store::Redis(fleet) => fleet,
            Store::Memory(embedded) => {
                return match embedded.reach() {
                    Ok(memory) => take_from(memory, claims, open, now),
                    Err(fault) => {
                        Attempt::new(runtime, claims, Picks::NONE).without_redis(open, fault)
                    }
                }
                .map(|()| None);
            }
        };

        let (mut fingerprint, mut is_recheck) = (None, false);
        if let Some(denials) = &fleet.denials {
            let call = denials.fingerprint(open.of(claims).map(|(at, claim)| (at, &claim.charge)));
            match denials.recall(call, now) {
                Recall::Denied(denial) => return Err(refusal(claims, &denial, Origin::Remembered)),
                recall => {
                    (fingerprint, is_recheck) = (Some(call), matches!(recall, Recall::Recheck))
                }
            }
        }

        let mut leased = Picks::NONE;
        for index in open.indexes() {
            let claim = &mut claims[index];
            if claim.lease
                && let Some(answer) = fleet.spend_lease(claim.lane, &claim.charge, now)
            {
                claim.grant = Grant::counted(DecidedBy::Lease, answer);
                leased = leased | Picks::only(index);
            }
        }
        if leased == open && !is_recheck {
            return Ok(None);
        }

        let progress = Progress {
            started: now,
            leased,
            undecided: open - leased,
            fingerprint,
            is_recheck,
        };
        match fleet.driver.outage(claims[0].lane) {
            None => Ok(Some(progress)),
            Some(fault) => {
                let attempt = Attempt::new(runtime, claims, leased);
                attempt.uphold_denials(progress.undecided)?;
                attempt
                    .without_redis(progress.undecided, fault)
                    .map(|()| None)
            }
        }
    }

    /// The call is admitted, and keeps what it holds.
    pub fn commit(mut self) -> Verdict {
        self.held = Picks::NONE;
        Ok(())
    }

    /// Keeps the grants among these answers, and returns the denial with the longest wait.
    pub fn record(
        &mut self,
        picks: Picks,
        answers: &[Answer],
        decided_by: DecidedBy,
    ) -> Option<Denial> {
        let denial = longest_denial(self.claims, picks, answers);
        if denial.is_none() {
            grant(self.claims, picks, answers, decided_by);
            self.held = self.held | picks;
        }
        denial
    }

    /// A budget that was known to refuse goes on refusing when Redis cannot be asked about it.
    pub fn uphold_denials(&self, unasked: Picks) -> Verdict {
        let Store::Redis(fleet) = &self.runtime.store else {
            return Ok(());
        };
        let now = self.runtime.clock.now();
        let longest = (unasked.of(self.claims))
            .filter(|(_, claim)| !claim.is_shadow())
            .filter_map(|(limit, claim)| {
                let answer = fleet.standing.refusal(&claim.charge, now)?;
                Some(Denial { limit, answer })
            })
            .reduce(longer);
        longest.map_or(Ok(()), |denial| {
            Err(refusal(self.claims, &denial, Origin::Remembered))
        })
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        // The driver undoes the grants that arrive from now on.
        while let Some((picks, mut outcome)) = self.asked.pop() {
            outcome.close();
            if let Ok(Some(Ok(answers))) = outcome.try_recv() {
                self.record(picks, &answers, DecidedBy::Redis);
            }
        }
        for (
            _,
            Claim {
                charge,
                grant,
                lane,
                ..
            },
        ) in self.held.of(self.claims)
        {
            let receipt = grant.answer.receipt;
            let refund = Action::Refund {
                amount: charge.cost,
                receipt,
            };
            match (grant.decided_by, &self.runtime.store) {
                _ if !grant.counted || charge.cost == 0 => {}
                (DecidedBy::Lease, Store::Redis(fleet)) => fleet.put_back(*lane, charge, receipt),
                (DecidedBy::Outage, _) => self.runtime.settle_fallback(refund, charge),
                _ => self.runtime.settle(*lane, refund, charge),
            }
        }
    }
}

#[inline(always)]
fn take_from(memory: &Memory, claims: &mut [Claim], open: Picks, now: Micros) -> Verdict {
    let decide =
        |claims: &mut [Claim], answers: &[Answer]| match longest_denial(claims, open, answers) {
            Some(denial) => Err(refusal(claims, &denial, Origin::Store(DecidedBy::Memory))),
            None => {
                grant(claims, open, answers, DecidedBy::Memory);
                Ok(())
            }
        };
    let verdict = match open.single() {
        Some(index) => memory
            .run(Action::Take, &claims[index].charge, now)
            .map(|answer| decide(claims, &[answer])),
        None => {
            let charges: SmallVec<[&Charge; 4]> =
                open.of(claims).map(|(_, claim)| &claim.charge).collect();
            let answers = memory.run_all(Action::Take, &charges, now);
            drop(charges);
            answers.map(|answers| decide(claims, &answers))
        }
    };
    verdict.unwrap_or_else(|Full| overloaded(claims, open))
}

/// Refuses the call, unless none of these claims could have: they are shadows, or cost nothing.
pub(super) fn overloaded(claims: &mut [Claim], picks: Picks) -> Verdict {
    for index in picks.indexes() {
        let claim = &mut claims[index];
        if !claim.is_shadow() && claim.charge.cost > 0 {
            return Err(
                RateLimitError::failed(claim.charge.budget.name, Failure::Overloaded).into(),
            );
        }
        claim.grant = Grant::free(DecidedBy::Unlimited, &claim.charge);
    }
    Ok(())
}

#[inline(always)]
fn grant(claims: &mut [Claim], picks: Picks, answers: &[Answer], decided_by: DecidedBy) {
    for (index, answer) in picks.indexes().zip(answers) {
        claims[index].grant = Grant::counted(decided_by, *answer);
    }
}

#[inline(always)]
pub(super) fn longest_denial(claims: &[Claim], picks: Picks, answers: &[Answer]) -> Option<Denial> {
    (picks.indexes().zip(answers))
        .filter(|&(index, answer)| answer.granted == 0 && !claims[index].is_shadow())
        .map(|(limit, &answer)| Denial { limit, answer })
        .reduce(longer)
}

#[inline]
pub(super) fn longer(first: Denial, second: Denial) -> Denial {
    if second.answer.retry_after > first.answer.retry_after {
        second
    } else {
        first
    }
}

#[inline(always)]
pub(super) fn refusal(claims: &[Claim], denial: &Denial, origin: Origin) -> Refusal {
    // A remembered index belongs to this call unless two 64-bit fingerprints have collided.
    let claim = claims.get(denial.limit).unwrap_or(&claims[0]);
    Refusal {
        error: RateLimitError::exceeded(Status::new(&claim.charge, &denial.answer)),
        origin,
    }
}
