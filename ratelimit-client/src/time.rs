//! Times in headers. A header's name does not give its unit, so each is read by its shape and size.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

const SECOND: Duration = Duration::from_secs(1);
/// A span beyond this is taken for nonsense.
const ABSURD: Duration = Duration::from_secs(366 * 86_400);

/// A span, and the unit in which it was stated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub length: Duration,
    pub precision: Duration,
    /// It was a bare number, and neither a duration nor a date.
    pub is_bare: bool,
}

/// A response's headers, and the provider's time when they came.
pub(crate) struct Headers<'a> {
    pub map: &'a HeaderMap,
    now: SystemTime,
}

/// Negative numbers mean that the provider does not know.
pub(crate) fn number(text: &str) -> Option<f64> {
    (text.trim().parse().ok()).filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

impl Span {
    pub fn seconds(seconds: f64) -> Option<Self> {
        let length = Duration::try_from_secs_f64(seconds).ok()?;
        (length <= ABSURD).then(|| Self {
            length,
            precision: if seconds.fract() == 0.0 {
                SECOND
            } else {
                SECOND / 1_000
            },
            is_bare: true,
        })
    }
}

impl<'a> Headers<'a> {
    /// `Date` is rounded down, so our own clock is the better one as long as the two agree.
    pub fn new(map: &'a HeaderMap, own_time: SystemTime) -> Self {
        let mut headers = Self { map, now: own_time };
        let date = headers
            .text("date")
            .and_then(|date| httpdate::parse_http_date(date).ok());
        let agrees = |date: &SystemTime| own_time.duration_since(*date).is_ok_and(|by| by < SECOND);
        headers.now = date.filter(|date| !agrees(date)).unwrap_or(own_time);
        headers
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        Some(self.map.get(name)?.to_str().ok()?.trim())
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        number(self.text(name)?)
    }

    /// Seconds left, epoch seconds or milliseconds, a duration such as `6m0s`, or a date.
    pub fn span(&self, name: &str) -> Option<Span> {
        self.span_of(self.text(name)?)
    }

    pub fn span_of(&self, text: &str) -> Option<Span> {
        let until = |instant: SystemTime| instant.duration_since(self.now).unwrap_or_default();
        let mut precision = if text.contains(['.', 'm']) {
            SECOND / 1_000
        } else {
            SECOND
        };
        let length = if let Some(mut seconds) = number(text) {
            if seconds > 1e12 {
                (seconds, precision) = (seconds / 1e3, SECOND / 1_000);
            }
            match Duration::try_from_secs_f64(seconds).ok()? {
                epoch if seconds > 1e9 => until(SystemTime::UNIX_EPOCH.checked_add(epoch)?),
                left => left,
            }
        } else if let Ok(length) = text.parse::<jiff::SignedDuration>() {
            length.try_into().ok()?
        } else {
            until(
                httpdate::parse_http_date(text)
                    .ok()
                    .or_else(|| iso_8601(text))?,
            )
        };
        (length <= ABSURD).then(|| Span {
            length,
            precision,
            is_bare: number(text).is_some(),
        })
    }
}

fn iso_8601(text: &str) -> Option<SystemTime> {
    let since_epoch = text.parse::<jiff::Timestamp>().ok()?.as_duration();
    SystemTime::UNIX_EPOCH.checked_add(since_epoch.try_into().ok()?)
}
