//! The steps of a `lockout`.

use std::time::Duration;

use ratelimit_quota::MAX_LOCKOUT_STEPS;
use syn::{Expr, Result};

use super::time_span::time_span;
use super::{reject, value};
use crate::parse::{Argument, Arguments};

/// A list of spans, or a single one.
pub fn steps(
    Argument { keyword, value }: &Argument,
    arguments: &Arguments,
) -> Result<Vec<Duration>> {
    if let Some(lease) = &arguments.lease
        && value::flag(lease)?
    {
        let message =
            "permits that another process has leased could earn a subject a strike; remove `lease`";
        return reject(&lease.keyword, message);
    }
    let steps = value::list(value);
    if !(1..=MAX_LOCKOUT_STEPS).contains(&steps.len())
        || steps.iter().any(|step| value::string(step).is_none())
    {
        let message = format!(
            "`lockout` takes 1 to {MAX_LOCKOUT_STEPS} spans, as in `lockout = [\"5m\", \"1h\", \"1d\"]`"
        );
        return reject(value, message);
    }
    let span = |step: &Expr| {
        time_span(&Argument {
            keyword: keyword.clone(),
            value: step.clone(),
        })
    };
    steps.into_iter().map(span).collect()
}
