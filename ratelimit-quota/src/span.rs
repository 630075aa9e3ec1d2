//! Spans of time as people write them: `minute`, `250ms`, `1h30m`.

use std::fmt;
use std::time::Duration;

use crate::digits::ungrouped;
use crate::period::Period;

/// Why some text is not a span.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpanError {
    text: String,
    cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Month,
    Year,
    CapitalM,
    NoUnit,
    Unreadable,
}

impl fmt::Display for SpanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = &self.text;
        match self.cause {
            Cause::Month => f.write_str("a month has no fixed length; write \"30d\""),
            Cause::Year => f.write_str("a year has no fixed length; write \"365d\""),
            Cause::CapitalM => f.write_str(
                "\"M\" could mean minutes or months; write \"min\", or a number of days",
            ),
            Cause::NoUnit => write!(
                f,
                "a number in {text:?} has no unit; add one, as in \"10s\""
            ),
            Cause::Unreadable => write!(
                f,
                "{text:?} is not a span such as \"second\", \"day\", \"250ms\" or \"1h30m\""
            ),
        }
    }
}

impl std::error::Error for SpanError {}

/// Reads a unit from nanoseconds to weeks, or a sum of numbers with such units, in any letter case.
/// The caller checks its range.
///
/// ```
/// use std::time::Duration;
/// use ratelimit_quota::parse_span;
///
/// assert_eq!(parse_span("Minute"), Ok(Duration::from_secs(60)));
/// assert_eq!(parse_span("1h 30min"), Ok(Duration::from_secs(5_400)));
/// assert!(parse_span("1M").is_err());
/// ```
///
/// # Errors
///
/// If the text is not a span, or has no fixed length, as a month has none.
pub fn parse_span(text: &str) -> Result<Duration, SpanError> {
    let text = text.trim();
    span(text).map_err(|cause| SpanError {
        text: text.to_owned(),
        cause,
    })
}

/// Adds the terms up itself, because `humantime` can panic when their sum overflows.
fn span(text: &str) -> Result<Duration, Cause> {
    if !text.is_empty() && text.chars().all(char::is_alphabetic) {
        return term("1", text);
    }
    let (mut sum, mut rest) = (Duration::ZERO, text);
    loop {
        let (number, tail) = split_before(rest, char::is_alphabetic);
        let (unit, tail) = split_before(tail, |c| !c.is_alphabetic());
        let term = term(number.trim(), unit)?;
        sum = sum.checked_add(term).ok_or(Cause::Unreadable)?;
        if tail.is_empty() {
            return Ok(sum);
        }
        rest = tail.strip_prefix(" and ").unwrap_or(tail);
    }
}

fn split_before(text: &str, is_next: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(is_next).unwrap_or(text.len()))
}

fn term(number: &str, unit: &str) -> Result<Duration, Cause> {
    let lower = (unit.to_lowercase().replace("milliseconds", "ms")).replace("millisecond", "ms");
    let unit = match &*lower {
        "m" if unit == "M" => return Err(Cause::CapitalM),
        unit if Period::of_unit(unit) == Some(Period::Month) => return Err(Cause::Month),
        unit if Period::of_unit(unit) == Some(Period::Year) => return Err(Cause::Year),
        "" if ungrouped(number).is_some() => return Err(Cause::NoUnit),
        "" => return Err(Cause::Unreadable),
        other => other,
    };
    // "1 30s" and "1 500ms" may each lack a unit, and `humantime` would join their digits.
    let is_digit = |c: char| c.is_ascii_digit();
    let words = || number.split_whitespace();
    if (words().zip(words().skip(1))).any(|(a, b)| a.ends_with(is_digit) && b.starts_with(is_digit))
    {
        return Err(Cause::NoUnit);
    }
    let number = ungrouped(number).unwrap_or_else(|| number.to_owned());
    humantime::parse_duration(&format!("{number}{unit}")).map_err(|_| Cause::Unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_give_their_span() {
        for (millis, texts) in [
            (1, &["millisecond", "1000us", "1000µs"][..]),
            (250, &["250ms", "250 Milliseconds", "250MS"]),
            (1_000, &["second", " Seconds ", "s", "1,000ms", "1_000 ms"]),
            (1_500, &["1.5s", "1.500s", "1s 500ms"]),
            (10_000, &["10S"]),
            (60_000, &["MINUTE", "1m"]),
            (900_000, &["15 min"]),
            (3_600_000, &["hour", "3,600 seconds"]),
            (5_400_000, &["1h30m", "1 Hour 30 Minutes"]),
            (5_400_000, &["1 hour and 30 minutes", "1.5h"]),
            (86_400_000, &["days"]),
            (604_800_000, &["week"]),
            (31_622_400_000, &["366d"]),
        ] {
            for text in texts {
                let span = Duration::from_millis(millis);
                assert_eq!(parse_span(text), Ok(span), "{text:?}");
            }
        }
    }

    #[test]
    fn anything_else_is_refused_with_its_cause() {
        for (cause, texts) in [
            (Cause::Month, &["month", "3 Months", "1d 1mo"][..]),
            (Cause::Year, &["1y", "YEARS"]),
            (Cause::CapitalM, &["1M", "1H30M"]),
            (Cause::NoUnit, &["10", "1 30s", "1 500ms", "1h30"]),
            (Cause::Unreadable, &["", "-1s", "fortnight", "1,5s", "é"]),
            (
                Cause::Unreadable,
                &["hour 30m", "1h m", "1h and m", "1h and", "1s;"],
            ),
            (Cause::Unreadable, &["99999999999999999999s"]),
            (Cause::Unreadable, &["18446744073709551615s 500ms 500ms"]),
        ] {
            for text in texts {
                assert_eq!(span(text), Err(cause), "{text:?}");
            }
        }
    }
}
