//! The periods of the calendar.

use std::time::Duration;

const DAY: u64 = 86_400;

/// A period that starts and ends with the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Period {
    /// From midnight.
    Day,
    /// From Monday.
    Week,
    /// From the first.
    Month,
    /// From 1 January.
    Year,
}

impl Period {
    /// Reads one month or one year, in any letter case. A day and a week are read as spans.
    ///
    /// ```
    /// use ratelimit_quota::Period;
    ///
    /// assert_eq!(Period::parse(" 1 Month"), Some(Period::Month));
    /// assert_eq!(Period::parse("3 months"), None);
    /// ```
    #[must_use]
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        Self::of_unit(text.strip_prefix('1').unwrap_or(&text).trim_start())
    }

    pub(crate) fn of_unit(unit: &str) -> Option<Self> {
        match unit {
            "mo" | "mos" | "mon" | "mth" | "month" | "months" => Some(Self::Month),
            "y" | "yr" | "yrs" | "year" | "years" => Some(Self::Year),
            _ => None,
        }
    }

    /// What a time zone makes of this span, if it is a day or a week.
    #[must_use]
    pub const fn of_span(span: Duration) -> Option<Self> {
        match (span.as_secs(), span.subsec_nanos()) {
            (DAY, 0) => Some(Self::Day),
            (seconds, 0) if seconds == 7 * DAY => Some(Self::Week),
            _ => None,
        }
    }

    /// The most days that it can have, at 24 hours each.
    #[inline]
    #[must_use]
    pub const fn nominal_length(self) -> Duration {
        let days = match self {
            Self::Day => 1,
            Self::Week => 7,
            Self::Month => 31,
            Self::Year => 366,
        };
        Duration::from_secs(days * DAY)
    }

    /// How quotas and Redis keys spell it.
    #[must_use]
    pub const fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }
}
