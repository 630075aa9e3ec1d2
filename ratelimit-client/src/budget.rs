//! A request's budget: waiting for its permits, and passing on what the response says of it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::LazyLock;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode};
use ratelimit_runtime::{
    Claim, ErrorKind, Hashed, Limiter, Permit, RateLimitError, Report, Runtime, acquire_all,
    acquire_any,
};

use crate::counts::{Count, Counts};
use crate::provider::{Cost, Priority, Provider};

const CREDENTIAL_HEADERS: [&str; 8] = [
    "authorization",
    "x-api-key",
    "api-key",
    "apikey",
    "x-goog-api-key",
    "private-token",
    "x-riot-token",
    "x-shopify-access-token",
];
const CREDENTIAL_PARAMETERS: [&str; 4] = ["key", "api_key", "apikey", "access_token"];

/// More than any provider's limit, and within the runtime's.
const MAX_COST: u64 = 1 << 32;
/// The provider is asked again after this long, whatever it has said.
const MAX_PAUSE: Duration = Duration::from_secs(86_400);

/// While Redis is down, this process follows the counts alone, and sees the rest of the fleet as
/// another program.
static ALONE: LazyLock<Option<Runtime>> = LazyLock::new(|| Runtime::new("memory://").ok());

/// What one request needs, under each credential that it could take.
pub(crate) struct Demand<'a> {
    pub provider: &'a Provider,
    /// The host, the model or resource, and the user's key.
    place: String,
    credentials: Vec<String>,
    /// For each of the provider's counts, and for its quotas.
    costs: [u64; 2],
    quota_cost: u64,
    pub priority: i32,
}

/// Leave to send a request once. Dropping it reports that no response came.
pub(crate) struct Attempt<'a> {
    demand: &'a Demand<'a>,
    credential: usize,
    permits: Vec<Permit>,
    is_alone: bool,
}

fn credential_in(parts: &Parts) -> String {
    let headers = (CREDENTIAL_HEADERS.iter()).filter_map(|name| parts.headers.get(*name));
    let query = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
    let parameters = query.filter(|(name, _)| CREDENTIAL_PARAMETERS.contains(&&**name));
    let found = (headers.map(spell)).chain(parameters.map(|(_, value)| value.into_owned()));
    Vec::from_iter(found).join("\n")
}

fn spell(value: &HeaderValue) -> String {
    value.as_bytes().escape_ascii().to_string()
}

impl<'a> Demand<'a> {
    pub fn new(provider: &'a Provider, parts: &Parts, body: Option<&[u8]>) -> Self {
        let (scope, estimate) = provider.preset.size_up(parts.uri.path(), body);
        // An authority may begin with a password.
        let host = (parts.uri.authority()).and_then(|all| all.as_str().rsplit('@').next());
        let host = host.or_else(|| parts.headers.get("host")?.to_str().ok());
        let key = provider.key.as_ref().map(|key| key(parts));
        let mut place = vec![host.unwrap_or_default().to_ascii_lowercase(), scope];
        place.extend(key);
        let stated = parts.extensions.get().map(|&Cost(cost)| cost.min(MAX_COST));
        Self {
            provider,
            place: place.join("/"),
            credentials: match &provider.pool {
                Some(pool) => pool.values.iter().map(spell).collect(),
                None => vec![credential_in(parts)],
            },
            // Even a free request has to obey a pause.
            costs: [stated.unwrap_or(estimate).clamp(1, MAX_COST), 1],
            quota_cost: stated.unwrap_or(1),
            priority: parts.extensions.get().map_or(0, |&Priority(level)| level),
        }
    }

    fn key(&self, credential: usize) -> (&str, Hashed<&str>) {
        (&self.place, Hashed(&self.credentials[credential]))
    }

    fn claim(&self, limiter: &Limiter, credential: usize, cost: u64, wait: Duration) -> Claim {
        let claim = limiter.claim(self.key(credential)).cost(cost);
        claim.wait(wait).priority(self.priority)
    }

    fn counts(&self, is_alone: bool) -> [Limiter; 2] {
        let counts = self.provider.limiters.counts.each_ref();
        counts.map(|limiter| match is_alone.then(|| ALONE.as_ref()).flatten() {
            Some(runtime) => limiter.with_runtime(runtime),
            None => limiter.clone(),
        })
    }

    fn quotas(&self, credential: usize, wait: Duration) -> impl Iterator<Item = Claim> {
        let quotas = self.provider.limiters.quotas.iter();
        quotas.map(move |limiter| self.claim(limiter, credential, self.quota_cost, wait))
    }

    /// Waits for the credential that can serve it soonest.
    pub async fn admit(&self, wait: impl Fn() -> Duration) -> Result<Attempt<'_>, RateLimitError> {
        let is_outage = |outcome: &Result<_, RateLimitError>| {
            (outcome.as_ref()).is_err_and(|error| error.kind() == ErrorKind::Unavailable)
        };
        let mut attempt = loop {
            let shared = self.choose(wait(), false).await;
            if !is_outage(&shared) || ALONE.is_none() {
                return shared;
            }
            let mut alone = self.choose(wait(), true).await?;
            // If Redis came back meanwhile, the fleet would take this request for another program's.
            let shared = self.choose(Duration::ZERO, false).await;
            if is_outage(&shared) {
                break alone;
            }
            alone.permits.drain(..).for_each(Permit::refund);
            if shared.is_ok() || wait().is_zero() {
                return shared;
            }
        };
        // The quotas have an outage policy of their own.
        let quotas = Vec::from_iter(self.quotas(attempt.credential, wait()));
        if !quotas.is_empty()
            && let Err(error) = acquire_all(quotas).await
        {
            attempt.permits.drain(..).for_each(Permit::refund);
            return Err(error);
        }
        Ok(attempt)
    }

    async fn choose(&self, wait: Duration, is_alone: bool) -> Result<Attempt<'_>, RateLimitError> {
        let latest = self.provider.pool.as_ref().map(|pool| &pool.latest);
        let first = latest.map_or(0, |latest| latest.load(Ordering::Relaxed));
        let nth = |index| (first + index) % self.credentials.len();
        let counts = self.counts(is_alone);
        let choices = Vec::from_iter((0..self.credentials.len()).map(nth).map(|credential| {
            let counts = (counts.iter().zip(self.costs))
                .map(|(limiter, cost)| self.claim(limiter, credential, cost, wait));
            Vec::from_iter(counts.chain(self.quotas(credential, wait).filter(|_| !is_alone)))
        }));
        let (index, permits) = acquire_any(choices).await?;
        // Alone, the choice cannot see the quotas, so the credentials take turns.
        let next = nth(index + usize::from(is_alone));
        latest.inspect(|latest| latest.store(next, Ordering::Relaxed));
        Ok(Attempt {
            demand: self,
            credential: nth(index),
            permits,
            is_alone,
        })
    }
}

impl Attempt<'_> {
    /// The header to set, if there is a pool.
    pub fn credential(&self) -> Option<(HeaderName, HeaderValue)> {
        let pool = self.demand.provider.pool.as_ref()?;
        Some((pool.header.clone(), pool.values[self.credential].clone()))
    }

    pub fn estimates_tokens(&self) -> bool {
        self.demand.provider.preset.reads_requests()
    }

    /// Whether the counts explain a refusal, and so hold back the next request by themselves.
    pub fn is_short(&self, counts: &Counts) -> bool {
        let is_short = |(count, cost): (&Option<Count>, u64)| {
            count.is_some_and(|count| count.remaining < cost && count.reset.is_some())
        };
        counts.iter().zip(self.demand.costs).any(is_short)
    }

    /// Whether it went with all that waited, because the provider was last seen to serve and not count.
    pub fn was_in_a_rush(&self) -> bool {
        (self.permits.iter().take(2)).all(|permit| permit.remaining() > permit.limit() / 2)
    }

    /// Holds back the whole fleet. If Redis is down, that happens when it is back.
    pub async fn pause(&self, span: Duration) {
        for is_alone in self.is_alone.then_some(true).into_iter().chain([false]) {
            let [limiter, _] = self.demand.counts(is_alone);
            let _ = (limiter.pause(self.demand.key(self.credential), span.min(MAX_PAUSE))).await;
        }
    }

    pub async fn count_refusal(&self) {
        let refusals = &self.demand.provider.limiters.refusals;
        let _ = refusals.acquire(self.demand.key(self.credential)).await;
    }

    pub fn report(mut self, status: StatusCode, counts: &Counts, is_refused: bool) {
        let demand = self.demand;
        // An error often comes from a proxy, which says nothing of whether the provider counts.
        let is_telling = is_refused || status.as_u16() < 400 || counts.iter().any(Option::is_some);
        for (kind, (permit, count)) in self.permits.drain(..).zip(counts).enumerate() {
            let mut report = if is_telling {
                Report::UNCOUNTED
            } else {
                Report::NOTHING
            };
            if let Some(count) = count {
                let budget = (&demand.place, &demand.credentials[self.credential], kind);
                let budget = BuildHasherDefault::<DefaultHasher>::new().hash_one(budget);
                let refill = demand.provider.refills.learn(budget, count, is_refused);
                report = Report::remaining(count.remaining, count.reset_after());
                report = count.limit.map_or(report, |limit| report.limit(limit));
                report = refill.map_or(report, |span| report.refill(span));
            }
            let has_room = count.is_some_and(|count| count.remaining >= demand.costs[kind]);
            permit.report(if is_refused && !has_room {
                report.refused()
            } else {
                report
            });
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        (self.permits.drain(..)).for_each(|permit| permit.report(Report::NOTHING));
    }
}
