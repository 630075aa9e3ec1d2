//! Spans of time, as `per` and `wait` spell them.

use std::time::Duration;

use ratelimit_quota::{MAX_SPAN, MIN_SPAN, parse_span};
use syn::Error;

use super::{reject, value};
use crate::parse::Argument;

pub fn time_span(Argument { keyword, value }: &Argument) -> syn::Result<Duration> {
    let Some(text) = value::string(value) else {
        let computed = if keyword == "per" {
            "; for a computed window, use `quota = Quota::new(limit, window)`"
        } else {
            ""
        };
        let message = format!("`{keyword}` takes a string, as in `{keyword} = \"10s\"`{computed}");
        return reject(value, message);
    };
    parse(&text.value())
        .map_err(|reason| Error::new_spanned(value, format!("invalid `{keyword}`: {reason}")))
}

fn parse(text: &str) -> Result<Duration, String> {
    match parse_span(text).map_err(|error| error.to_string())? {
        span if span < MIN_SPAN => Err("the shortest span is \"1ms\"".into()),
        span if span > MAX_SPAN => Err("the longest span is \"366d\"".into()),
        span if span.subsec_nanos() % 1_000_000 != 0 => {
            Err("write a whole number of milliseconds".into())
        }
        span => Ok(span),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_whole_milliseconds_within_the_bounds() {
        assert_eq!(parse("1ms"), Ok(MIN_SPAN));
        assert_eq!(parse("366d"), Ok(MAX_SPAN));
        for (text, cause) in [
            ("0s", "shortest"),
            ("999us", "shortest"),
            ("367d", "longest"),
            ("1500us", "whole number"),
        ] {
            let reason = parse(text).expect_err(text);
            assert!(reason.contains(cause), "{text:?}: {reason}");
        }
    }
}
