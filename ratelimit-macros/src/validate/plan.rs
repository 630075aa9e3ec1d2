//! `plan`, and the arguments that make no sense beside it.

use syn::{Error, Result};

use super::calendar;
use crate::model::Plan;
use crate::parse::{Argument, Arguments};

pub fn plan(Argument { keyword, value }: &Argument, arguments: &Arguments) -> Result<Plan> {
    let conflicts = [
        &arguments.per,
        &arguments.limit,
        &arguments.concurrent,
        &arguments.quota,
        &arguments.algorithm,
        &arguments.burst,
        &arguments.slices,
    ];
    if let Some(Argument { keyword, .. }) = conflicts.into_iter().flatten().next() {
        let message = format!(
            "`{keyword}` cannot go with `plan`, whose quotas are in the plans file; remove it"
        );
        return Err(Error::new(keyword.span(), message));
    }
    if arguments.name.is_none() && arguments.limiter.is_none() {
        let message =
            "`plan` needs the limit's name in the plans file, as in `name = \"requests\"`";
        return Err(Error::new(keyword.span(), message));
    }
    if !cfg!(feature = "plans") {
        let message = "`plan` needs the `plans` feature of ratelimit-runtime";
        return Err(Error::new(keyword.span(), message));
    }
    if let Some(zone) = &arguments.zone {
        calendar::check_zone(&zone.value)?;
    }
    let expression = |argument: &Argument| Box::new(argument.value.clone());
    Ok(Plan {
        name: Box::new(value.clone()),
        zone: arguments.zone.as_ref().map(expression),
        anchor: arguments.anchor.as_ref().map(expression),
    })
}
