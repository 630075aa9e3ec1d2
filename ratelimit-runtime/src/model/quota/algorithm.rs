//! The public face of the algorithms. Their names and the default come from `ratelimit-quota`.
//!
//! That crate's enum is not re-exported: it would make its methods public here, and a
//! `#[non_exhaustive]` enum from another crate cannot be matched exhaustively.

use std::time::Duration;

use ratelimit_quota::Algorithm as Shared;

/// How a [`Quota`](crate::Quota) counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// At most the limit in a window that opens with the first admitted call. The default from a
    /// minute up.
    Counter,
    /// At most the limit in each window, with windows aligned to the Unix epoch.
    FixedWindow,
    /// At most the limit in *any* span of the window's length. The default under a minute.
    SlidingLog,
    /// The sliding log's promise in less memory: a permit comes back up to one slice late.
    SlidingWindow,
    /// Starts with a burst of tokens, and gains the limit each window, continuously.
    TokenBucket,
}

impl Algorithm {
    pub(crate) const ALL: [Self; Shared::ALL.len()] = [
        Self::Counter,
        Self::FixedWindow,
        Self::SlidingLog,
        Self::SlidingWindow,
        Self::TokenBucket,
    ];

    /// Its spelling in the attribute, in a quota's text and in Redis keys.
    pub(crate) const fn name(self) -> &'static str {
        let shared = match self {
            Self::Counter => Shared::Counter,
            Self::FixedWindow => Shared::FixedWindow,
            Self::SlidingLog => Shared::SlidingLog,
            Self::SlidingWindow => Shared::SlidingWindow,
            Self::TokenBucket => Shared::TokenBucket,
        };
        shared.name()
    }

    #[inline(always)]
    pub(super) const fn default_for(window: Duration) -> Self {
        match Shared::default_for(window) {
            Shared::Counter => Self::Counter,
            Shared::FixedWindow => Self::FixedWindow,
            Shared::SlidingLog => Self::SlidingLog,
            Shared::SlidingWindow => Self::SlidingWindow,
            Shared::TokenBucket => Self::TokenBucket,
        }
    }
}
