//! A quota that has been checked, with its defaults filled in.

use std::fmt;
use std::ops::Range;

use ratelimit_quota::{DEFAULT_SLICES, MAX_LIMIT, MAX_SLICES, Period};

use super::{Algorithm, Quota, Zone};
use crate::model::time::Micros;

pub(crate) const MAX_SPAN: Micros = Micros(ratelimit_quota::MAX_SPAN.as_micros() as u64);

/// The limit of a quota that only counts. It is exact in Lua, and packs like `u64::MAX`.
pub(crate) const UNCAPPED: u64 = (1 << 49) - 1;

/// The start of the year 9000.
pub(super) const MAX_ANCHOR: Micros = Micros::from_millis(221_845_392_000_000);
pub(super) const NO_ANCHOR: Micros = Micros::MAX;

pub(super) const CONCURRENT: &str = "concurrent";
pub(super) const REPORTED: &str = "reported";

/// For how long a call counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Window {
    /// As the algorithm says, within the rule's `per`.
    Span,
    /// Until it ends: it holds slots.
    WhileHeld,
    /// As the reports of somebody else's count say.
    Reported,
    /// Until the period ends. The rule's `per` is its nominal length.
    Calendar(Period),
}

impl Window {
    /// A span has none.
    pub fn name(self) -> &'static str {
        match self {
            Self::Span => "",
            Self::WhileHeld => CONCURRENT,
            Self::Reported => REPORTED,
            Self::Calendar(period) => period.name(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rule {
    pub algorithm: Algorithm,
    pub window: Window,
    pub per: Micros,
    pub limit: u64,
    /// The most that may be in use: the limit, or a bucket's burst.
    pub capacity: u64,
    /// How finely the sliding algorithms stamp their grants.
    pub slice: Micros,
    pub zone: Zone,
    /// `NO_ANCHOR` if there is none.
    pub anchor: Micros,
}

impl Rule {
    /// Stands in where a quota is unlimited or flawed, and never reaches a store.
    pub const NONE: Self = Self {
        algorithm: Algorithm::Counter,
        window: Window::Span,
        per: Micros::ZERO,
        limit: u64::MAX,
        capacity: u64::MAX,
        slice: Micros::ZERO,
        zone: Zone::UTC,
        anchor: NO_ANCHOR,
    };

    pub fn is_unlimited(&self) -> bool {
        self.per.is_zero()
    }

    #[inline(always)]
    pub fn is_slots(&self) -> bool {
        self.window == Window::WhileHeld
    }

    #[inline(always)]
    pub fn is_reported(&self) -> bool {
        self.window == Window::Reported
    }

    #[inline(always)]
    pub fn is_calendar(&self) -> bool {
        matches!(self.window, Window::Calendar(_))
    }

    /// Whether all of its usage ends together.
    #[inline]
    pub fn ends_at_once(&self) -> bool {
        matches!(self.algorithm, Algorithm::Counter | Algorithm::FixedWindow)
    }

    #[inline]
    pub fn can_alert(&self) -> bool {
        self.ends_at_once() && !self.is_slots() && self.limit < UNCAPPED
    }

    #[inline]
    pub fn is_sliding(&self) -> bool {
        matches!(
            self.algorithm,
            Algorithm::SlidingLog | Algorithm::SlidingWindow
        )
    }

    #[inline]
    pub fn is_bucket(&self) -> bool {
        self.algorithm == Algorithm::TokenBucket
    }

    /// Whether its usage is worth restoring after a loss. `amend.lua` draws the same line.
    #[inline]
    pub fn is_long(&self) -> bool {
        self.per > Micros::from_millis(60_000)
    }

    /// The whole tokens that a bucket gains in that time.
    pub fn refilled_in(&self, span: Micros) -> u64 {
        let tokens = u128::from(span.0) * u128::from(self.limit) / u128::from(self.per.0.max(1));
        tokens.try_into().unwrap_or(u64::MAX)
    }

    pub fn time_to_refill(&self, tokens: u64) -> Micros {
        let micros = u128::from(tokens) * u128::from(self.per.0) / u128::from(self.limit.max(1));
        Micros(micros.try_into().unwrap_or(u64::MAX)).min(MAX_SPAN + MAX_SPAN)
    }

    /// The window of a counter, a fixed window or a calendar period that opens at `now`.
    #[inline]
    pub fn window_at(&self, now: Micros) -> Range<Micros> {
        #[cfg(feature = "calendar")]
        if let Window::Calendar(period) = self.window {
            let anchor = Some(self.anchor).filter(|&anchor| anchor != NO_ANCHOR);
            if let Some(period) = super::calendar::period_at(period, self.zone, anchor, now) {
                return period;
            }
        }
        let start = match self.algorithm {
            Algorithm::FixedWindow => now - Micros(now.0 % self.per.0),
            _ => now,
        };
        start..start + self.per
    }

    /// Whether the two rules' windows open and close together.
    pub fn has_calendar_of(&self, other: &Self) -> bool {
        (self.window, self.zone, self.anchor) == (other.window, other.zone, other.anchor)
    }

    /// Tells a name's windows apart, in overrides. A span is whole milliseconds, so the microseconds
    /// are free to mark the other kinds.
    #[inline(always)]
    pub fn window_id(&self) -> Micros {
        match self.window {
            Window::Span | Window::Calendar(Period::Day | Period::Week) => self.per,
            Window::WhileHeld => Micros(1),
            Window::Calendar(Period::Month) => Micros(2),
            Window::Calendar(Period::Year) => Micros(3),
            Window::Reported => Micros(4),
        }
    }

    /// The `window_id` of a window as an operator spells it: `"day"`, `"10s"` or `"concurrent"`.
    pub fn parse_window(text: &str) -> Option<Micros> {
        let rule = Self::parse(&format!("1/{text}"))
            .or_else(|| Self::parse(&format!("1 {}", text.trim().to_lowercase())));
        rule.map(|rule| rule.window_id())
    }

    pub fn spell_window(id: Micros) -> String {
        match id {
            Micros(1) => CONCURRENT.to_owned(),
            Micros(4) => REPORTED.to_owned(),
            Micros(2) => Period::Month.name().to_owned(),
            Micros(3) => Period::Year.name().to_owned(),
            span => Quota::new(0, span.duration())
                .to_string()
                .split_off("0/".len()),
        }
    }

    /// The same window and algorithm under another limit. A bucket's burst scales with it.
    #[inline]
    pub fn with_limit(self, limit: u64) -> Self {
        if self.is_unlimited() || self.is_reported() {
            return self;
        }
        let limit = if limit == UNCAPPED && !self.is_bucket() {
            limit
        } else {
            limit.min(MAX_LIMIT)
        };
        let capacity = match self.limit {
            _ if !self.is_bucket() => limit,
            0 => limit,
            own => {
                let scaled = (u128::from(self.capacity) * u128::from(limit)).div_ceil(own.into());
                scaled.min(MAX_LIMIT.into()) as u64
            }
        };
        let slice = match self.algorithm {
            Algorithm::SlidingLog => slice_of_log(self.per, limit),
            _ => self.slice,
        };
        Self {
            limit,
            capacity,
            slice,
            ..self
        }
    }

    /// Reads what `Display` writes, or any other quota.
    pub fn parse(text: &str) -> Option<Self> {
        if text.ends_with(REPORTED) {
            return Quota::reported().rule().ok()?;
        }
        Quota::of_plan(text).ok().map(|(_, rule)| rule)
    }

    /// One process's part of the quota, when `instances` of them must each count alone.
    pub fn shared_between(self, instances: u32) -> Self {
        Self {
            limit: self.limit.div_ceil(instances.into()),
            capacity: self.capacity.div_ceil(instances.into()),
            ..self
        }
    }

    /// The rule for a debt. No limit bounds the number of debts, so their slices have to.
    pub fn coarsened(self) -> Self {
        Self {
            slice: self.slice.max(slice_of(self.per, MAX_SLICES)),
            ..self
        }
    }
}

impl fmt::Display for Rule {
    /// Writes the quota, with only the settings that differ from the defaults. It leaves out
    /// the anchor, which is one subject's own.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_unlimited() {
            return Quota::unlimited().fmt(f);
        } else if self.is_reported() {
            return Quota::reported().fmt(f);
        } else if self.is_slots() {
            return Quota::slots(self.limit).fmt(f);
        } else if let Window::Calendar(period) = self.window {
            let needs_zone =
                self.zone != Zone::UTC || Period::of_span(self.per.duration()).is_some();
            let zone = needs_zone.then_some(self.zone);
            return Quota {
                zone,
                ..Quota::per_period(self.limit, period)
            }
            .fmt(f);
        }
        let mut quota = Quota::new(self.limit, self.per.duration());
        if self.algorithm != Algorithm::default_for(quota.per) {
            quota = quota.algorithm(self.algorithm);
        }
        if self.capacity != self.limit {
            quota = quota.burst(self.capacity);
        }
        if self.algorithm == Algorithm::SlidingWindow
            && self.slice != slice_of(self.per, DEFAULT_SLICES)
        {
            quota = quota.slices(self.per.0.div_ceil(self.slice.0) as u32);
        }
        quota.fmt(f)
    }
}

/// A log has an entry for each millisecond, as long as its limit keeps those few.
#[inline]
pub(super) const fn slice_of_log(per: Micros, limit: u64) -> Micros {
    if limit > MAX_SLICES {
        slice_of(per, MAX_SLICES)
    } else {
        Micros::MILLISECOND
    }
}

#[inline]
pub(super) const fn slice_of(per: Micros, slices: u64) -> Micros {
    Micros::from_millis(per.millis().div_ceil(slices))
}
