//! How much a limit allows: `per` and `limit` or `quota`, and the algorithm with its settings.

use ratelimit_quota::{MAX_LIMIT, MAX_SLICES, MAX_SPAN, Period, fills_in_time};
use syn::Result;

use super::time_span::time_span;
use super::{calendar, reject, value};
use crate::model::{Algorithm, Integer, Quota, Rate};
use crate::parse::{Argument, Arguments};

pub fn quota(arguments: &Arguments) -> Result<Quota> {
    let rate = rate(arguments)?;
    let choices = Algorithm::ALL.map(|algorithm| (algorithm.name(), algorithm));
    let algorithm = arguments.algorithm.as_ref();
    let algorithm = algorithm
        .map(|argument| value::choice(argument, &choices))
        .transpose()?;

    let setting = |argument: &Argument, owner: Algorithm, most: u64| {
        let keyword = &argument.keyword;
        if algorithm != Some(owner) {
            let owner = owner.name();
            let message = format!(
                "`{keyword}` belongs to one algorithm; set `algorithm = \"{owner}\"`, or remove it"
            );
            return reject(keyword, message);
        }
        value::integer(argument, 1..=most)
    };
    let burst = arguments.burst.as_ref().map(|argument| {
        let burst = setting(argument, Algorithm::TokenBucket, MAX_LIMIT)?;
        check_refill(argument, &burst, &rate).map(|()| burst)
    });
    let burst = burst.transpose()?;
    let slices = arguments.slices.as_ref().map(|argument| {
        let slices = setting(argument, Algorithm::SlidingWindow, MAX_SLICES)?;
        check_slices(argument, &slices, &rate).map(|()| slices)
    });
    let slices = slices.transpose()?;
    let quota = Quota {
        rate,
        algorithm,
        burst,
        slices,
        zone: value::expression(&arguments.zone),
        anchor: value::expression(&arguments.anchor),
    };
    calendar::check(&quota, arguments).map(|()| quota)
}

fn rate(arguments: &Arguments) -> Result<Rate> {
    let missing = |message| reject(&arguments.attribute, message);
    match (&arguments.quota, &arguments.per, &arguments.limit) {
        (None, Some(per), Some(limit)) => {
            let limit = value::integer(limit, 1..=MAX_LIMIT);
            Ok(
                match value::string(&per.value).and_then(|per| Period::parse(&per.value())) {
                    Some(period) => Rate::Calendar {
                        period,
                        limit: limit?,
                    },
                    None => Rate::Spelt {
                        per: time_span(per)?,
                        limit: limit?,
                    },
                },
            )
        }
        (Some(quota), None, None) if value::string(&quota.value).is_some() => {
            let message =
                "`quota` takes a `Quota`; for a fixed rate, write `per = \"day\", limit = 100`";
            reject(&quota.value, message)
        }
        (Some(quota), None, None) => Ok(Rate::Computed(Box::new(quota.value.clone()))),
        (Some(_), Some(Argument { keyword, .. }), _)
        | (Some(_), _, Some(Argument { keyword, .. })) => {
            let message = format!("`quota` already sets the rate; remove `{keyword}`");
            reject(keyword, message)
        }
        (None, Some(_), None) => missing("missing `limit`; add one, as in `limit = 5`"),
        (None, None, Some(_)) => missing("missing `per`; add one, as in `per = \"second\"`"),
        (None, None, None) => {
            missing("missing the rate; add `per = \"second\", limit = 5`, a `quota` or a `limiter`")
        }
    }
}

fn check_refill(argument: &Argument, burst: &Integer, rate: &Rate) -> Result<()> {
    if let (
        Integer::Literal(burst),
        Rate::Spelt {
            limit: Integer::Literal(limit),
            per,
        },
    ) = (burst, rate)
        && !fills_in_time(*burst, *limit, *per)
    {
        let most = u128::from(*limit) * MAX_SPAN.as_millis() / per.as_millis();
        let message =
            format!("this bucket would take over 366 days to fill; `burst` can be at most {most}");
        return reject(&argument.value, message);
    }
    Ok(())
}

fn check_slices(argument: &Argument, slices: &Integer, rate: &Rate) -> Result<()> {
    if let (Integer::Literal(slices), Rate::Spelt { per, .. }) = (slices, rate) {
        let millis = per.as_millis();
        if u128::from(*slices) > millis {
            let message = format!("a slice lasts at least 1 ms; `slices` can be at most {millis}");
            return reject(&argument.value, message);
        }
    }
    Ok(())
}
