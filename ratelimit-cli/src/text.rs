//! Values as people read them.

use std::fmt::Debug;
use std::time::{Duration, SystemTime};

/// Escapes whatever a terminal would obey or hide: controls, line breaks and changes of direction.
pub fn harmless(text: &str) -> String {
    const KEPT: [char; 3] = ['"', '\'', '\\'];
    let escape = |piece: &str| {
        let plain = piece.trim_end_matches(KEPT);
        format!("{}{}", plain.escape_debug(), &piece[plain.len()..])
    };
    text.split_inclusive(KEPT).map(escape).collect()
}

/// The name of an enum's variant, so that one which is added later prints too.
pub fn word(variant: impl Debug) -> String {
    let name = format!("{variant:?}").to_lowercase();
    name.chars().take_while(|c| c.is_alphanumeric()).collect()
}

/// With commas between its thousands.
pub fn number(number: u64) -> String {
    match number {
        0..1_000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1_000), number % 1_000),
    }
}

pub fn counted(count: usize, one: &str, many: &str) -> String {
    let noun = if count == 1 { one } else { many };
    format!("{} {noun}", number(count as u64))
}

/// Rounded up, to its two largest units.
pub fn span(span: Duration) -> String {
    const UNITS: [(u128, &str); 4] = [(86_400, "d"), (3_600, "h"), (60, "m"), (1, "s")];
    let units_of = |seconds| {
        let large = UNITS.iter().position(|&(size, _)| seconds >= size);
        let large = large.unwrap_or(2).min(2);
        (UNITS[large], UNITS[large + 1])
    };
    let seconds = span.as_millis().div_ceil(1_000);
    let (_, (step, _)) = units_of(seconds);
    let seconds = seconds.next_multiple_of(step);
    let ((large, large_name), (small, small_name)) = units_of(seconds);
    match (seconds / large, seconds % large / small) {
        (0, few) => format!("{few}{small_name}"),
        (many, 0) => format!("{many}{large_name}"),
        (many, few) => format!("{many}{large_name}{few}{small_name}"),
    }
}

/// RFC 3339, in UTC.
pub fn moment(moment: SystemTime) -> String {
    humantime::format_rfc3339_seconds(moment).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_would_obey_is_escaped() {
        let plain = "José's \"plan\" \\ 東京 हिन्दी";
        assert_eq!(harmless(plain), plain);
        assert_eq!(
            harmless("a\x1b[2J\n\u{9b}\u{202e}\x7f"),
            r"a\u{1b}[2J\n\u{9b}\u{202e}\u{7f}"
        );
    }

    #[test]
    fn spans_and_numbers_read_back_as_they_are_typed() {
        for (millis, text) in [
            (0, "0s"),
            (1, "1s"),
            (59_001, "1m"),
            (90_000, "1m30s"),
            (3_599_500, "1h"),
            (3_601_000, "1h1m"),
            (86_399_000, "1d"),
            (31_622_400_000, "366d"),
        ] {
            assert_eq!(span(Duration::from_millis(millis)), text);
        }
        for count in [0, 999, 1_000, 1_002_003, u64::MAX] {
            assert_eq!(ratelimit_quota::parse_count(&number(count)), Ok(count));
        }
        assert_eq!(number(1_002_003), "1,002,003");
    }
}
