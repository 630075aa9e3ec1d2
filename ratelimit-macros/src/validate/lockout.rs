//! The steps of a `lockout`.

use std::time::Duration;

use ratelimit_quota::MAX_LOCKOUT_STEPS;
use syn::{Error, Expr, Result};

use super::time_span::time_span;
use super::value;
use crate::parse::{Argument, Arguments, without_parentheses};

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
        return Err(Error::new(lease.keyword.span(), message));
    }
    let steps: Vec<&Expr> = match without_parentheses(value) {
        Expr::Array(list) => list.elems.iter().collect(),
        single => vec![single],
    };
    if !(1..=MAX_LOCKOUT_STEPS).contains(&steps.len())
        || steps.iter().any(|step| value::string(step).is_none())
    {
        let message = format!(
            "`lockout` takes 1 to {MAX_LOCKOUT_STEPS} spans, as in `lockout = [\"5m\", \"1h\", \"1d\"]`"
        );
        return Err(Error::new_spanned(value, message));
    }
    let span = |step: &Expr| {
        time_span(&Argument {
            keyword: keyword.clone(),
            value: step.clone(),
        })
    };
    steps.into_iter().map(span).collect()
}
