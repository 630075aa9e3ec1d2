//! A limit and its window in words: `100/day`, `10 requests per second`, `60 rpm`, `twice a day`.

use ratelimit_quota::{Period, parse_count, parse_span};

use super::{Quota, UNCAPPED};

/// What a limit may be said to count. Any other word is refused, because it could change the
/// number, as `dozen` and `MB` would.
const NOUNS: &str = "api attempt byte call connection credit download email event hit http item job \
    login message msg op operation permit point q queries query r read record req request send sms \
    task time token transaction tries try tx unit upload write";

/// What may stand between the limit and the window, beside `/`.
const LINKS: [&str; 7] = ["a", "an", "each", "every", "in", "per", "within"];

pub(super) fn parse(text: &str) -> Result<Quota, String> {
    let (limit, window) = split(text)?;
    let limit = without_nouns(limit);
    let limit = match &*limit.to_ascii_lowercase() {
        "" => {
            return Err(format!(
                "{text:?} has no limit; put one first, as in \"1 every 10s\""
            ));
        }
        "unlimited" => UNCAPPED,
        "once" => 1,
        "twice" => 2,
        _ => parse_count(limit).map_err(|error| error.to_string())?,
    };
    let window = without_article(window.trim().trim_end_matches('.'));
    let window = unit_of(window).unwrap_or(window);
    Ok(match Period::parse(window) {
        Some(period) => Quota::per_period(limit, period),
        None => Quota::new(
            limit,
            parse_span(window).map_err(|error| error.to_string())?,
        ),
    })
}

/// The text of the limit and of the window. Both keep their case, since `M` is not `m`.
fn split(text: &str) -> Result<(&str, &str), String> {
    let head = text.split('/').next().unwrap_or_default();
    for (start, word) in words(head) {
        let (before, after) = (&text[..start], &text[start + word.len()..]);
        if LINKS.contains(&&*word.to_ascii_lowercase()) {
            return Ok((before, after));
        }
        if let Some(unit) = unit_of(word) {
            return match after.trim().trim_end_matches('.') {
                "" => Ok((before, unit)),
                extra => Err(format!(
                    "{extra:?} follows the rate; an option goes after a comma"
                )),
            };
        }
    }
    text.split_once('/')
        .ok_or_else(|| format!("expected the form \"100/day\" or \"5 per 10s\", not {text:?}"))
}

/// The window that one word names: `daily`, or requests, queries or tokens per unit, as in `rpm`.
fn unit_of(word: &str) -> Option<&'static str> {
    Some(match &*word.to_ascii_lowercase() {
        "rps" | "qps" | "tps" => "second",
        "rpm" | "qpm" | "tpm" => "minute",
        "rph" | "qph" | "tph" | "hourly" => "hour",
        "rpd" | "qpd" | "tpd" | "daily" => "day",
        "weekly" => "week",
        "monthly" => "month",
        "yearly" | "annually" => "year",
        _ => return None,
    })
}

pub(super) fn without_nouns(limit: &str) -> &str {
    let mut limit = limit.trim();
    loop {
        let rest = limit.trim_end_matches(char::is_alphabetic);
        if !is_noun(&limit[rest.len()..]) {
            return limit;
        }
        limit = rest.trim_end();
    }
}

fn is_noun(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let singular = word.strip_suffix('s').filter(|stem| stem.len() > 1);
    (NOUNS.split(' ')).any(|noun| noun == word || Some(noun) == singular)
}

fn without_article(window: &str) -> &str {
    match window.split_once(char::is_whitespace) {
        Some((word, rest)) if ["a", "an", "any", "one"].contains(&&*word.to_ascii_lowercase()) => {
            rest
        }
        _ => window,
    }
}

/// Each run of letters, with its offset.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text[end..].find(char::is_alphabetic)?;
        let word = text[start..].split(|c: char| !c.is_alphabetic()).next()?;
        end = start + word.len();
        Some((start, word))
    })
}
