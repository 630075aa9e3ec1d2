//! A provider's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use ratelimit_runtime::{Limiter, Quota, Runtime};

use crate::pool::{BadPool, Pool};
use crate::preset::Preset;
use crate::refill::Refills;

/// How much later than another a request may reach the provider.
const JITTER: Duration = Duration::from_millis(250);

/// A request's extension: a higher priority is sent first, in the whole fleet. The default is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Priority(pub i32);

/// A request's extension: the tokens or points that it takes, in the place of 1 or an estimate.
///
/// It is charged to each [`quota`](Provider::quota), and to every count of the provider's that is not
/// named as one of requests. With OpenAI and Anthropic, that is only their count of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost(pub u64);

type KeyFn = dyn Fn(&Parts) -> String + Send + Sync;

/// Someone else's API, whose limits all processes keep together.
///
/// Providers with the same name share budgets, one for each host and credential. A request that
/// cannot be sent in time fails with a [`RateLimitError`](ratelimit_runtime::RateLimitError).
#[derive(Clone)]
#[must_use]
pub struct Provider {
    name: String,
    pub(crate) preset: Preset,
    pub(crate) limiters: Limiters,
    pub(crate) key: Option<Arc<KeyFn>>,
    pub(crate) pool: Option<Pool>,
    pub(crate) flaw: Option<BadPool>,
    pub(crate) wait: Duration,
    pub(crate) refills: Arc<Refills>,
}

#[derive(Clone)]
pub(crate) struct Limiters {
    /// The provider's counts: of what a request costs, and of requests. The first takes the pauses.
    pub counts: [Limiter; 2],
    pub quotas: Vec<Limiter>,
    /// Only counts the provider's refusals, for `ratelimit top` and the metrics.
    pub refusals: Limiter,
    runtime: Option<Runtime>,
}

impl Provider {
    /// A provider whose limits are learnt from its responses' headers.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            limiters: Limiters {
                counts: [&name, &format!("{name}:requests")]
                    .map(|name| Limiter::named(name, Quota::reported())),
                quotas: Vec::new(),
                refusals: Limiter::named(&format!("{name}:429"), Quota::unlimited()),
                runtime: None,
            },
            name,
            preset: Preset::None,
            key: None,
            pool: None,
            flaw: None,
            wait: Duration::from_secs(60),
            refills: Arc::default(),
        }
    }

    /// OpenAI, or an API that follows it: a budget for each model, and tokens estimated from the body.
    pub fn openai() -> Self {
        Self::preset("openai", Preset::OpenAi)
    }

    /// Anthropic: a budget for each model, and input tokens estimated from the body.
    pub fn anthropic() -> Self {
        Self::preset("anthropic", Preset::Anthropic)
    }

    /// GitHub: a budget for each resource, such as `core`, `search` and `graphql`.
    pub fn github() -> Self {
        Self::preset("github", Preset::GitHub)
    }

    fn preset(name: &str, preset: Preset) -> Self {
        Self {
            preset,
            ..Self::new(name)
        }
    }

    /// A limit known in advance, for a provider that sends no counts. It may be repeated, with other
    /// windows. A [margin](Quota::allowing_for) is kept for the network's jitter.
    pub fn quota(mut self, quota: Quota) -> Self {
        let limiter = Limiter::named(&self.name, quota.allowing_for(JITTER));
        self.limiters.quotas.push(match &self.limiters.runtime {
            Some(runtime) => limiter.with_runtime(runtime),
            None => limiter,
        });
        self
    }

    /// Splits each budget further, as by route or by customer. The text goes to Redis as it is.
    pub fn key<K: ToString>(mut self, key: impl Fn(&Parts) -> K + Send + Sync + 'static) -> Self {
        self.key = Some(Arc::new(move |parts| key(parts).to_string()));
        self
    }

    /// A pool of whole values for this header, such as `Bearer …`, each with its own budget. A request
    /// takes the one that can serve it soonest.
    ///
    /// White space around a value is dropped. If there is none, or a header cannot hold one, every
    /// request fails with a message that says so.
    pub fn credentials(
        mut self,
        header: impl AsRef<[u8]>,
        values: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Self {
        match Pool::new(header.as_ref(), values) {
            Ok(pool) => (self.pool, self.flaw) = (Some(pool), None),
            Err(flaw) => self.flaw = Some(flaw),
        }
        self
    }

    /// The most that a request waits, over all its attempts; a minute by default.
    pub fn wait(mut self, at_most: Duration) -> Self {
        self.wait = at_most;
        self
    }

    /// Keeps the budgets on that runtime, instead of the global one or a test's sandbox.
    pub fn with_runtime(mut self, runtime: &Runtime) -> Self {
        let all = &mut self.limiters;
        for limiter in (all.counts.iter_mut().chain(&mut all.quotas)).chain([&mut all.refusals]) {
            *limiter = limiter.with_runtime(runtime);
        }
        all.runtime = Some(runtime.clone());
        self
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let credentials = self.pool.as_ref().map_or(0, |pool| pool.values.len());
        f.debug_struct("Provider")
            .field("name", &self.name)
            .field("quotas", &self.limiters.quotas)
            .field("credentials", &credentials)
            .field("wait", &self.wait)
            .finish_non_exhaustive()
    }
}
