//! Why a call was refused.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::model::config_error::ConfigError;
use crate::model::failure::{Failure, Fault, Overload};
use crate::model::status::{Obstacle, Reason, Status};

/// A call that was refused. It names the limit, and never the key.
#[derive(Clone, Debug)]
pub struct RateLimitError(Inner);

/// The kinds of [`RateLimitError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Not now: the budget is used up, paused or blocked. Only this kind has a `retry_after`.
    Exceeded,
    /// The cost is more than the limit ever allows at once.
    Never,
    /// Redis did not answer, and nothing may decide in its place.
    Unavailable,
    /// Redis answers, but this process ran out of time or of room for the call. The message says
    /// which, and names the setting.
    Overloaded,
    /// The quota, the cost, the key or the configuration is wrong. The message says how.
    Invalid,
    /// Every slot for calls in flight is held. Nobody knows when one will be free.
    Busy,
}

#[derive(Clone, Debug)]
enum Inner {
    ByBudget(Status),
    Unavailable(&'static str, Fault),
    Overloaded(&'static str, Overload),
    /// With the plan's name, if the flaw lies there.
    Invalid(&'static str, Flaw, Option<Arc<str>>),
    Misconfigured(ConfigError),
}

/// What is wrong with a call itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Quota(&'static str),
    EmptyName,
    EmptyKey,
    NoChoice,
    ReportedWithOptions,
    UnprintableKey,
    NegativeCost,
    LeasedBucket,
    LeasedLockout,
    LockoutSteps,
    LongPause,
    PausedUnlimited,
    TallStack,
    MixedRuntimes,
    ConflictingQuotas,
    AlertLevels,
    AlertWindow,
    NeedsPlan,
    NoPlans,
    UnknownPlan,
    NotInPlan,
}

impl RateLimitError {
    #[inline]
    pub(crate) fn exceeded(status: Status) -> Self {
        Self(Inner::ByBudget(status))
    }

    pub(crate) fn never(mut status: Status) -> Self {
        status.obstacle = Obstacle::Size;
        Self(Inner::ByBudget(status))
    }

    pub(crate) fn invalid(name: &'static str, flaw: Flaw) -> Self {
        Self(Inner::Invalid(name, flaw, None))
    }

    pub(crate) fn is_about_a_plan(&self) -> bool {
        matches!(
            self.0,
            Inner::Invalid(_, Flaw::UnknownPlan | Flaw::NotInPlan, None)
        )
    }

    pub(crate) fn in_plan(self, plan: &str) -> Self {
        match self.0 {
            Inner::Invalid(name, flaw, _) => Self(Inner::Invalid(name, flaw, Some(plan.into()))),
            _ => self,
        }
    }

    pub(crate) fn misconfigured(error: ConfigError) -> Self {
        Self(Inner::Misconfigured(error))
    }

    pub(crate) fn failed(name: &'static str, failure: Failure) -> Self {
        Self(match failure {
            Failure::Outage(fault) => Inner::Unavailable(name, fault),
            Failure::Overloaded(cause) => Inner::Overloaded(name, cause),
            Failure::Scattered => Inner::Overloaded(name, Overload::Migration),
        })
    }

    /// What kind of refusal this is.
    #[must_use]
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        match &self.0 {
            Inner::ByBudget(status) => match status.obstacle {
                Obstacle::Size => ErrorKind::Never,
                Obstacle::Slots => ErrorKind::Busy,
                _ => ErrorKind::Exceeded,
            },
            Inner::Unavailable(..) => ErrorKind::Unavailable,
            Inner::Overloaded(..) => ErrorKind::Overloaded,
            Inner::Invalid(..) | Inner::Misconfigured(_) => ErrorKind::Invalid,
        }
    }

    /// The name of the limit that refused; of several, the one with the longest wait. It is empty
    /// where no limit is concerned, as for a bad URL or a failed `ping`.
    #[must_use]
    pub fn name(&self) -> &str {
        self.static_name()
    }

    #[inline]
    pub(crate) fn static_name(&self) -> &'static str {
        match &self.0 {
            Inner::ByBudget(status) => status.name,
            Inner::Unavailable(name, _) | Inner::Overloaded(name, _) | Inner::Invalid(name, ..) => {
                name
            }
            Inner::Misconfigured(_) => "",
        }
    }

    /// How long until the same call will pass, if no other traffic comes first. `Some` only for
    /// [`ErrorKind::Exceeded`].
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.status()?.retry_after()
    }

    /// Why the budget refuses for now. `Some` only for [`ErrorKind::Exceeded`].
    #[must_use]
    pub fn reason(&self) -> Option<Reason> {
        self.status()?.reason()
    }

    /// How the limit that refused stands, for [`ErrorKind::Exceeded`], [`ErrorKind::Busy`] and
    /// [`ErrorKind::Never`]. The last asks no store, and reports nothing remaining.
    #[must_use]
    pub fn status(&self) -> Option<Status> {
        match &self.0 {
            Inner::ByBudget(status) => Some(status.clone()),
            _ => None,
        }
    }
}

impl fmt::Display for RateLimitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            "" => f.write_str("rate limiting")?,
            name => write!(f, "rate limit {name:?}")?,
        }
        match &self.0 {
            Inner::ByBudget(status) if status.obstacle == Obstacle::Size => {
                f.write_str(" can never admit this call: it costs more than the limit allows")
            }
            Inner::ByBudget(status) if status.obstacle == Obstacle::Slots => {
                f.write_str(" is busy: too many calls are in flight")
            }
            Inner::ByBudget(status) => {
                let micros = status.retry_after().unwrap_or_default().as_micros() as u64;
                let step = if micros < 10_000_000 {
                    1_000
                } else {
                    1_000_000
                };
                let wait = Duration::from_micros(micros.next_multiple_of(step));
                let reason = match status.reason() {
                    Some(Reason::Pause) => " (paused)",
                    Some(Reason::Lockout) => " (locked out)",
                    Some(Reason::Block) => " (blocked)",
                    Some(Reason::Usage) | None => "",
                };
                write!(
                    f,
                    " exceeded{reason}; retry after {}",
                    humantime::format_duration(wait)
                )
            }
            Inner::Unavailable(_, fault) => write!(f, " is unavailable: {fault}"),
            Inner::Overloaded(_, cause) => write!(f, " is overloaded: {cause}"),
            Inner::Invalid(_, flaw, None) => write!(f, " is invalid: {flaw}"),
            Inner::Invalid(_, flaw, Some(plan)) => {
                write!(f, " is invalid for the plan {plan:?}: {flaw}")
            }
            Inner::Misconfigured(error) => write!(f, " cannot start: {error}"),
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Quota(flaw) => flaw,
            Self::NoChoice => "there is nothing to choose from",
            Self::ReportedWithOptions => "a reported quota takes no lease, lockout or `alert_at`",
            Self::EmptyName => "a limit needs a name",
            Self::EmptyKey => "the key is empty, and would be shared with every other empty key",
            Self::UnprintableKey => "the key's `Display` implementation failed",
            Self::NegativeCost => "the cost is negative; give permits back with `Permit::settle`",
            Self::LeasedBucket => {
                "a token bucket cannot be leased, since late spending would exceed its burst"
            }
            Self::LeasedLockout => {
                "a limit with a lockout cannot be leased, since another \
                process's lease could earn a strike"
            }
            Self::LockoutSteps => "a lockout has at most 16 steps, each from 1 ms to 366 days",
            Self::LongPause => "a pause may last at most 366 days",
            Self::PausedUnlimited => "an unlimited quota has no budget to pause",
            Self::TallStack => "at most 64 limits can be acquired at once",
            Self::MixedRuntimes => "limits that are acquired together must use one runtime",
            Self::ConflictingQuotas => "one budget was claimed twice, with different quotas",
            Self::AlertLevels => "`alert_at` takes at most 8 percentages, each from 1 to 100",
            Self::AlertWindow => "`alert_at` needs a counter, a fixed window or a calendar period",
            Self::NeedsPlan => "its quotas come from a plan, so claim it with `on_plan`",
            Self::NoPlans => {
                "there are no plans; turn on the `plans` feature, and set \
                `Config::plans` or RATELIMIT_PLANS"
            }
            Self::UnknownPlan => "the plans in force have no plan of that name",
            Self::NotInPlan => {
                "the plan lacks this limit; add it to the plans, if need be as \
                \"unlimited\" or \"0/day\""
            }
        })
    }
}

impl std::error::Error for RateLimitError {}

impl From<RateLimitError> for io::Error {
    fn from(error: RateLimitError) -> Self {
        let kind = match error.kind() {
            ErrorKind::Exceeded | ErrorKind::Never => io::ErrorKind::QuotaExceeded,
            ErrorKind::Unavailable => io::ErrorKind::NotConnected,
            ErrorKind::Overloaded | ErrorKind::Busy => io::ErrorKind::ResourceBusy,
            ErrorKind::Invalid => io::ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}
