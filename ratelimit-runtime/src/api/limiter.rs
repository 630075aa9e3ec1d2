//! A named limit: everything that the attribute does, as a value.

use std::fmt;
use std::time::Duration;

use super::Outcome;
use super::claim::Claim;
use super::permit::Permit;
use crate::model::alert::Levels;
use crate::model::call::{Request, Resolved, Terms};
use crate::model::error::Flaw;
use crate::model::key::{Budget, Key, Subject, intern};
use crate::model::on_outage::OnOutage;
use crate::model::operation::Charge;
use crate::model::plans::PlanTag;
use crate::model::quota::{Quota, Rule};
use crate::model::time::Micros;
use crate::runtime::Runtime;

/// A named quota, with a budget for each key. It holds no counts itself: limiters with the same
/// name, algorithm and window share budgets, in every process.
///
/// ```
/// use ratelimit_runtime::{Limiter, Quota};
///
/// static UPLOADS: Limiter = Limiter::new("uploads", Quota::per_minute(10));
///
/// # let _sandbox = ratelimit_runtime::testing::Sandbox::new().enter();
/// assert_eq!(UPLOADS.acquire_blocking("alice")?.remaining(), 9);
/// assert_eq!(UPLOADS.claim("alice").cost(4).acquire_blocking()?.remaining(), 5);
/// # Ok::<(), ratelimit_runtime::RateLimitError>(())
/// ```
///
/// The async methods copy their key at once, so their futures borrow nothing and are `Send`. They
/// do nothing until they are polled.
#[derive(Clone)]
#[must_use]
pub struct Limiter {
    name: &'static str,
    quota: Quota,
    rule: Rule,
    terms: Terms,
    pub(super) options: Options,
    pub(crate) runtime: Option<Runtime>,
}

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub lease: bool,
    pub shadow: bool,
    /// `None` is the runtime's policy.
    pub on_outage: Option<OnOutage>,
    pub lockout: &'static [Duration],
    pub alert_at: Levels,
}

impl Limiter {
    /// The name is part of the Redis key, and appears in errors, metrics and HTTP headers.
    #[inline(always)]
    pub const fn new(name: &'static str, quota: Quota) -> Self {
        let (rule, terms) = match quota.rule() {
            _ if name.is_empty() => (Rule::NONE, Terms::Invalid(Flaw::EmptyName)),
            Ok(Some(rule)) => (rule, Terms::Limited),
            Ok(None) => (Rule::NONE, Terms::Unlimited),
            Err(flaw) => (Rule::NONE, Terms::Invalid(Flaw::Quota(flaw))),
        };
        Self {
            name,
            quota,
            rule,
            terms,
            options: Options {
                lease: false,
                shadow: false,
                on_outage: None,
                lockout: &[],
                alert_at: Levels::NONE,
            },
            runtime: None,
        }
    }

    /// [`new`](Self::new), for a name that is known only when the program runs. Up to 65,536 distinct
    /// names are kept until the process ends, and further ones are invalid. So what varies with the
    /// caller belongs in the key.
    pub fn named(name: &str, quota: Quota) -> Self {
        Self::new(intern(name), quota)
    }

    /// A limit whose quotas are in the [`Plans`](crate::Plans), for [`Claim::on_plan`]. A call that
    /// names no plan is refused as invalid.
    #[inline(always)]
    pub const fn planned(name: &'static str) -> Self {
        let mut limiter = Self::new(name, Quota::unlimited());
        if !name.is_empty() {
            limiter.terms = Terms::Invalid(Flaw::NeedsPlan);
        }
        limiter
    }

    /// Raises an [alert](crate::alerts) when a key's usage reaches each of these percentages of the
    /// limit in force: once for each key, period and limit in the whole fleet. A refusal for usage
    /// counts as 100. There are at most 8 levels, from 1 to 100.
    ///
    /// It needs a counter, a fixed window or a calendar period. Of a plan's quotas it watches the
    /// longest, if that is one of these.
    #[inline]
    pub const fn alert_at(mut self, percentages: &[u8]) -> Self {
        self.options.alert_at = Levels::new(percentages);
        self
    }

    /// Draws permits from Redis in blocks and spends them in this process. It never admits more
    /// than the limit, but near it a call may be refused while another process holds permits.
    ///
    /// A token bucket cannot be leased: its calls are refused as invalid.
    #[inline]
    pub const fn lease(mut self, lease: bool) -> Self {
        self.options.lease = lease;
        self
    }

    /// Counts calls in budgets of its own and reports those that it would refuse, but refuses none.
    #[inline]
    pub const fn shadow(mut self, shadow: bool) -> Self {
        self.options.shadow = shadow;
        self
    }

    /// Locks a key out when this limit refuses it for its usage: for the first step, the next time
    /// for the second, and so on. The last step repeats. There are at most 16, of up to 366 days.
    ///
    /// Calls during a lockout, and refusals by other limits, are no strike. A lockout never shortens
    /// the window's own wait. Strikes are forgotten a day after the last lockout ends, or after the
    /// last step's length if that is longer, or by [`reset`](Self::reset).
    #[inline]
    pub const fn lockout(mut self, steps: &'static [Duration]) -> Self {
        self.options.lockout = steps;
        self
    }

    /// What decides while Redis does not answer, instead of [`Config::on_outage`](crate::Config::on_outage).
    #[inline]
    pub const fn on_outage(mut self, policy: OnOutage) -> Self {
        self.options.on_outage = Some(policy);
        self
    }

    /// The same limiter under another quota, such as a customer's plan. If the algorithm and the
    /// window are the same, so is the usage.
    #[inline(always)]
    pub fn with_quota(&self, quota: Quota) -> Self {
        Self {
            options: self.options,
            runtime: self.runtime.clone(),
            ..Self::new(self.name, quota)
        }
    }

    /// The same limiter on that runtime, instead of the global one or a test's sandbox.
    pub fn with_runtime(&self, runtime: &Runtime) -> Self {
        Self {
            runtime: Some(runtime.clone()),
            ..self.clone()
        }
    }

    /// Prepares a call that has a cost, waits, or goes together with other limits.
    #[inline(always)]
    pub fn claim<S>(&self, key: impl Key<S>) -> Claim {
        self.claim_borrowed(&key)
    }

    #[inline(always)]
    pub(crate) fn claim_borrowed<S>(&self, key: &(impl Key<S> + ?Sized)) -> Claim {
        // Read before the key's own code runs, the attribute's settings fold into constants.
        let (name, rule, options, runtime) =
            (self.name, self.rule, self.options, self.runtime.clone());
        let (terms, mut subject) = (self.terms, Subject::EVERYONE);
        let printed = subject.write(key);
        let Options {
            lease,
            shadow,
            on_outage,
            lockout,
            alert_at,
        } = options;
        let terms = match terms {
            Terms::Unlimited => terms,
            _ if printed.is_err() => Terms::Invalid(Flaw::UnprintableKey),
            _ if alert_at == Levels::INVALID => Terms::Invalid(Flaw::AlertLevels),
            Terms::Limited => Terms::of(&rule, lease, lockout, alert_at),
            _ => terms,
        };
        // No process can know its part of a count that it cannot follow.
        let on_outage = if rule.is_reported() {
            Some(OnOutage::Deny)
        } else {
            on_outage
        };
        Claim {
            runtime,
            began: None,
            request: Request {
                limit: Resolved {
                    charge: Charge {
                        budget: Budget::new(name, &subject, &rule, shadow),
                        rule,
                        cost: 1,
                        enforced: !shadow,
                        lockout,
                        alert_at,
                        holder: 0,
                        waits: false,
                        priority: 0,
                        on_outage,
                    },
                    coded: rule,
                    terms,
                    lease,
                    has_lockout: !lockout.is_empty(),
                    plan: PlanTag::NONE,
                },
                max_wait: Micros::ZERO,
            },
        }
    }

    /// Takes one permit from the key's budget.
    ///
    /// # Errors
    ///
    /// If the call is refused; [`RateLimitError::kind`](crate::RateLimitError::kind) says why.
    pub fn acquire<S, K: Key<S>>(
        &self,
        key: K,
    ) -> impl Future<Output = Outcome<Permit>> + Send + use<S, K> {
        self.claim(key).acquire()
    }

    /// [`acquire`](Self::acquire), for a caller that is not async.
    ///
    /// # Errors
    ///
    /// As `acquire`.
    pub fn acquire_blocking<S>(&self, key: impl Key<S>) -> Outcome<Permit> {
        self.claim(key).acquire_blocking()
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("name", &self.name)
            .field("quota", &format_args!("{}", self.quota))
            .field("lease", &self.options.lease)
            .field("shadow", &self.options.shadow)
            .field("on_outage", &self.options.on_outage)
            .finish_non_exhaustive()
    }
}
