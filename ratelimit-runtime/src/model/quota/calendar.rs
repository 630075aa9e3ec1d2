//! Where calendar periods start and end.

use std::ops::Range;

use jiff::civil::{DateTime, datetime};
use jiff::{Span, Timestamp};
use ratelimit_quota::Period;

use super::zone::Zone;
use crate::model::time::Micros;

/// A Monday, 1 January, at midnight: where every period starts unless it has an anchor.
const ORIGIN: DateTime = datetime(2001, 1, 1, 0, 0, 0, 0);

/// The period that holds `now`. `None` for an unknown zone, or beyond the year 9999.
pub(super) fn period_at(
    period: Period,
    zone: Zone,
    anchor: Option<Micros>,
    now: Micros,
) -> Option<Range<Micros>> {
    let zone = zone.rules()?;
    let local = |moment: Micros| {
        let moment = Timestamp::from_microsecond(moment.0.try_into().ok()?);
        Some(zone.to_datetime(moment.ok()?))
    };
    let (origin, today) = (anchor.map_or(Some(ORIGIN), local)?, local(now)?);

    // Always from the origin, so that a short month does not move the later ones. A time that the
    // zone skips moves on by the gap, and one that it repeats counts the first time.
    let start_of = |index: i64| {
        let span = match period {
            Period::Day => Span::new().try_days(index),
            Period::Week => Span::new().try_weeks(index),
            Period::Month => Span::new().try_months(index),
            Period::Year => Span::new().try_years(index),
        };
        let start = zone
            .to_timestamp(origin.checked_add(span.ok()?).ok()?)
            .ok()?;
        Some(Micros(start.as_microsecond().max(0).unsigned_abs()))
    };

    let years = i64::from(today.year() - origin.year());
    let days = || today.date().duration_since(origin.date()).as_hours() / 24;
    let mut index = match period {
        Period::Day => days(),
        Period::Week => days().div_euclid(7),
        Period::Month => years * 12 + i64::from(today.month() - origin.month()),
        Period::Year => years,
    };
    let (mut start, mut end) = (start_of(index)?, start_of(index + 1)?);
    while now < start {
        index -= 1;
        (start, end) = (start_of(index)?, start);
    }
    // Where the clocks go back over midnight, the date is yesterday's for a while.
    while end <= now {
        index += 1;
        (start, end) = (end, start_of(index + 1)?);
    }
    Some(start..end)
}
