//! One request from start to end: wait, send, read the response, and after a refusal begin again.

use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use http_body::Body;

use crate::body::ResponseBody;
use crate::budget::{Attempt, Demand};
use crate::time::Headers;
use crate::{counts, refusal};

const MAX_ATTEMPTS: u32 = 30;
/// The last in one rush is last in the next. After so many attempts, it goes up one priority.
const UNLUCKY: u32 = 4;
const MAX_DOUBLINGS: u32 = 9;
/// The pause after a refusal that states none, and the least after any. Both double with each refusal
/// of a request, unless it only lost a rush: the whole fleet would then pay for its bad luck.
const BACKOFF: Duration = Duration::from_millis(500);
const LEAST_PAUSE: Duration = Duration::from_millis(20);
/// The pause when Anthropic has no output tokens left, which no request can be charged in advance.
const OUTPUT_PAUSE: Duration = Duration::from_secs(1);

/// What an HTTP client has to do for [`run`].
pub(crate) trait Transport {
    type Request: Send;
    type Body: Body<Data = Bytes>;
    type Error;

    fn headers(request: &mut Self::Request) -> &mut HeaderMap;

    /// `None` if its body can be sent only once.
    fn copy(request: &Self::Request) -> Option<Self::Request>;

    fn send(
        &mut self,
        request: Self::Request,
    ) -> impl Future<Output = Result<Response<Self::Body>, Self::Error>> + Send;

    fn not_sent(error: impl std::error::Error + Send + Sync + 'static) -> Self::Error;
}

/// If a refused request cannot be sent again in time, the refusal is its response.
pub(crate) async fn run<T: Transport>(
    mut demand: Demand<'_>,
    mut transport: T,
    mut request: T::Request,
) -> Result<Response<ResponseBody<T::Body>>, T::Error> {
    if let Some(flaw) = demand.provider.flaw {
        return Err(T::not_sent(flaw));
    }
    let (mut left, mut refused) = (demand.provider.wait, None);
    let (mut attempts, mut strikes) = (0, 0);
    let priority = demand.priority;
    loop {
        let began = Instant::now();
        let attempt = match demand.admit(|| left.saturating_sub(began.elapsed())).await {
            Ok(attempt) => attempt,
            Err(error) => return refused.ok_or_else(|| T::not_sent(error)),
        };
        left = left.saturating_sub(began.elapsed());
        if let Some((name, value)) = attempt.credential() {
            T::headers(&mut request).insert(name, value);
        }
        let copy = T::copy(&request);
        let (parts, body) = transport.send(request).await?.into_parts();
        let mut body = ResponseBody::new(body);
        let is_strike = !attempt.was_in_a_rush();
        let doublings = if is_strike { strikes } else { 0 };
        let is_refused =
            conclude(attempt, doublings, parts.status, &parts.headers, &mut body).await;
        let response = Response::from_parts(parts, body);
        (attempts, strikes) = (attempts + 1, doublings + u32::from(is_strike));
        demand.priority = priority.saturating_add((attempts >= UNLUCKY && !is_strike).into());
        match copy {
            Some(copy) if is_refused && attempts < MAX_ATTEMPTS => {
                (request, refused) = (copy, Some(response));
            }
            _ => return Ok(response),
        }
    }
}

/// Tells the fleet what the response says. Returns whether it is a refusal that waiting will cure.
async fn conclude(
    attempt: Attempt<'_>,
    doublings: u32,
    status: StatusCode,
    headers: &HeaderMap,
    body: &mut ResponseBody<impl Body<Data = Bytes>>,
) -> bool {
    let headers = Headers::new(headers, SystemTime::now());
    let counts = counts::read(&headers, attempt.estimates_tokens());
    let refusal = match refusal::is_suspect(status, &headers) {
        true => refusal::read(status, &headers, &counts, &body.peek().await),
        false => None,
    };
    if refusal.is_some() || status == StatusCode::TOO_MANY_REQUESTS {
        attempt.count_refusal().await;
    }
    // The pause comes first, since a report may let the next request go.
    if let Some(refusal) = &refusal {
        let doubled = |span: Duration| span * (1 << doublings.min(MAX_DOUBLINGS));
        let backoff = (!attempt.is_short(&counts)).then(|| doubled(BACKOFF));
        let delay = refusal.delay.or(backoff).unwrap_or_default();
        attempt.pause(delay.max(doubled(LEAST_PAUSE))).await;
    } else if counts::of_unit(&headers, "output-tokens").is_some_and(|left| left.remaining == 0) {
        attempt.pause(OUTPUT_PAUSE).await;
    }
    attempt.report(status, &counts, refusal.is_some());
    refusal.is_some()
}
