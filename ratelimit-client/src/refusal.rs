//! Tells a refusal for rate from any other response, and how long it asks us to wait.

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;

use crate::counts::Counts;
use crate::time::Headers;

/// Codes in a body that no wait will cure. Messages are no guide: Google's always mention billing.
const INCURABLE: [&str; 4] = [
    "insufficient_quota",
    "billing_hard_limit_reached",
    "spend_limit",
    "limit: 0,",
];
/// What GitHub asks for after a secondary limit that names no delay.
const SECONDARY_DELAY: Duration = Duration::from_secs(60);
/// Google states a delay of seconds for a day's quota too.
const DAILY_DELAY: Duration = Duration::from_secs(3_600);

/// A refusal that waiting will cure.
#[derive(Debug, PartialEq)]
pub(crate) struct Refusal {
    pub delay: Option<Duration>,
}

/// Whether it takes the body to tell.
pub(crate) fn is_suspect(status: StatusCode, headers: &Headers<'_>) -> bool {
    let is_spent_graphql = headers.text("x-ratelimit-resource") == Some("graphql")
        && headers.number("x-ratelimit-remaining") == Some(0.0);
    matches!(status.as_u16(), 403 | 429) || (status == StatusCode::OK && is_spent_graphql)
}

/// `body` is the start of it.
pub(crate) fn read(
    status: StatusCode,
    headers: &Headers<'_>,
    counts: &Counts,
    body: &[u8],
) -> Option<Refusal> {
    let text = String::from_utf8_lossy(body);
    let is_secondary = text.contains("secondary rate limit");
    let mut delay = stated_delay(headers);
    let is_spent = counts.iter().flatten().any(|count| count.remaining == 0);
    let is_for_rate = match status.as_u16() {
        429 => true,
        403 => is_secondary || is_spent || delay.is_some(),
        _ => text.contains("\"RATE_LIMITED\""),
    };
    let is_incurable = INCURABLE.iter().any(|code| text.contains(code))
        || ["limit: 0\"", "limit: 0\\n", "Request too large"]
            .iter()
            .any(|end| text.contains(end))
        || headers.text("x-should-retry") == Some("false");
    if !is_for_rate || is_incurable || is_about_something_else(headers) {
        return None;
    }
    let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
    for detail in json["error"]["details"].as_array().into_iter().flatten() {
        let stated = detail["retryDelay"]
            .as_str()
            .and_then(|text| headers.span_of(text));
        let is_daily = |one: &Value| {
            one["quotaId"]
                .as_str()
                .is_some_and(|id| id.contains("PerDay"))
        };
        let is_daily =
            (detail["violations"].as_array()).is_some_and(|all| all.iter().any(is_daily));
        delay = (delay.max(stated.map(|span| span.length))).max(is_daily.then_some(DAILY_DELAY));
    }
    Some(Refusal {
        delay: delay.or(is_secondary.then_some(SECONDARY_DELAY)),
    })
}

fn stated_delay(headers: &Headers<'_>) -> Option<Duration> {
    let millis = headers
        .number("retry-after-ms")
        .filter(|&millis| millis > 0.0);
    let exact = millis.and_then(|millis| crate::time::Span::seconds(millis / 1e3));
    exact
        .or_else(|| headers.span("retry-after"))
        .map(|span| span.length)
}

/// One busy object or service is no reason to hold back every other request.
fn is_about_something_else(headers: &Headers<'_>) -> bool {
    let is_stripe = headers
        .text("stripe-version")
        .or(headers.text("stripe-should-retry"));
    headers.text("x-ratelimit-scope") == Some("shared")
        || headers.text("x-rate-limit-type") == Some("service")
        || (headers.text("ratelimit-reason")).is_some_and(|reason| reason.contains("per-issue"))
        || (is_stripe.is_some() && headers.text("stripe-rate-limited-reason").is_none())
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::counts;

    #[test]
    fn each_providers_refusals_are_told_apart() {
        // Status, headers and body; then the delay in milliseconds, `?` for none, or `-` for no refusal.
        let rows = r#"
            429 ~ ~ => ?
            429 ~ retry-after: 1.5 ~ => 1500
            429 ~ retry-after: Tue, 01 Jan 2030 00:01:00 GMT ~ => 60000
            429 ~ retry-after-ms: 0|retry-after: 1 ~ => 1000
            429 ~ retry-after-ms: 20|retry-after: 1 ~ => 20
            429 ~ retry-after: -5 ~ => ?
            429 ~ retry-after: 99999999999999999999999 ~ => ?
            429 ~ ~ {"error":{"code":"insufficient_quota"}} => -
            429 ~ ~ {"error":{"details":{"error_code":"enforced_spend_limit_reached"}}} => -
            429 ~ x-should-retry: false ~ => -
            429 ~ ~ {"error":{"message":"check your billing, limit: 15","details":[{"retryDelay":"36s"}]}} => 36000
            429 ~ ~ {"error":{"details":[{"violations":[{"quotaId":"RequestsPerDay"}]},{"retryDelay":"36s"}]}} => 3600000
            429 ~ ~ {"error":{"message":"metric: requests, limit: 0"}} => -
            429 ~ x-ratelimit-scope: shared|retry-after: 9 ~ => -
            429 ~ x-rate-limit-type: service ~ => -
            429 ~ ratelimit-reason: jira-per-issue-on-write ~ => -
            429 ~ stripe-version: 1 ~ => -
            429 ~ stripe-version: 1|stripe-rate-limited-reason: global-rate ~ => ?
            403 ~ x-ratelimit-remaining: 0 ~ => ?
            403 ~ x-ratelimit-remaining: 9 ~ You have exceeded a secondary rate limit => 60000
            403 ~ x-ratelimit-remaining: 9 ~ Resource not accessible => -
            200 ~ x-ratelimit-remaining: 0 ~ {"errors":[{"type":"RATE_LIMITED"}]} => ?
            200 ~ x-ratelimit-remaining: 0 ~ {"data":{}} => -"#;
        for (response, expected) in rows.lines().filter_map(|row| row.split_once(" => ")) {
            let parts = Vec::from_iter(response.split('~').map(str::trim));
            let map = counts::tests::headers(parts[1]);
            let headers = Headers::new(&map, SystemTime::UNIX_EPOCH);
            let counts = counts::read(&headers, false);
            let found = match read(
                parts[0].parse().unwrap(),
                &headers,
                &counts,
                parts[2].as_bytes(),
            ) {
                None => "-".into(),
                Some(Refusal { delay }) => {
                    delay.map_or("?".into(), |one| one.as_millis().to_string())
                }
            };
            assert_eq!(found, expected, "{response}");
        }
    }
}
