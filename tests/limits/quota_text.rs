use std::time::Duration;

use ratelimit_runtime::{Algorithm, Quota};

use crate::stores::{HOUR, SECOND};

#[test]
fn ordinary_spellings_parse_and_print_back() {
    let bucket = Quota::per_second(10)
        .algorithm(Algorithm::TokenBucket)
        .burst(50);
    for (text, quota) in [
        ("100/day", Quota::per_day(100)),
        (" 1_000 / Hours ", Quota::per_hour(1_000)),
        ("5 per 10s", Quota::new(5, 10 * SECOND)),
        ("5 PER MINUTE", Quota::per_minute(5)),
        ("5/s", Quota::per_second(5)),
        ("5/15 min", Quota::new(5, 900 * SECOND)),
        ("5/1h30m", Quota::new(5, 5_400 * SECOND)),
        (
            "5/250 Milliseconds",
            Quota::new(5, Duration::from_millis(250)),
        ),
        ("0/366d", Quota::new(0, 366 * 24 * HOUR)),
        ("1/45 days 2h", Quota::new(1, (45 * 24 + 2) * HOUR)),
        ("Unlimited", Quota::unlimited()),
        ("10/second, token_bucket, burst 50", bucket),
        ("10/second,burst=50,Token Bucket", bucket),
        (
            "9/hour, sliding-window, slices 6",
            Quota::per_hour(9)
                .algorithm(Algorithm::SlidingWindow)
                .slices(6),
        ),
    ] {
        assert_eq!(text.parse(), Ok(quota), "{text}");
        assert_eq!(quota.to_string().parse(), Ok(quota), "{quota}");
    }
}

#[test]
fn other_text_is_refused_with_its_cause() {
    for (text, cause) in [
        ("", "100/day"),
        ("100", "100/day"),
        ("-1/day", "whole number"),
        ("1.5/day", "whole number"),
        ("5/", "not a span"),
        ("5/fortnight", "not a span"),
        ("5/é", "not a span"),
        ("5/1 30s", "no unit"),
        ("5/month", "no fixed length"),
        ("5/1 Year", "no fixed length"),
        ("5/1M", "minutes or months"),
        ("5/0s", "1 ms to 366 days"),
        ("5/367d", "1 ms to 366 days"),
        ("5/99999999999999999999d", "not a span"),
        ("5/s, burst 9", "token_bucket"),
        ("5/s, leaky", "sliding_log"),
        ("5/s, counter, counter", "repeats"),
        (&"9".repeat(10_000), "256 bytes"),
    ] {
        let error = text.parse::<Quota>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[cfg(feature = "serde")]
#[test]
fn serde_reads_and_writes_the_same_text() {
    type Plans = std::collections::BTreeMap<String, Quota>;
    let text = "free = \"100/day\"\nstaff = \"unlimited\"\n";
    let plans: Plans = toml::from_str(text).unwrap();
    assert_eq!(plans["free"], Quota::per_day(100));
    assert_eq!(toml::to_string(&plans).unwrap(), text);
    assert!(
        toml::from_str::<Plans>("free = \"1/month\"")
            .unwrap_err()
            .to_string()
            .contains("no fixed length")
    );
}
