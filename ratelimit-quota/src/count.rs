//! Whole numbers as people write them: `1000`, `1,000`, `10k`, `1.5 million`.

use std::fmt;

use crate::digits::{are_digits, ungrouped};

/// Why some text is not a count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CountError {
    text: String,
    cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    NotWhole,
    Separator,
    SmallM,
    Suffix,
    TooLarge,
}

impl fmt::Display for CountError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.cause {
            Cause::NotWhole => "is not a whole number such as 1000, 1,000 or 10k",
            Cause::Separator => {
                "could be a fraction or a whole number with separators; write it in digits alone"
            }
            Cause::SmallM => {
                "could mean millions, thousandths or minutes; write \"M\" for millions"
            }
            Cause::Suffix => {
                "is not a whole number; write digits alone, or with \"k\" for thousands or \"M\" for \
                 millions"
            }
            Cause::TooLarge => "is not a whole number in range: it is too large",
        };
        write!(f, "{:?} {cause}", self.text)
    }
}

impl std::error::Error for CountError {}

/// Reads a whole number, which may have separators between its thousands, and may end in `k`, `M`,
/// `thousand`, `million`, `billion` or an exponent. The caller checks its range.
///
/// ```
/// use ratelimit_quota::parse_count;
///
/// assert_eq!(parse_count("1,500"), Ok(1_500));
/// assert_eq!(parse_count("1.5k"), Ok(1_500));
/// assert!(parse_count("1,5").is_err());
/// ```
///
/// # Errors
///
/// If the text is not a whole number that fits a `u64`, or could be read in two ways.
pub fn parse_count(text: &str) -> Result<u64, CountError> {
    let text = text.trim();
    count(text).map_err(|cause| CountError {
        text: text.to_owned(),
        cause,
    })
}

fn count(text: &str) -> Result<u64, Cause> {
    if !text.starts_with(|c: char| c.is_ascii_digit()) {
        return Err(Cause::NotWhole);
    }
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let zeros = zeros_of(suffix)?;
    let (whole, fraction) = split_at_point(number.trim_end())?;
    // "1.000" is one in London and a thousand in Berlin.
    if suffix.is_empty() && fraction.len() == 3 {
        return Err(Cause::Separator);
    }
    let fraction = fraction.trim_end_matches('0');
    let zeros = usize::from(zeros)
        .checked_sub(fraction.len())
        .ok_or(Cause::NotWhole)?;
    let digits = format!("{whole}{fraction}{}", "0".repeat(zeros));
    digits.parse().map_err(|_| Cause::TooLarge)
}

/// The power of ten that a suffix stands for. `B` and `G` are left out, since they suggest bytes.
fn zeros_of(suffix: &str) -> Result<u8, Cause> {
    match &*suffix.to_ascii_lowercase() {
        "" => Ok(0),
        "k" | "thousand" => Ok(3),
        "m" if suffix == "m" => Err(Cause::SmallM),
        "m" | "million" => Ok(6),
        "billion" => Ok(9),
        other => (other.strip_prefix('e'))
            .and_then(|exponent| exponent.parse().ok())
            .ok_or(Cause::Suffix),
    }
}

/// The digits before and after the decimal point.
fn split_at_point(number: &str) -> Result<(String, &str), Cause> {
    if let Some(whole) = ungrouped(number) {
        return Ok((whole, ""));
    }
    match number.split_once('.') {
        Some((whole, fraction)) if are_digits(fraction) => {
            Ok((ungrouped(whole).ok_or(Cause::NotWhole)?, fraction))
        }
        _ if number.split(',').all(are_digits) => Err(Cause::Separator),
        _ => Err(Cause::NotWhole),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_give_their_number() {
        for (count, texts) in [
            (0, &["0", "0k", "000"][..]),
            (5, &["5", " 5 ", "005", "5.0", "5.00"]),
            (1_000, &["1_000", "1,000", "1 000", "1'000"]),
            (1_000, &["1\u{202f}000", "1k", "1 K", "1 Thousand", "1e3"]),
            (1_500, &["1.5k", "1.50k", "1.5E3", "1,500.00"]),
            (1_000_000, &["1M", "1 million", "1,000k", "1.000.000"]),
            (1_000_000, &["1,000,000", "10,00,000"]),
            (2_500_000_000, &["2.5 billion", "2,500M"]),
            (u64::MAX, &["18446744073709551615"]),
        ] {
            for text in texts {
                assert_eq!(parse_count(text), Ok(count), "{text:?}");
            }
        }
    }

    #[test]
    fn anything_else_is_refused_with_its_cause() {
        for (cause, texts) in [
            (Cause::NotWhole, &["", "k", "-1", "1.5", "1.2345k"][..]),
            (Cause::NotWhole, &["1 5", "1,", ",100", "1.", "1,000 000"]),
            (
                Cause::NotWhole,
                &["1.000,5", "1.00.000", "٣", "+5", "10_00"],
            ),
            (Cause::Separator, &["1,5", "1,50", "1,5k", "0,500", "1.000"]),
            (Cause::Separator, &["1,0000", "1000,000", "1,000,00"]),
            (Cause::SmallM, &["1m", "1.5 m"]),
            (Cause::Suffix, &["1B", "1G", "1Ki", "1MB", "1kk", "0x10"]),
            (Cause::Suffix, &["1e", "1e-3", "1k5"]),
            (Cause::TooLarge, &["18446744073709551616", "1e200"]),
        ] {
            for text in texts {
                assert_eq!(count(text), Err(cause), "{text:?}");
            }
        }
    }
}
