//! A customer's plan, which gives a limit its quotas.

mod claim;
pub(crate) mod expansion;

use std::time::SystemTime;
use std::{fmt, slice};

use arc_swap::Guard;
use ratelimit_macros::blocking_twin;
use smallvec::SmallVec;

pub use self::claim::{PlanClaim, PlanPermit};
use super::Outcome;
use super::limiter::Limiter;
use crate::model::error::{Flaw, RateLimitError};
use crate::model::key::{Budget, Key, id_of, intern};
use crate::model::operation::Action;
use crate::model::quota::Zone;
use crate::model::status::Status;
use crate::runtime::Runtime;

/// No plan has a longer name, so this much is enough for a message.
const MAX_NAME_BYTES: usize = 128;

/// One of the [`Plans`](crate::Plans) by its name, with a customer's calendar.
///
/// ```
/// # #[cfg(feature = "plans")] {
/// use ratelimit_runtime::{Config, Limiter, Plan, testing::Sandbox};
///
/// static REQUESTS: Limiter = Limiter::planned("requests");
///
/// let plans = "version = 1 \n [free] \n requests = ['10/second', '1000/month']".parse().unwrap();
/// let _sandbox = Sandbox::with_config(Config::new("memory://").plans(plans)).enter();
///
/// let plan = Plan::new("free").zone("Europe/Paris");
/// REQUESTS.claim("acme").cost(3).on_plan(&plan).acquire_blocking().unwrap();
///
/// let usage = plan.usage_blocking("acme").unwrap();
/// assert_eq!((usage[1].used(), usage[1].limit()), (3, 1000));
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Plan {
    id: u64,
    name: SmallVec<[u8; 24]>,
    zone: Option<Zone>,
    anchor: Option<SystemTime>,
    runtime: Option<Runtime>,
}

impl Plan {
    /// The name is spelt exactly as in the plans file. One that is not there is refused as invalid.
    #[inline]
    pub fn new(name: impl AsRef<str>) -> Self {
        let name = name.as_ref().trim_ascii().as_bytes();
        Self {
            id: id_of(name),
            name: SmallVec::from_slice(&name[..name.len().min(MAX_NAME_BYTES)]),
            zone: None,
            anchor: None,
            runtime: None,
        }
    }

    /// As [`Quota::zone`](crate::Quota::zone), for the plan's days, weeks, months and years. It leaves
    /// alone a day or a week that names another algorithm than a fixed window.
    #[inline]
    pub fn zone(mut self, name: &str) -> Self {
        self.zone = Some(Zone::named(name));
        self
    }

    /// As [`Quota::anchor`](crate::Quota::anchor), for the plan's calendar periods.
    #[inline]
    pub fn anchor(mut self, instant: SystemTime) -> Self {
        self.anchor = Some(instant);
        self
    }

    /// The same plan on that runtime, instead of the global one or a test's sandbox.
    pub fn with_runtime(mut self, runtime: &Runtime) -> Self {
        self.runtime = Some(runtime.clone());
        self
    }

    /// Reads every quota of every limit of the plan, for a usage page, and charges nothing. They come
    /// in the order of their names, then from the shortest window to the longest, then slots.
    ///
    /// # Errors
    ///
    /// If the plan is unknown, or Redis does not answer.
    #[blocking_twin(usage_blocking)]
    pub fn usage<S, K: Key<S>>(
        &self,
        key: K,
    ) -> impl Future<Output = Outcome<Vec<Status>>> + Send + use<S, K> {
        let (mut template, plan) = (
            Limiter::planned("usage").claim(key).on_plan(self),
            self.name(),
        );
        async move {
            let (edition, began) = expansion::current_edition(slice::from_ref(&template)).await?;
            let edition =
                Guard::into_inner(edition).ok_or(RateLimitError::invalid("", Flaw::NoPlans))?;
            template.claim.began = began;
            let mut parts = Vec::new();
            for entry in edition.plans.of_plan(&plan) {
                let charge = &mut template.claim.request.limit.charge;
                let name = intern(&entry.limit);
                charge.budget = Budget::new(name, charge.budget.subject(), &charge.rule, false);
                parts.push(template.clone());
            }
            if parts.is_empty() {
                return Err(RateLimitError::invalid("", Flaw::UnknownPlan).in_plan(&plan));
            }
            expansion::administer(&parts, Action::Peek).await
        }
    }

    fn name(&self) -> String {
        String::from_utf8_lossy(&self.name).into_owned()
    }
}

impl From<&Plan> for Plan {
    #[inline]
    fn from(plan: &Plan) -> Self {
        plan.clone()
    }
}

// One conversion for all that is `AsRef<str>` would conflict with an application's own.
impl From<&str> for Plan {
    #[inline]
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<&String> for Plan {
    #[inline]
    fn from(name: &String) -> Self {
        Self::new(name)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Plan").field("name", &self.name())).finish_non_exhaustive()
    }
}
