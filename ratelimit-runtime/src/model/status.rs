//! How a budget stands, as callers see it.

use std::fmt;
use std::time::Duration;

use crate::model::operation::{Answer, Charge};
use crate::model::quota::{PackedRule, UNCAPPED};
use crate::model::time::Micros;

/// How one limit stood for one key, at the time of a call or a [`peek`](crate::Limiter::peek).
#[derive(Clone, PartialEq, Eq)]
pub struct Status {
    // It is the size of every error, so it is packed into 64 bytes. They are whole words, since the
    // processor stalls on each move of an error whose tag is a byte.
    pub(crate) name: &'static str,
    rule: PackedRule,
    /// What remains, if anything does. Otherwise it is what is used, negated.
    balance: i64,
    reset_after: Micros,
    retry_after: Micros,
    pub(crate) obstacle: Obstacle,
}

/// What refuses a call, if anything does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum Obstacle {
    Usage,
    Pause,
    Lockout,
    Block,
    /// Slots, which come free at no known time.
    Slots,
    /// The call costs more than the limit.
    Size,
}

/// Only what remains of an unlimited quota is too large.
#[inline]
fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

impl Status {
    #[inline(always)]
    pub(crate) fn new(charge: &Charge, answer: &Answer) -> Self {
        let rule = &charge.rule;
        Self {
            name: charge.budget.name,
            rule: PackedRule::new(rule),
            balance: match answer.remaining {
                0 => -signed(answer.used),
                remaining => signed(remaining),
            },
            reset_after: answer.reset_after,
            retry_after: answer.retry_after,
            obstacle: match (answer.is_paused, answer.strikes > 0) {
                (true, true) => Obstacle::Lockout,
                (true, false) => Obstacle::Pause,
                _ if rule.is_slots() => Obstacle::Slots,
                _ => Obstacle::Usage,
            },
        }
    }

    /// The same refusal, seen later.
    pub(crate) fn retrying_after(&self, retry_after: Micros) -> Self {
        if self.obstacle == Obstacle::Slots {
            return self.clone();
        }
        Self {
            retry_after,
            reset_after: self.reset_after - (self.retry_after - retry_after),
            ..*self
        }
    }

    /// The same budget, for a subject that may be blocked for so long.
    pub(crate) fn unless_blocked(self, blocked_for: Option<Micros>) -> Self {
        match blocked_for {
            None => self,
            Some(span) => Self {
                balance: -signed(self.used()),
                reset_after: self.reset_after.max(span),
                retry_after: self.retry_after.max(span),
                obstacle: Obstacle::Block,
                ..self
            },
        }
    }

    /// The limit's name.
    #[must_use]
    pub fn name(&self) -> &str {
        self.name
    }

    /// The permits in each window; `u64::MAX` if unlimited.
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.rule.limit()
    }

    /// The most that can remain: the limit, or a bucket's burst.
    pub(crate) fn capacity(&self) -> u64 {
        self.rule.capacity()
    }

    /// The window's length; zero if unlimited, and for slots. For a calendar period it is nominal:
    /// 1, 7, 31 or 366 days. [`reset_after`](Self::reset_after) tells when that really ends.
    #[must_use]
    pub fn window(&self) -> Duration {
        self.rule.window()
    }

    #[cfg(any(feature = "_web", feature = "serde"))]
    pub(crate) fn is_calendar(&self) -> bool {
        self.rule.is_calendar()
    }

    /// The permits that could be taken now: none during a pause, and up to a bucket's burst.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        match self.balance {
            1.. if self.limit() == u64::MAX => u64::MAX,
            balance => balance.try_into().unwrap_or(0),
        }
    }

    /// The permits in use, which a debt or a lowered limit can put above the limit. It counts those
    /// that processes hold in leases.
    #[must_use]
    pub fn used(&self) -> u64 {
        match self.balance.unsigned_abs() {
            used if self.balance <= 0 => used,
            remaining => self.capacity().min(UNCAPPED).saturating_sub(remaining),
        }
    }

    /// Why another call of the same cost would have to wait, if it would.
    #[must_use]
    pub fn reason(&self) -> Option<Reason> {
        match self.obstacle {
            _ if self.retry_after.is_zero() => None,
            Obstacle::Usage => Some(Reason::Usage),
            Obstacle::Pause => Some(Reason::Pause),
            Obstacle::Block => Some(Reason::Block),
            Obstacle::Lockout => Some(Reason::Lockout),
            Obstacle::Size | Obstacle::Slots => None,
        }
    }

    /// How long until the whole budget is free again, if nothing more is taken. When a calendar period
    /// is read, it is the time to its end, even if nothing is used.
    #[must_use]
    pub fn reset_after(&self) -> Duration {
        self.reset_after.duration()
    }

    /// How long another call of the same cost would have to wait (after `peek`, a cost of 1).
    /// `None` if it would pass now, or never.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        (!self.retry_after.is_zero()).then(|| self.retry_after.duration())
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Status")
            .field("name", &self.name)
            .field("limit", &self.limit())
            .field("window", &self.window())
            .field("used", &self.used())
            .field("remaining", &self.remaining())
            .field("reset_after", &self.reset_after())
            .field("retry_after", &self.retry_after())
            .field("reason", &self.reason())
            .finish()
    }
}

/// ```json
/// { "name": "requests", "per": "month", "limit": 1000, "used": 250, "remaining": 750,
///   "reset_after_seconds": 86400.5, "retry_after_seconds": null, "reason": null }
/// ```
///
/// `per` is spelt as in a quota, or is `"concurrent"`. What an unlimited quota lacks is `null`.
#[cfg(feature = "serde")]
impl serde::Serialize for Status {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use ratelimit_quota::Period;
        use serde::ser::SerializeStruct;

        let (window, number) = (self.window(), |count| {
            Some(count).filter(|&one| one != u64::MAX)
        });
        let is_it = |period: &Period| self.is_calendar() && period.nominal_length() == window;
        let per = match [Period::Day, Period::Week, Period::Month, Period::Year]
            .into_iter()
            .find(is_it)
        {
            Some(period) => Some(period.name().to_owned()),
            None if !window.is_zero() => Some(super::quota::Rule::spell_window(window.into())),
            None => (self.balance != i64::MAX).then(|| "concurrent".to_owned()),
        };
        let reason = self
            .reason()
            .map(|reason| format!("{reason:?}").to_lowercase());
        let retry_after = self.retry_after().map(|span| span.as_secs_f64());
        let mut fields = serializer.serialize_struct("Status", 8)?;
        fields.serialize_field("name", self.name)?;
        fields.serialize_field("per", &per)?;
        fields.serialize_field("limit", &number(self.limit()))?;
        fields.serialize_field("used", &self.used())?;
        fields.serialize_field("remaining", &number(self.remaining()))?;
        fields.serialize_field("reset_after_seconds", &self.reset_after().as_secs_f64())?;
        fields.serialize_field("retry_after_seconds", &retry_after)?;
        fields.serialize_field("reason", &reason)?;
        fields.end()
    }
}

/// Why a budget refuses for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Too much of it is in use.
    Usage,
    /// The application has [paused](crate::Limiter::pause) it.
    Pause,
    /// It refused a call for its usage, and has a [lockout](crate::Limiter::lockout).
    Lockout,
    /// An operator has blocked the subject.
    Block,
}

/// Where a call was decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DecidedBy {
    /// By Redis, for the whole fleet.
    Redis,
    /// From permits that this process had drawn from Redis in advance.
    Lease,
    /// By the in-process store, which stands in for Redis when none is configured.
    Memory,
    /// By the [outage policy](crate::OnOutage), because Redis did not answer.
    Outage,
    /// By nothing: the quota is unlimited, or a shadow limit could not be checked.
    Unlimited,
}
