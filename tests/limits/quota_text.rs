use std::time::Duration;

use fastrand::Rng;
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
        ("5/2 months", "no fixed length"),
        ("5/1.5 Year", "no fixed length"),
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

#[test]
fn a_rate_is_read_as_people_write_it() {
    let second = Quota::per_second(5);
    let minute = Quota::per_minute(60);
    let day = Quota::per_day(10_000);
    let one_in_ten = Quota::new(1, 10 * SECOND);
    let bucket = Quota::per_hour(1_000)
        .algorithm(Algorithm::TokenBucket)
        .burst(2_000);
    for (quota, texts) in [
        (Quota::per_day(1_000), &["1,000/day", "1 000 / day"][..]),
        (day, &["10k/day", "10K per day", "10 thousand a day"]),
        (day, &["10,000 API calls daily", "10k RPD", "1e4/24h"]),
        (
            Quota::per_minute(1_500_000),
            &["1.5M tokens/min", "1.5M TPM"],
        ),
        (second, &["5r/s", "5 req/sec.", "5rps", "5 QPS"]),
        (second, &["5 operations per second", "5 permits/s"]),
        (minute, &["60 rpm", "60 RPM", "60r/m", "60 a minute"]),
        (minute, &["60 times each minute", "60 calls in a minute"]),
        (minute, &["60 in any 60 seconds", "60 within one minute"]),
        (Quota::per_second(10), &["10 requests per second"]),
        (one_in_ten, &["1 every 10 seconds", "Once every 10s"]),
        (
            Quota::per_hour(2),
            &["twice an hour", "2 hourly", "2/hourly"],
        ),
        (Quota::per_hour(2), &["2 per 3,600 seconds"]),
        (bucket, &["1,000/h,token_bucket,burst 2,000"]),
        (bucket.burst(1_000_000), &["1k/h, token bucket, burst 1M"]),
        (bucket, &["1k rph, TokenBucket, burst: 2k"]),
    ] {
        for text in texts {
            assert_eq!(text.parse(), Ok(quota), "{text}");
        }
    }
}

#[test]
fn spacing_and_letter_case_do_not_matter() {
    let bucket = Quota::per_second(5)
        .algorithm(Algorithm::TokenBucket)
        .burst(10);
    for (text, quota) in [
        ("5per second", Quota::per_second(5)),
        ("5 per10S", Quota::new(5, 10 * SECOND)),
        ("5\t/\ns, token bucket, BURST = 10", bucket),
    ] {
        assert_eq!(text.parse(), Ok(quota), "{text}");
    }
}

#[test]
fn what_could_mean_two_things_is_refused() {
    for (text, cause) in [
        ("1,5/day", "could be a fraction"),
        ("1.000/day", "could be a fraction"),
        ("1m/day", "\"M\" for millions"),
        ("1B/day", "\"k\" for thousands"),
        ("10 MB/s", "\"k\" for thousands"),
        ("2 dozen requests a day", "digits alone"),
        ("0.5 rps", "whole number"),
        ("5r/M", "minutes or months"),
        ("100 every 3 months", "no fixed length"),
        ("100 in 2 years", "no fixed length"),
        ("100/60", "no unit"),
        ("every 10 seconds", "no limit"),
        ("requests/s", "no limit"),
        ("100 requests", "100/day"),
        ("60 rpm 5", "after a comma"),
        ("100 per user per day", "not a span"),
        ("5/s, token_bucket, burst 1,5", "could be a fraction"),
        ("5/s, sliding_window, slices 5 billion", "1 to 1,024"),
        ("5/18446744073709551615s 500ms 500ms", "not a span"),
    ] {
        let error = text.parse::<Quota>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn several_rates_are_told_how_to_stack() {
    for text in [
        "5/second; 100/minute",
        "5/second,100/minute",
        "5 per second, 1,000 per hour, 10k per day",
        "5 rps and 100 rpm",
        "5/s 100/min",
        "5/s|100/min",
        "5/s\n100/min",
        "5/s, token_bucket, burst 9; 100/min",
    ] {
        let error = text.parse::<Quota>().unwrap_err().to_string();
        let shows_how = error.contains("#[rate_limit]") && error.contains("acquire_all");
        assert!(shows_how, "{text}: {error}");
    }
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// From 1 to `most`, with small numbers as likely as large ones.
fn up_to(rng: &mut Rng, most: u64) -> u64 {
    let most = (most >> rng.u32(..=most.ilog2())).max(1);
    rng.u64(1..=most)
}

#[test]
fn any_quota_prints_as_text_that_reads_back() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..5_000 {
        let limit = up_to(&mut rng, 1_000_000_000_000);
        let millis = up_to(&mut rng, 366 * 86_400_000 - 1);
        let nanos = if rng.bool() { 0 } else { rng.u64(..1_000_000) };
        let quota = Quota::new(limit, Duration::from_nanos(millis * 1_000_000 + nanos));
        let quota = match rng.u8(..6) {
            0 => quota.algorithm(Algorithm::Counter),
            1 => quota.algorithm(Algorithm::FixedWindow),
            2 => quota.algorithm(Algorithm::SlidingLog),
            3 => (quota.algorithm(Algorithm::SlidingWindow)).slices(rng.u32(1..=1_024)),
            4 => (quota.algorithm(Algorithm::TokenBucket)).burst(up_to(&mut rng, limit)),
            _ => quota,
        };
        assert_eq!(quota.to_string().parse(), Ok(quota), "{quota}");
    }
}

#[test]
fn any_mix_of_spellings_gives_the_same_quota() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..5_000 {
        let (thousands, units) = (rng.u64(1..1_000), rng.u64(..1_000));
        let limit = match pick(&mut rng, &["", "_", ",", " ", "'", "k"]) {
            "k" => format!("{thousands}.{units:03}k"),
            separator => format!("{thousands}{separator}{units:03}"),
        };
        let noun = pick(
            &mut rng,
            &["", " r", " requests", " Operations", " permits"],
        );
        let link = pick(&mut rng, &["/", " / ", " per ", " EVERY ", " in "]);
        let minutes = rng.u32(1..10_000);
        let unit = pick(&mut rng, &["m", "min", " mins", " Minutes"]);
        let text = format!("{limit}{noun}{link}{minutes}{unit}");
        let quota = Quota::new(thousands * 1_000 + units, minutes * 60 * SECOND);
        assert_eq!(text.parse(), Ok(quota), "{text}");
    }
}

#[test]
fn any_text_is_an_error_or_a_quota_that_reads_back() {
    const PIECES: &str = "0|1|5|000|18446744073709551615|500ms|,|.|_| |\u{a0}|\n|/|;|=|-|+|k|M|e|r|s|\
        d|µs|İ|ß|é|🦀|per|a|and|once|rpm|daily|month|requests|burst|slices|zone|UTC|anchor|token_bucket|unlimited";
    let pieces: Vec<_> = PIECES.split('|').collect();
    let mut rng = Rng::with_seed(3);
    let mut read = 0;
    for _ in 0..20_000 {
        let valid = [
            "1,000 requests per 10s",
            "5/s, token_bucket, burst 9",
            "60 rpm",
            "",
        ];
        let mut text = pick(&mut rng, &valid).to_owned();
        for _ in 0..rng.u8(1..6) {
            let at = rng.usize(..=text.len());
            if text.is_char_boundary(at) {
                text.insert_str(at, pick(&mut rng, &pieces));
            }
        }
        match text.parse::<Quota>() {
            Ok(quota) => {
                read += 1;
                assert_eq!(quota.to_string().parse(), Ok(quota), "{text:?}");
            }
            Err(error) => assert!(!error.to_string().contains('\n'), "{text:?}: {error}"),
        }
    }
    assert!(read > 200, "only {read} texts were quotas");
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
        toml::from_str::<Plans>("free = \"1/6mo\"")
            .unwrap_err()
            .to_string()
            .contains("no fixed length")
    );
}
