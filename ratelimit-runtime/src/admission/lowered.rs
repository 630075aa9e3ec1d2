//! A refusal under a lowered limit lasts no longer than the override that lowers it.

use super::Admission;
use crate::model::call::Resolved;
use crate::model::error::RateLimitError;
use crate::model::refusal::Refusal;
use crate::model::status::{Obstacle, Status};

impl Admission {
    #[inline(always)]
    pub(super) fn heed_override_end(&self, limits: &[Resolved], mut refusal: Refusal) -> Refusal {
        let limit = &limits[refusal.limit];
        if limit.charge.rule.limit != limit.coded.limit
            && let Some(status) = self.with_earlier_retry(limit, &refusal.error)
        {
            refusal.error = RateLimitError::exceeded(status);
        }
        refusal
    }

    #[inline(never)]
    fn with_earlier_retry(&self, limit: &Resolved, error: &RateLimitError) -> Option<Status> {
        let (mut status, charge) = (error.status()?, &limit.charge);
        let wait = match status.obstacle {
            Obstacle::Usage => Some(status.retry_after()?),
            Obstacle::Size if charge.cost > charge.rule.capacity => None,
            _ => return None,
        };
        let (now, needed) = (self.clock.now(), status.used().saturating_add(charge.cost));
        // A subject's override may give way to the limit's before the code is back.
        let mut in_force = self.overrides_of(limit, now);
        while in_force.limit.is_some() {
            let left = in_force.limit_ends - now;
            if wait.is_some_and(|wait| wait <= left.duration()) {
                break;
            }
            in_force = self.overrides_of(limit, in_force.limit_ends);
            let base = if limit.coded.is_unlimited() {
                charge.rule
            } else {
                limit.coded
            };
            let next = (in_force.limit).map_or(limit.coded, |next| base.with_limit(next));
            if needed <= next.capacity {
                status.obstacle = Obstacle::Usage;
                return Some(status.retrying_after(left));
            }
        }
        None
    }
}
