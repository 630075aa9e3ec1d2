//! `concurrent`, and the arguments that make no sense beside it.

use ratelimit_quota::MAX_LIMIT;
use syn::Result;

use super::{reject, value};
use crate::model::{Quota, Rate};
use crate::parse::{Argument, Arguments};

const NO_RATE: &str = "calls in flight have no rate or window";
const FREED: &str = "a slot is freed when its call ends, whatever the result";

pub fn quota(concurrent: &Argument, arguments: &Arguments) -> Result<Quota> {
    let stack = "move it to a second `#[rate_limit]` attribute";
    let conflicts = [
        (&arguments.per, NO_RATE, stack),
        (&arguments.limit, NO_RATE, stack),
        (&arguments.quota, NO_RATE, stack),
        (&arguments.limiter, NO_RATE, stack),
        (&arguments.algorithm, NO_RATE, "remove it"),
        (&arguments.burst, NO_RATE, "remove it"),
        (&arguments.slices, NO_RATE, "remove it"),
        (&arguments.zone, NO_RATE, "remove it"),
        (&arguments.anchor, NO_RATE, "remove it"),
        (&arguments.alert_at, NO_RATE, "remove it"),
        (&arguments.refund_if, FREED, "remove it"),
        (&arguments.reset_if, FREED, "remove it"),
        (
            &arguments.lease,
            "slots are taken one call at a time, so that none stands idle",
            "remove it",
        ),
        (
            &arguments.lockout,
            "finding every slot busy is no offence",
            stack,
        ),
    ];
    if let Some((Some(Argument { keyword, .. }), reason, fix)) =
        conflicts.into_iter().find(|(one, ..)| one.is_some())
    {
        let message = format!("`{keyword}` cannot go with `concurrent`: {reason}; {fix}");
        return reject(keyword, message);
    }
    Ok(Quota {
        rate: Rate::Slots(value::integer(concurrent, 1..=MAX_LIMIT)?),
        algorithm: None,
        burst: None,
        slices: None,
        zone: None,
        anchor: None,
    })
}
