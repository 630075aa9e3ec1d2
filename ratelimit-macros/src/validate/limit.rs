//! The arguments that belong to one limit.

use ratelimit_quota::MAX_LIMIT;
use syn::{Expr, Result};

use super::quota::quota;
use super::{alerts, concurrent, key, lockout, names, plan, reject, value};
use crate::model::{Algorithm, Integer, Key, Limit, OnOutage, PermitUse, Rate, Source};
use crate::parse::{Argument, Arguments, Function, without_parentheses};

const OUTAGE_POLICIES: &[(&str, OnOutage)] = &[
    ("local", OnOutage::Local),
    ("allow", OnOutage::Allow),
    ("deny", OnOutage::Deny),
    ("share", OnOutage::Share),
];

pub fn limit(arguments: &Arguments, function: &Function) -> Result<Limit> {
    let key = match &arguments.key {
        Some(argument) => key::key(&argument.value, function)?,
        None => Key::Everyone,
    };
    let plan = (arguments.plan.as_ref())
        .map(|argument| plan::plan(argument, arguments))
        .transpose()?;
    let source = match (&arguments.limiter, &arguments.concurrent) {
        (Some(limiter), None) => shared(limiter, arguments)?,
        _ if plan.is_some() => Source::Planned(names::name(arguments.name.as_ref(), &key)?),
        (_, slots) => Source::Own {
            quota: match slots {
                Some(slots) => concurrent::quota(slots, arguments)?,
                None => quota(arguments)?,
            },
            name: names::name(arguments.name.as_ref(), &key)?,
        },
    };
    let cost = arguments
        .cost
        .as_ref()
        .map(|argument| cost(argument, &source));
    let on_outage = arguments
        .on_outage
        .as_ref()
        .map(|policy| value::choice(policy, OUTAGE_POLICIES));
    Ok(Limit {
        cost: cost.transpose()?,
        skip_if: arguments
            .skip_if
            .as_ref()
            .map(|condition| condition.value.clone()),
        permit: permit_use(arguments)?,
        lockout: (arguments.lockout.as_ref())
            .map(|steps| lockout::steps(steps, arguments))
            .transpose()?,
        alert_at: (arguments.alert_at.as_ref())
            .map(|levels| alerts::levels(levels, &source))
            .transpose()?,
        lease: arguments
            .lease
            .as_ref()
            .map(|flag| lease(flag, &source))
            .transpose()?,
        shadow: arguments.shadow.as_ref().map(value::flag).transpose()?,
        on_outage: on_outage.transpose()?,
        source,
        plan,
        key,
    })
}

fn shared(limiter: &Argument, arguments: &Arguments) -> Result<Source> {
    let Arguments {
        name,
        per,
        limit,
        algorithm,
        burst,
        slices,
        zone,
        anchor,
        ..
    } = arguments;
    if let Some(Argument { keyword, .. }) = name {
        return reject(keyword, "a `limiter` has its own name; remove `name`");
    }
    if arguments.quota.is_none()
        && arguments.plan.is_none()
        && let Some(Argument { keyword, .. }) = [per, limit, algorithm, burst, slices, zone, anchor]
            .into_iter()
            .flatten()
            .next()
    {
        let message = format!(
            "a `limiter` has its own quota; remove `{keyword}`, or override it with `quota`"
        );
        return reject(keyword, message);
    }
    Ok(Source::Shared {
        limiter: Box::new(limiter.value.clone()),
        quota: arguments
            .quota
            .as_ref()
            .map(|_| quota(arguments))
            .transpose()?,
    })
}

fn cost(argument: &Argument, source: &Source) -> Result<Integer> {
    let cost = value::integer(argument, 0..=MAX_LIMIT)?;
    let capacity = match source {
        Source::Own { quota, .. } => match (&quota.burst, &quota.rate) {
            (Some(burst), _) => Some(("burst", burst)),
            (None, Rate::Spelt { limit, .. } | Rate::Calendar { limit, .. }) => {
                Some(("limit", limit))
            }
            (None, Rate::Slots(slots)) => Some(("concurrent", slots)),
            (None, Rate::Computed(_)) => None,
        },
        Source::Shared { .. } | Source::Planned(_) => None,
    };
    if let (Integer::Literal(cost), Some((name, Integer::Literal(capacity)))) = (&cost, capacity)
        && cost > capacity
    {
        let message = format!(
            "no call could ever pass, since `{name}` is {capacity}; lower `cost`, or raise `{name}`"
        );
        return reject(&argument.value, message);
    }
    Ok(cost)
}

fn lease(argument: &Argument, source: &Source) -> Result<bool> {
    let algorithm = match source {
        Source::Own { quota, .. } => quota.algorithm,
        Source::Shared { quota, .. } => quota.as_ref().and_then(|quota| quota.algorithm),
        Source::Planned(_) => None,
    };
    let lease = value::flag(argument)?;
    if lease && algorithm == Some(Algorithm::TokenBucket) {
        let message = "a token bucket refills while its tokens are leased, which would let a burst \
                       exceed it; remove `lease`, or use `algorithm = \"sliding_window\"`";
        return reject(&argument.keyword, message);
    }
    Ok(lease)
}

fn permit_use(arguments: &Arguments) -> Result<Option<PermitUse>> {
    match (
        &arguments.permit,
        arguments.refund_if.as_ref().or(arguments.reset_if.as_ref()),
    ) {
        (None, None) => Ok(None),
        (None, Some(_)) => Ok(Some(PermitUse::ByResult {
            refund_if: value::expression(&arguments.refund_if),
            reset_if: value::expression(&arguments.reset_if),
        })),
        (Some(Argument { value, .. }), None) => {
            if let Expr::Path(path) = without_parentheses(value)
                && let Some(name) = path.path.get_ident()
            {
                return Ok(Some(PermitUse::Bind(name.clone())));
            }
            let message = "`permit` takes the name of a new variable, as in `permit = permit`";
            reject(value, message)
        }
        (Some(_), Some(predicate)) if arguments.refund_if.is_none() => {
            let message =
                "`permit` hands the permit to the body, and `reset_if` needs it; remove `permit`";
            reject(&predicate.keyword, message)
        }
        (Some(_), Some(predicate)) => {
            let message = "`permit` hands the permit to the body, so `refund_if` has none to give \
                           back; remove `refund_if` and call `refund()` on the permit";
            reject(&predicate.keyword, message)
        }
    }
}
