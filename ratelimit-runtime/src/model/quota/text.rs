//! A quota as text: `100/day`, `5 per 10s`, `10/second, token_bucket, burst 50`,
//! `1000/month, zone Europe/Paris`, `unlimited/month`, `unlimited`.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use ratelimit_quota::parse_count;

use super::rule::{CONCURRENT, MAX_ANCHOR};
use super::{Algorithm, Quota, Rule, UNCAPPED, Window, Zone, rate};

/// Why some text is not a [`Quota`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseQuotaError(String);

impl fmt::Display for ParseQuotaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid quota: {}", self.0)
    }
}

impl std::error::Error for ParseQuotaError {}

impl FromStr for Quota {
    type Err = ParseQuotaError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let stack = "give each its own `#[rate_limit]` attribute, or its own `Limiter` in one \
                     `acquire_all`";
        parse(text, stack).map_err(ParseQuotaError)
    }
}

impl Quota {
    /// Reads a quota as the plans have it, where it may also be `2 concurrent`.
    pub(crate) fn of_plan(text: &str) -> Result<(Self, Rule), String> {
        let lower = text.to_ascii_lowercase();
        let quota = match lower.split_once(CONCURRENT) {
            Some((slots, rest)) if rate::without_nouns(rest).is_empty() => {
                Self::slots(match text[..slots.len()].trim() {
                    slots if slots.eq_ignore_ascii_case("unlimited") => UNCAPPED,
                    slots => number(slots)?,
                })
            }
            _ => parse(text, r#"write a list, as in ["10/second", "100/day"]"#)?,
        };
        let rule = quota.rule()?;
        Ok((quota, rule.unwrap_or(Rule::NONE)))
    }
}

fn parse(text: &str, how_to_stack: &str) -> Result<Quota, String> {
    if text.len() > 256 {
        return Err("it is longer than 256 bytes".into());
    }
    if text.trim().eq_ignore_ascii_case("unlimited") {
        return Ok(Quota::unlimited());
    }
    one_quota(text).map_err(|cause| {
        if holds_two_quotas(text) {
            format!(
                "{text:?} holds several rates, and a quota has one; to stack them, {how_to_stack}"
            )
        } else {
            cause
        }
    })
}

fn one_quota(text: &str) -> Result<Quota, String> {
    let mut parts = parts(text);
    let rate = rate::parse(parts.next().unwrap_or_default())?;
    let quota = parts.try_fold(rate, with_option)?;
    match quota.rule()? {
        Some(rule) if !rule.zone.is_known() => Err(Zone::UNKNOWN.into()),
        _ => Ok(quota),
    }
}

/// Splits at commas. No option starts with a digit, so a comma before one is part of a number.
fn parts(text: &str) -> impl Iterator<Item = &str> {
    let commas = (text.match_indices(',').map(|(at, _)| at))
        .filter(|at| !text[at + 1..].starts_with(|c: char| c.is_ascii_digit()));
    let mut start = 0;
    commas.chain([text.len()]).map(move |end| {
        let part = &text[start..end];
        start = end + 1;
        part
    })
}

/// Whether the text starts with one quota and ends with another, whatever joins them.
fn holds_two_quotas(text: &str) -> bool {
    let is_joint = |c: char| c.is_ascii_whitespace() || ";,|&+".contains(c);
    let mut joints = (text.match_indices(is_joint).map(|(at, _)| at))
        .skip_while(|&at| one_quota(&text[..at]).is_err());
    joints.any(|at| one_quota(&text[at + 1..]).is_ok())
}

fn number(text: &str) -> Result<u64, String> {
    parse_count(text).map_err(|error| error.to_string())
}

fn with_option(quota: Quota, option: &str) -> Result<Quota, String> {
    let option = option.trim();
    let lower = option.to_ascii_lowercase();
    // A value keeps its case, since "1M" is a number and "1m" is not.
    let value = |name: &str| {
        lower
            .starts_with(name)
            .then(|| option[name.len()..].trim_start_matches([' ', '=', ':']))
    };
    let letters = |name: &str| name.replace([' ', '-', '_'], "");
    let algorithm = Algorithm::ALL
        .into_iter()
        .find(|algorithm| letters(algorithm.name()) == letters(&lower));
    let repeats = || Err(format!("{option:?} repeats an earlier setting"));
    if let Some(zone) = value("zone") {
        return quota.zone.map_or(Ok(quota.zone(zone)), |_| repeats());
    }
    if let Some(anchor) = value("anchor") {
        let anchor = humantime::parse_rfc3339_weak(&anchor.to_ascii_uppercase()).map_err(|_| {
            format!("{anchor:?} is not an instant in UTC, such as \"2027-01-31T09:30:00Z\"")
        })?;
        return quota.anchor.map_or(Ok(quota.anchor(anchor)), |_| repeats());
    }
    match (algorithm, value("burst"), value("slices")) {
        (Some(algorithm), ..) if quota.algorithm.is_none() => Ok(quota.algorithm(algorithm)),
        (_, Some(burst), _) if quota.burst.is_none() => Ok(quota.burst(number(burst)?)),
        (.., Some(slices)) if quota.slices.is_none() => {
            Ok(quota.slices(number(slices)?.try_into().unwrap_or(u32::MAX)))
        }
        (None, None, None) => Err(format!(
            "{option:?} is not \"burst N\", \"slices N\", \"zone NAME\", \"anchor INSTANT\" or one of {}",
            Algorithm::ALL.map(Algorithm::name).join(", ")
        )),
        _ => repeats(),
    }
}

impl fmt::Display for Quota {
    /// Writes text that parses back to this quota.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.limit {
            None => return f.write_str("unlimited"),
            _ if self.window == Window::Reported => return f.write_str(self.window.name()),
            Some(UNCAPPED) => f.write_str("unlimited")?,
            Some(limit) => write!(f, "{limit}")?,
        }
        if self.window == Window::WhileHeld {
            return write!(f, " {CONCURRENT}");
        }
        f.write_str("/")?;
        const DAY: u64 = 86_400;
        let (days, rest) = (self.per.as_secs() / DAY, self.per.as_secs() % DAY);
        match (days, Duration::new(rest, self.per.subsec_nanos())) {
            _ if self.window != Window::Span => f.write_str(self.window.name())?,
            (1, Duration::ZERO) => f.write_str("day")?,
            (0, rest) if rest == Duration::from_secs(3_600) => f.write_str("hour")?,
            (0, rest) if rest == Duration::from_secs(60) => f.write_str("minute")?,
            (0, rest) if rest == Duration::from_secs(1) => f.write_str("second")?,
            (0, rest) => write!(f, "{}", humantime::format_duration(rest))?,
            // Days are written apart, or they would be gathered into months.
            (days, Duration::ZERO) => write!(f, "{days}d")?,
            (days, rest) => write!(f, "{days}d {}", humantime::format_duration(rest))?,
        }
        if let Some(algorithm) = self.algorithm {
            write!(f, ", {}", algorithm.name())?;
        }
        if let Some(burst) = self.burst {
            write!(f, ", burst {burst}")?;
        }
        if let Some(slices) = self.slices {
            write!(f, ", slices {slices}")?;
        }
        if let Some(zone) = self.zone.map(Zone::name) {
            write!(f, ", zone {}", zone.unwrap_or("unknown"))?;
        }
        match self.anchor {
            Some(anchor) if anchor > MAX_ANCHOR => f.write_str(", anchor out of range")?,
            Some(anchor) => {
                let anchor = SystemTime::UNIX_EPOCH + anchor.duration();
                write!(f, ", anchor {}", humantime::format_rfc3339_seconds(anchor))?;
            }
            None => {}
        }
        Ok(())
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Quota {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Quota {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}
