//! A call that is turned away, on its way from the stage that refused it to the observer.

use super::call::{Grant, Resolved};
use super::error::RateLimitError;
use super::operation::Answer;
use super::status::{DecidedBy, Status};
use super::subset::Subset;

pub(crate) struct Refusal {
    /// Which of the call's limits refused.
    pub limit: usize,
    pub error: RateLimitError,
    pub origin: Origin,
}

/// Where a call was decided.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Store(DecidedBy),
    /// A remembered denial, or the queue of waiters.
    Remembered,
    /// The call itself: it is invalid, can never pass, or found the process overloaded.
    Process,
}

impl Origin {
    pub const ALL: [Self; 7] = [
        Self::Store(DecidedBy::Redis),
        Self::Store(DecidedBy::Lease),
        Self::Store(DecidedBy::Memory),
        Self::Store(DecidedBy::Outage),
        Self::Store(DecidedBy::Unlimited),
        Self::Remembered,
        Self::Process,
    ];

    /// Its place in `ALL`.
    #[inline]
    pub fn index(self) -> usize {
        match self {
            Self::Store(decided_by) => decided_by as usize,
            Self::Remembered => 5,
            Self::Process => 6,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Store(DecidedBy::Redis) => "redis",
            Self::Store(DecidedBy::Lease) => "lease",
            Self::Store(DecidedBy::Memory) => "memory",
            Self::Store(DecidedBy::Outage) => "outage",
            Self::Store(DecidedBy::Unlimited) => "unlimited",
            Self::Remembered => "remembered",
            Self::Process => "process",
        }
    }
}

/// A budget's answer that the call does not fit.
#[derive(Clone, Copy)]
pub(crate) struct Denial {
    /// Which of the call's limits it is.
    pub limit: usize,
    pub answer: Answer,
}

impl Denial {
    /// The denial with the longest wait, among the answers about the limits `asked`.
    #[inline(always)]
    pub fn among(limits: &[Resolved], asked: Subset, answers: &[Answer]) -> Option<Self> {
        // A refused stack grants nothing on any budget, and busy slots have no wait to tell them by.
        let weight = |Self { limit, answer }: &Self| {
            (
                answer.retry_after,
                answer.remaining < limits[*limit].charge.cost,
            )
        };
        (asked.indexes().zip(answers))
            .filter(|&(index, answer)| answer.granted == 0 && limits[index].charge.enforced)
            .map(|(limit, &answer)| Self { limit, answer })
            .reduce(|one, other| {
                if weight(&other) > weight(&one) {
                    other
                } else {
                    one
                }
            })
    }

    /// As `among`. If there is none, it records the answers as grants.
    #[inline(always)]
    pub fn or_grant(
        limits: &[Resolved],
        asked: Subset,
        answers: &[Answer],
        decided_by: DecidedBy,
        grants: &mut [Grant],
    ) -> Option<Self> {
        let denial = Self::among(limits, asked, answers);
        if denial.is_none() {
            for (index, answer) in asked.indexes().zip(answers) {
                grants[index] = Grant::counted(decided_by, *answer);
            }
        }
        denial
    }

    #[inline]
    pub fn longer(self, other: Self) -> Self {
        if other.answer.retry_after > self.answer.retry_after {
            other
        } else {
            self
        }
    }

    #[inline(always)]
    pub fn refusal(&self, limits: &[Resolved], origin: Origin) -> Refusal {
        // A remembered index belongs to this call unless two 64-bit fingerprints have collided.
        let limit = self.limit.min(limits.len() - 1);
        Refusal {
            limit,
            error: RateLimitError::exceeded(Status::new(&limits[limit].charge, &self.answer)),
            origin,
        }
    }
}
