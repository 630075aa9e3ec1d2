//! The commonest call has one plain limit, and its answer is at hand: in a remembered denial, a
//! lease or the in-process store. This gives the answer that the stages would, without their
//! bookkeeping. Where there is anything more to do, it does nothing and leaves the call to them.
//!
//! Through the stages, such a call takes a quarter to three fifths more CPU. It takes up to half
//! more if the `#[inline(always)]`s on its way are plain `#[inline]`s.

use std::slice;

use super::Admission;
use crate::model::call::{Grant, Request, Resolved, Terms};
use crate::model::error::RateLimitError;
use crate::model::status::Status;
use crate::model::time::Micros;
use crate::store::AtHand;

impl Admission {
    #[inline(always)]
    pub fn shortcut<P>(
        &self,
        request: &Request,
        permit: impl FnOnce(&Resolved, &Grant) -> P,
    ) -> Option<Result<P, RateLimitError>> {
        let fresh_until = (self.controller.as_ref()).map_or(Micros::MAX, |one| one.fresh_until());
        let (mut limit, mut now, overridden) = (&request.limit, None, &mut None);
        let mut stands_for = None;
        if !self.stands_as_coded(request) {
            let overridden = overridden.insert(request.limit);
            stands_for = self.apply_overrides(overridden, &[], *now.insert(self.clock.now()));
            limit = overridden;
        }
        if limit.terms != Terms::Limited || !request.max_wait.is_zero() {
            return None;
        }
        // A call that is bound for Redis finds that out before it reads the clock.
        let answer = self.store.answer_at_hand(
            limit,
            #[inline(always)]
            || {
                let now = now.unwrap_or_else(|| self.clock.now());
                (now < fresh_until).then_some(now)
            },
        )?;
        Some(match answer {
            AtHand::Granted(grant) => {
                self.observer
                    .admitted(slice::from_ref(limit), slice::from_ref(&grant));
                Ok(permit(limit, &grant))
            }
            // The wait may end with the override.
            AtHand::Denied(answer) if stands_for.is_some_and(|span| span < answer.retry_after) => {
                return None;
            }
            AtHand::Denied(answer) => {
                self.observer.refused_from_memory(limit);
                let status = Status::new(&limit.charge, &answer);
                Err(RateLimitError::exceeded(status))
            }
        })
    }
}
