//! Reads what a response's headers say is left.

use std::cmp::Reverse;
use std::time::Duration;

use sfv::{BareItem, Dictionary, Item, List, ListEntry, Parser};

use crate::time::{Headers, Span, number};

/// How soon to ask again when a provider does not say when permits come back.
const UNSTATED_RESET: Duration = Duration::from_secs(1);
/// Shopify does not send its rate: a bucket of any size drains in this many seconds.
const SHOPIFY_REFILL: f64 = 20.0;

/// The starts of `…limit`, `…remaining` and `…reset`, for counts that name no unit.
const PLAIN: [&str; 6] = [
    "x-ratelimit-",
    "x-rate-limit-",
    "ratelimit-",
    "x-app-limit-24hour-",
    "x-user-limit-24hour-",
    "x-hubspot-ratelimit-",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Count {
    pub remaining: u64,
    pub limit: Option<u64>,
    pub reset: Option<Span>,
    /// Such headers usually say when a bucket is full.
    pub suggests_bucket: bool,
}

/// The tightest count of each kind: of what a request costs, and of requests.
pub(crate) type Counts = [Option<Count>; 2];

impl Count {
    fn new(remaining: f64, limit: Option<f64>, reset: Option<Span>) -> Self {
        Self {
            remaining: remaining as u64,
            limit: limit
                .filter(|&limit| limit >= remaining.max(1.0))
                .map(|limit| limit as u64),
            reset,
            suggests_bucket: false,
        }
    }

    pub fn reset_after(&self) -> Duration {
        match self.reset {
            // It may have been rounded down.
            Some(reset) if reset.length.is_zero() => reset.precision,
            Some(reset) => reset.length,
            None => UNSTATED_RESET,
        }
    }
}

/// Where the cost is in tokens, a count that names no unit is one of requests.
pub(crate) fn read(headers: &Headers<'_>, costs_tokens: bool) -> Counts {
    let requests = of_unit(headers, "requests");
    let tokens = of_unit(headers, "input-tokens").or_else(|| of_unit(headers, "tokens"));
    let plain = (PLAIN.iter().filter_map(|start| plain(headers, start)))
        .chain(structured(headers))
        .chain(
            ["x-app-rate-limit", "x-method-rate-limit"]
                .iter()
                .flat_map(|name| riot(headers, name)),
        )
        .chain(shopify(headers));
    match costs_tokens || tokens.is_some() {
        true => [tokens, tightest(plain.chain(requests))],
        false => [tightest(plain), requests],
    }
}

fn tightest(counts: impl Iterator<Item = Count>) -> Option<Count> {
    counts.min_by_key(|count| (count.remaining, Reverse(count.reset_after())))
}

/// OpenAI's headers, with any suffix such as `-day`, or Anthropic's.
pub(crate) fn of_unit(headers: &Headers<'_>, unit: &str) -> Option<Count> {
    let count = |name: &dyn Fn(&str) -> String| {
        let reset = headers.span(&name("reset"));
        Some(Count {
            suggests_bucket: reset.is_some_and(|reset| !reset.is_bare),
            ..Count::new(
                headers.number(&name("remaining"))?,
                headers.number(&name("limit")),
                reset,
            )
        })
    };
    let suffixes = (headers.map.keys())
        .filter_map(|name| name.as_str().strip_prefix("x-ratelimit-remaining-"))
        .filter(|suffix| suffix.starts_with(unit));
    let openai =
        suffixes.filter_map(|suffix| count(&|part| format!("x-ratelimit-{part}-{suffix}")));
    let anthropic = count(&|part| format!("anthropic-ratelimit-{unit}-{part}")).map(|mut count| {
        // Tokens are rounded to the nearest thousand.
        if unit != "requests" && count.remaining % 1_000 == 0 {
            count.remaining = count.remaining.saturating_sub(500);
        }
        count
    });
    tightest(openai.chain(anthropic))
}

fn plain(headers: &Headers<'_>, start: &str) -> Option<Count> {
    // Early drafts of the standard list policies after the number: `100, 100;w=60`.
    let first = |part| {
        number(
            headers
                .text(&format!("{start}{part}"))?
                .split([',', ';'])
                .next()?,
        )
    };
    let span = |part| headers.span(&format!("{start}{part}"));
    let remaining = first("remaining")?;
    let limit =
        (first("limit").or_else(|| first("max"))).or_else(|| Some(first("used")? + remaining));
    let reset = (span("reset-after").or_else(|| span("reset")))
        .or_else(|| Span::seconds(first("interval-milliseconds")? / 1e3));
    Some(Count::new(remaining, limit, reset))
}

/// The IETF's `RateLimit`: a list of policies, or in draft 7 a dictionary.
fn structured(headers: &Headers<'_>) -> Vec<Count> {
    let joined = |name| {
        let lines = headers.map.get_all(name).iter();
        Vec::from_iter(lines.filter_map(|line| line.to_str().ok())).join(",")
    };
    let items = |text: &str| {
        let list = Parser::new(text).parse::<List>().unwrap_or_default();
        Vec::from_iter(list.iter().filter_map(item).cloned())
    };
    let (text, policies) = (joined("ratelimit"), items(&joined("ratelimit-policy")));
    let fields = Parser::new(&text).parse::<Dictionary>().unwrap_or_default();
    let field = |name: &str| whole(&item(fields.get(name)?)?.bare_item);
    if let Some(remaining) = field("remaining") {
        let reset = field("reset").and_then(Span::seconds);
        return vec![Count::new(remaining, field("limit"), reset)];
    }
    let parameter = |item: &Item, name: &str| whole(item.params.get(name)?);
    let count = |item: &Item| {
        let policy = policies
            .iter()
            .find(|policy| policy.bare_item == item.bare_item);
        let unit = policy.and_then(|policy| policy.params.get("qu")?.as_string());
        if unit.is_some_and(|unit| unit.as_str() != "requests") {
            return None;
        }
        let reset = (parameter(item, "t").or_else(|| parameter(item, "w")))
            .or_else(|| parameter(policy?, "w"));
        Some(Count::new(
            parameter(item, "r").or_else(|| parameter(item, "a"))?,
            policy.and_then(|policy| parameter(policy, "q")),
            reset.and_then(Span::seconds),
        ))
    };
    items(&text).iter().filter_map(count).collect()
}

fn item(entry: &ListEntry) -> Option<&Item> {
    match entry {
        ListEntry::Item(item) => Some(item),
        ListEntry::InnerList(_) => None,
    }
}

fn whole(item: &BareItem) -> Option<f64> {
    let number = i64::from(item.as_integer()?);
    (number >= 0).then_some(number as f64)
}

/// `20:1,100:120` is 20 a second and 100 in two minutes. `…-count` says how many are used.
fn riot(headers: &Headers<'_>, name: &str) -> Vec<Count> {
    let pairs = |name: &str| {
        let pairs = headers.text(name).unwrap_or_default().split(',');
        let pairs = pairs.filter_map(|pair| pair.split_once(':'));
        Vec::from_iter(pairs.filter_map(|(count, window)| number(count).zip(number(window))))
    };
    let usage = pairs(&format!("{name}-count"));
    let count = |(limit, window): (f64, f64)| {
        let (used, _) = usage.iter().find(|(_, of)| *of == window)?;
        Some(Count::new(limit - used, Some(limit), Span::seconds(window)))
    };
    pairs(name).into_iter().filter_map(count).collect()
}

fn shopify(headers: &Headers<'_>) -> Option<Count> {
    let (used, limit) = headers
        .text("x-shopify-shop-api-call-limit")?
        .split_once('/')?;
    let (used, limit) = number(used).zip(number(limit))?;
    let reset = Span {
        precision: Duration::ZERO,
        ..Span::seconds(used / limit * SHOPIFY_REFILL)?
    };
    Some(Count {
        suggests_bucket: true,
        ..Count::new(limit - used, Some(limit), Some(reset))
    })
}

#[cfg(test)]
pub(crate) mod tests {
    use std::time::SystemTime;

    use http::{HeaderMap, HeaderName};

    use super::*;

    /// The response's date is 1,893,456,000 in epoch seconds.
    pub fn headers(lines: &str) -> HeaderMap {
        let lines = lines
            .split('|')
            .chain(["date: Tue, 01 Jan 2030 00:00:00 GMT"]);
        let pairs = lines.filter_map(|line| line.split_once(": "));
        (pairs.map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())))
            .collect()
    }

    /// `REMAINING/LIMIT MILLISECONDS` for each kind.
    fn summary(lines: &str) -> String {
        let counts = read(
            &Headers::new(&headers(lines), SystemTime::UNIX_EPOCH),
            false,
        );
        let spell = |one: Count| {
            let (limit, reset) = (one.limit.unwrap_or(0), one.reset_after().as_millis());
            format!("{}/{limit} {reset}", one.remaining)
        };
        counts
            .map(|count| count.map_or("-".into(), spell))
            .join(", ")
    }

    #[test]
    fn each_providers_counts_are_read() {
        let rows = "
            x-ratelimit-limit-requests: 60|x-ratelimit-remaining-requests: 59|x-ratelimit-reset-requests: 12ms|x-ratelimit-remaining-tokens: 900|x-ratelimit-reset-tokens: 6m0s => 900/0 360000, 59/60 12
            x-ratelimit-remaining-tokens: -1|x-ratelimit-remaining-requests: 9|x-ratelimit-reset-requests: 10 => -, 9/0 10000
            x-ratelimit-remaining-requests: 9|x-ratelimit-remaining-requests-day: 2|x-ratelimit-reset-requests-day: 2m59.56s => -, 2/0 179560
            anthropic-ratelimit-input-tokens-remaining: 9000|anthropic-ratelimit-input-tokens-reset: 2030-01-01T00:00:07Z|anthropic-ratelimit-tokens-remaining: 1000 => 8500/0 7000, -
            x-ratelimit-limit: 5000|x-ratelimit-remaining: 7|x-ratelimit-reset: 1893456060 => 7/5000 60000, -
            ratelimit-limit: 10, 10;w=1|ratelimit-remaining: 7|ratelimit-reset: 1893456002000 => 7/10 2000, -
            x-ratelimit-remaining: 4|x-ratelimit-reset: 1893456009|x-ratelimit-reset-after: 1.5 => 4/0 1500, -
            x-shopify-shop-api-call-limit: 32/40 => 8/40 16000, -
            x-rate-limit-remaining: 9|x-user-limit-24hour-remaining: 3|x-user-limit-24hour-reset: 1893456600 => 3/0 600000, -
            x-app-rate-limit: 20:1,100:120|x-app-rate-limit-count: 1:1,95:120 => 5/100 120000, -
            x-ratelimit-used: 4.0|x-ratelimit-remaining: 596.0|x-ratelimit-reset: 45 => 596/600 45000, -
            x-hubspot-ratelimit-max: 100|x-hubspot-ratelimit-remaining: 3|x-hubspot-ratelimit-interval-milliseconds: 10000 => 3/100 10000, -
            x-ratelimit-remaining: 1|x-ratelimit-reset: 2030-01-01T01:02+01:00 => 1/0 120000, -
            ratelimit-policy: \"a\";q=100;w=60, \"b\";q=9;w=1|ratelimit: \"a\";r=50;t=30|ratelimit: \"b\";r=8 => 8/9 1000, -
            ratelimit: \"n\";a=50;w=30 => 50/0 30000, -
            ratelimit: limit=10, remaining=1, reset=7 => 1/10 7000, -
            x-ratelimit-remaining: NaN|ratelimit: ;;|x-shopify-shop-api-call-limit: 1/0 => -, -
            x-ratelimit-remaining: 0|x-ratelimit-limit: 0|x-ratelimit-reset: 1e300 => 0/0 1000, -
            x-ratelimit-remaining: 0|x-ratelimit-reset: 18446744073709551615s 1000000000ns => 0/0 1000, -
            x-ratelimit-remaining: 0|x-ratelimit-reset: 9999-01-01T00:00:00Z => 0/0 1000, -";
        for (lines, expected) in rows.lines().filter_map(|row| row.trim().split_once(" => ")) {
            assert_eq!(summary(lines), expected, "{lines}");
        }
    }
}
