//! Spans of time, as `per` and `wait` spell them.

use std::time::Duration;

use syn::Error;

use super::value;
use crate::parse::Argument;

pub const LONGEST: Duration = Duration::from_secs(366 * 24 * 60 * 60);

const EXPECTED: &str =
    "write a unit such as \"second\" or \"day\", or a span such as \"250ms\" or \"1h30m\"";

pub fn time_span(Argument { keyword, value }: &Argument) -> syn::Result<Duration> {
    let Some(text) = value::string(value) else {
        let computed = if keyword == "per" {
            "; for a computed window, use `quota = Quota::new(limit, window)`"
        } else {
            ""
        };
        let message = format!("`{keyword}` takes a string, as in `{keyword} = \"10s\"`{computed}");
        return Err(Error::new_spanned(value, message));
    };
    parse(&text.value())
        .map_err(|reason| Error::new_spanned(value, format!("invalid `{keyword}`: {reason}")))
}

fn parse(text: &str) -> Result<Duration, String> {
    for unit in text.split(|character: char| !character.is_alphabetic()) {
        if unit == "M" {
            return Err(
                "\"M\" could mean minutes or months; write \"min\", or a number of days".into(),
            );
        }
        match unit.to_lowercase().trim_end_matches('s') {
            "month" | "mo" => return Err("a month has no fixed length; write \"30d\"".into()),
            "year" | "yr" | "y" => return Err("a year has no fixed length; write \"365d\"".into()),
            _ => {}
        }
    }

    let mut text = text.trim().to_lowercase();
    // humantime would read "1 30s" as 130 seconds.
    let words: Vec<_> = text.split_whitespace().collect();
    let is_digit = |character: char| character.is_ascii_digit();
    if words
        .windows(2)
        .any(|pair| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit))
    {
        return Err(EXPECTED.into());
    }
    if text.chars().all(char::is_alphabetic) {
        text.insert(0, '1');
    }
    let text = text
        .replace("milliseconds", "ms")
        .replace("millisecond", "ms");

    match humantime::parse_duration(&text) {
        Err(_) => Err(EXPECTED.into()),
        Ok(span) if span < Duration::from_millis(1) => Err("the shortest span is \"1ms\"".into()),
        Ok(span) if span > LONGEST => Err("the longest span is \"366d\"".into()),
        Ok(span) if span.subsec_nanos() % 1_000_000 != 0 => {
            Err("write a whole number of milliseconds".into())
        }
        Ok(span) => Ok(span),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_give_their_span() {
        for (text, millis) in [
            ("second", 1_000),
            (" Seconds ", 1_000),
            ("MINUTE", 60_000),
            ("hour", 3_600_000),
            ("days", 86_400_000),
            ("week", 604_800_000),
            ("millisecond", 1),
            ("250ms", 250),
            ("250 Milliseconds", 250),
            ("250MS", 250),
            ("10S", 10_000),
            ("1.5s", 1_500),
            ("1m", 60_000),
            ("15 min", 900_000),
            ("1h30m", 5_400_000),
            ("1 Hour 30 Minutes", 5_400_000),
            ("366d", 31_622_400_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text:?}");
        }
    }

    #[test]
    fn anything_else_is_refused_with_its_cause() {
        for (text, cause) in [
            ("month", "a month has no fixed length"),
            ("3 Months", "a month has no fixed length"),
            ("1y", "a year has no fixed length"),
            ("YEARS", "a year has no fixed length"),
            ("1M", "minutes or months"),
            ("1H30M", "minutes or months"),
            ("0s", "shortest"),
            ("999us", "shortest"),
            ("367d", "longest"),
            ("1500us", "whole number"),
            ("", EXPECTED),
            ("10", EXPECTED),
            ("-1s", EXPECTED),
            ("1 30s", EXPECTED),
            ("fortnight", EXPECTED),
            ("99999999999999999999s", EXPECTED),
        ] {
            let reason = parse(text).expect_err(text);
            assert!(reason.contains(cause), "{text:?}: {reason}");
        }
    }
}
