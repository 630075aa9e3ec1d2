//! The algorithms' names, and which one is the default.

use std::time::Duration;

/// How a quota counts. `ratelimit_runtime::Algorithm` has the same variants, and describes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// A window that opens with the first admitted call.
    Counter,
    /// Windows aligned to the Unix epoch.
    FixedWindow,
    /// A log of the admitted calls.
    SlidingLog,
    /// A count for each slice of the window.
    SlidingWindow,
    /// A bucket that refills continuously.
    TokenBucket,
}

impl Algorithm {
    /// Every algorithm, in the order in which messages list them.
    pub const ALL: [Self; 5] = [
        Self::Counter,
        Self::FixedWindow,
        Self::SlidingLog,
        Self::SlidingWindow,
        Self::TokenBucket,
    ];

    /// Its spelling in the attribute, in a quota's text and in Redis keys.
    #[inline]
    #[must_use]
    pub const fn name(self) -> &'static str {
        match self {
            Self::Counter => "counter",
            Self::FixedWindow => "fixed_window",
            Self::SlidingLog => "sliding_log",
            Self::SlidingWindow => "sliding_window",
            Self::TokenBucket => "token_bucket",
        }
    }

    /// The algorithm of a quota that names none.
    #[inline]
    #[must_use]
    pub const fn default_for(window: Duration) -> Self {
        if window.as_secs() < 60 {
            Self::SlidingLog
        } else {
            Self::Counter
        }
    }
}
