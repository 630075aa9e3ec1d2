//! Checks a quota, and fills in its defaults.

use ratelimit_quota::{DEFAULT_SLICES, MAX_LIMIT, MAX_SLICES, MIN_SPAN, fills_in_time};

use super::rule::{MAX_ANCHOR, NO_ANCHOR, slice_of, slice_of_log};
use super::{Algorithm, MAX_SPAN, Quota, Rule, UNCAPPED, Window, Zone};
use crate::model::time::Micros;

impl Quota {
    /// `None` if the quota is unlimited. An error says what is wrong with it.
    #[inline(always)]
    pub(crate) const fn rule(&self) -> Result<Option<Rule>, &'static str> {
        let Some(limit) = self.limit else {
            return Ok(None);
        };
        if limit > MAX_LIMIT && limit != UNCAPPED {
            return Err("the limit must be at most 10^12; an unlimited quota has none");
        }
        let nanos = self.per.as_nanos();
        if nanos < MIN_SPAN.as_nanos() || nanos > MAX_SPAN.duration().as_nanos() {
            return Err("the window must be from 1 ms to 366 days");
        }
        let millis = self.per.subsec_nanos().div_ceil(1_000_000) as u64;
        let per = Micros::from_millis(self.per.as_secs() * 1_000 + millis);

        let algorithm = match (self.window, self.algorithm) {
            (Window::Calendar(_), _) if !cfg!(feature = "calendar") => {
                return Err("a calendar period needs the `calendar` feature of ratelimit-runtime");
            }
            (Window::Calendar(_), None | Some(Algorithm::FixedWindow)) => Algorithm::FixedWindow,
            (Window::Calendar(_), Some(_)) => {
                return Err("a calendar period is a fixed window, and takes no other algorithm");
            }
            _ if self.zone.is_some() => {
                return Err("a zone needs a window of a day, a week, a month or a year");
            }
            _ if self.anchor.is_some() => {
                return Err("an anchor needs a month or a year, or a day or a week with a zone");
            }
            (_, Some(algorithm)) => algorithm,
            (_, None) => Algorithm::default_for(per.duration()),
        };
        let zone = match self.zone {
            Some(zone) => zone,
            None => Zone::UTC,
        };
        let anchor = match self.anchor {
            Some(anchor) if anchor.0 > MAX_ANCHOR.0 => {
                return Err("the anchor must be from the year 1970 to 8999");
            }
            Some(anchor) => anchor,
            None => NO_ANCHOR,
        };
        let capacity = match (algorithm, self.burst) {
            (Algorithm::TokenBucket, _) if limit == UNCAPPED => {
                return Err("a token bucket needs a number to refill at");
            }
            (_, None) => limit,
            (Algorithm::TokenBucket, Some(_)) if limit == 0 => 0,
            (Algorithm::TokenBucket, Some(burst)) => {
                if burst > MAX_LIMIT || !fills_in_time(burst, limit, per.duration()) {
                    return Err("the burst must be at most 10^12, and refill within 366 days");
                }
                burst
            }
            (_, Some(_)) => return Err("a burst needs the `token_bucket` algorithm"),
        };
        let slice = match (algorithm, self.slices) {
            (Algorithm::SlidingWindow, None) => slice_of(per, DEFAULT_SLICES),
            (Algorithm::SlidingWindow, Some(slices)) => {
                if slices == 0 || slices as u64 > MAX_SLICES {
                    return Err("the slices must number from 1 to 1,024");
                }
                slice_of(per, slices as u64)
            }
            (_, Some(_)) => return Err("slices need the `sliding_window` algorithm"),
            (Algorithm::SlidingLog, None) => slice_of_log(per, limit),
            (_, None) => Micros::MILLISECOND,
        };
        Ok(Some(Rule {
            algorithm,
            window: self.window,
            per,
            limit,
            capacity,
            slice,
            zone,
            anchor,
        }))
    }
}
