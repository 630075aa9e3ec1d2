//! `plan`, and the arguments that make no sense beside it.

use syn::Result;

use super::{calendar, reject, value};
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
        return reject(keyword, message);
    }
    if arguments.name.is_none() && arguments.limiter.is_none() {
        let message =
            "`plan` needs the limit's name in the plans file, as in `name = \"requests\"`";
        return reject(keyword, message);
    }
    if !cfg!(feature = "plans") {
        let message = "`plan` needs the `plans` feature of ratelimit-runtime";
        return reject(keyword, message);
    }
    if let Some(zone) = &arguments.zone {
        calendar::check_zone(&zone.value)?;
    }
    Ok(Plan {
        name: Box::new(value.clone()),
        zone: value::expression(&arguments.zone),
        anchor: value::expression(&arguments.anchor),
    })
}
