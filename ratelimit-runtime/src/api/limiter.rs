//! A named limit: everything that the attribute does, as a value.

use std::fmt;
use std::time::{Duration, SystemTime};

use pollster::block_on;

use super::claim::Claim;
use super::permit::Permit;
use crate::model::alert::Levels;
use crate::model::call::{Request, Resolved, Terms};
use crate::model::error::{Flaw, RateLimitError};
use crate::model::key::{Budget, Key, Subject, intern};
use crate::model::on_outage::OnOutage;
use crate::model::operation::{Action, Charge, MAX_USED};
use crate::model::plans::PlanTag;
use crate::model::quota::{MAX_SPAN, Quota, Rule};
use crate::model::status::Status;
use crate::model::time::Micros;
use crate::runtime::{Runtime, current};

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
}

type Outcome<T> = Result<T, RateLimitError>;

/// Writes an async method and its blocking twin from one body.
macro_rules! async_and_blocking {
    ($(
        $(#[$doc:meta])*
        fn $name:ident / $blocking:ident($claim:ident $(, $argument:ident: $type:ty)*) -> $output:ty $body:block
    )*) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        ///
        /// If Redis does not answer, whatever the outage policy, or the limiter is invalid.
        pub fn $name<S, K: Key<S>>(&self, key: K $(, $argument: $type)*) -> impl Future<Output = Outcome<$output>> + Send + use<S, K> {
            let $claim = self.claim(key);
            async move { $body }
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), for a caller that is not async.")]
        ///
        /// # Errors
        ///
        #[doc = concat!("As `", stringify!($name), "`.")]
        pub fn $blocking<S>(&self, key: impl Key<S> $(, $argument: $type)*) -> Outcome<$output> {
            let $claim = self.claim(key);
            block_on(async move { $body })
        }
    )*};
}

impl Limiter {
    /// Takes one permit from the key's budget.
    ///
    /// # Errors
    ///
    /// If the call is refused; [`RateLimitError::kind`] says why.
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

    async_and_blocking! {
        /// Reads the key's budget, and charges nothing.
        fn peek / peek_blocking(claim) -> Status {
            administer(&claim, Action::Peek).await
        }

        /// Forgets the key's usage and strikes in every process, and lifts its lockout. Any other pause
        /// stays. If it fails to reach Redis, it is carried out when Redis is back.
        fn reset / reset_blocking(claim) -> () {
            administer(&claim, Action::Reset).await.map(drop)
        }

        /// Refuses the key in every process for this long, at most 366 days. It never shortens a
        /// pause that is under way. If it fails to reach Redis, it holds in this process, and in
        /// the others when Redis is back.
        fn pause / pause_blocking(claim, duration: Duration) -> () {
            let refuse = |flaw| Err(RateLimitError::invalid(claim.request.name(), flaw));
            match Micros::from(duration) {
                _ if claim.request.limit.terms == Terms::Unlimited => refuse(Flaw::PausedUnlimited),
                span if span > MAX_SPAN => refuse(Flaw::LongPause),
                span => administer(&claim, Action::Pause(span)).await.map(drop),
            }
        }

        /// Says that at most `remaining` permits are left, to follow a count that is kept elsewhere. It
        /// only ever raises the usage, so within a window it may be repeated, or called out of order.
        /// No refund of an earlier call leaves more.
        fn cap_remaining / cap_remaining_blocking(claim, remaining: u64) -> () {
            administer(&claim, Action::CapRemaining(remaining)).await.map(drop)
        }

        /// Brings the key's usage up to `used`, from your own records, after Redis has lost it. It never
        /// lowers the usage, so every process may call it; to do that, [`reset`](Self::reset) first.
        fn restore / restore_blocking(claim, used: u64) -> () {
            raise(claim, used, Micros::ZERO).await
        }

        /// [`restore`](Self::restore), for usage that counts until `ends`: the end of a counter's window,
        /// which the clock alone does not give. Once that has passed, it does nothing.
        fn restore_until / restore_until_blocking(claim, used: u64, ends: SystemTime) -> () {
            let ends = ends.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            raise(claim, used, Micros::from(ends).clamp(Micros(1), Micros(1 << 53))).await
        }

        /// Lifts a pause. The usage stays.
        fn resume / resume_blocking(claim) -> () {
            administer(&claim, Action::Resume).await.map(drop)
        }
    }
}

async fn raise(mut claim: Claim, used: u64, ends: Micros) -> Outcome<()> {
    let charge = &mut claim.request.limit.charge;
    (charge.cost, charge.rule) = (used.min(MAX_USED), charge.rule.coarsened());
    administer(&claim, Action::Raise { ends }).await.map(drop)
}

pub(super) async fn administer(claim: &Claim, action: Action) -> Outcome<Status> {
    administer_since(claim, action, None).await
}

pub(super) async fn administer_since(
    claim: &Claim,
    action: Action,
    began: Option<Micros>,
) -> Outcome<Status> {
    let sandbox = current::sandbox();
    let runtime = match claim.runtime.as_ref().or(sandbox.as_ref()) {
        Some(runtime) => runtime,
        None => current::global_for([claim.request.limit.terms].into_iter())?,
    };
    runtime
        .admission()?
        .administer(&claim.request, action, began)
        .await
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

/// Takes one permit in one line, with no [`Limiter`] to define.
///
/// ```
/// use ratelimit_runtime::{Quota, acquire};
///
/// # async fn log_in() -> Result<(), ratelimit_runtime::RateLimitError> {
/// acquire(Quota::per_minute(60), "login:42").await?;
/// # Ok(()) }
/// ```
///
/// All such calls share the name `default`, so the key has to say what is being limited.
///
/// # Errors
///
/// If the call is refused, or the key is empty.
pub fn acquire<S, K: Key<S>>(
    quota: Quota,
    key: K,
) -> impl Future<Output = Outcome<Permit>> + Send + use<S, K> {
    one_line_claim(quota, key).acquire()
}

/// [`acquire`], for a caller that is not async.
///
/// # Errors
///
/// As `acquire`.
pub fn acquire_blocking<S>(quota: Quota, key: impl Key<S>) -> Outcome<Permit> {
    one_line_claim(quota, key).acquire_blocking()
}

fn one_line_claim<S>(quota: Quota, key: impl Key<S>) -> Claim {
    let mut claim = Limiter::new("default", quota).claim(key);
    let limit = &mut claim.request.limit;
    if limit.terms == Terms::Limited && limit.charge.budget.subject().is_blank() {
        limit.terms = Terms::Invalid(Flaw::EmptyKey);
    }
    claim
}
