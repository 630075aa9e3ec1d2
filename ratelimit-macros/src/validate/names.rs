//! The names of budgets. They are part of Redis keys, so a change here resets users' limits.

use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use ratelimit_quota::Period;
use syn::Result;
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use super::{reject, value};
use crate::model::{Algorithm, Key, Limit, Name, Quota, Rate, Source, Stack, Stem};
use crate::parse::{Argument, Arguments, Function};

const DAY: Duration = Duration::from_secs(86_400);

pub fn name(explicit: Option<&Argument>, key: &Key) -> Result<Name> {
    let stem = match (explicit, key) {
        (Some(Argument { value, .. }), _) => match value::string(value) {
            Some(text) if text.value().trim().is_empty() => {
                let message = "`name` is empty; write one, or remove it for the default";
                return reject(value, message);
            }
            Some(text) => Stem::Literal(text.clone()),
            None => Stem::Constant(Box::new(value.clone())),
        },
        // The separator in "{tenant}:{user}" is no reason for two functions to share a budget.
        (None, Key::Template(template))
            if template.values.is_empty()
                || template.fixed_text.contains(char::is_alphanumeric) =>
        {
            Stem::KeyText(template.fixed_text.clone())
        }
        (None, _) => Stem::Function,
    };
    Ok(Name { stem, ordinal: 1 })
}

/// Gives each default name the lowest ordinal at which it cannot share a Redis key with another
/// limit of the stack. Adding a limit with another window, or in shadow, thus renames nothing.
pub fn tell_apart(limits: &mut [Limit], function: &Function) -> Result<()> {
    let own = limits
        .iter_mut()
        .filter_map(|limit| match &mut limit.source {
            Source::Own { name, quota } => Some((Budget::new(name, quota, limit.shadow), name)),
            Source::Shared { .. } | Source::Planned(_) => None,
        });
    let (explicit, default): (Vec<_>, Vec<_>) =
        own.partition(|(_, name)| spelling(&name.stem).is_some());

    let mut taken: Vec<Budget> = Vec::new();
    for (budget, name) in explicit {
        // A computed quota that is given its old default name leaves the others theirs.
        if let (Known::Text(text), None) = (&budget.stem, budget.window)
            && let Some(ordinal) = ordinal_in(text, function)
        {
            taken.push(Budget {
                stem: Known::Function,
                ordinal,
                ..budget
            });
        }
        if budget.window.is_some() && taken.contains(&budget) {
            let message = "another limit of this function has the same name, algorithm and window, \
                           so the two would share a budget; give this one its own name";
            return reject(spelling(&name.stem), message);
        }
        taken.push(budget);
    }
    for (mut budget, name) in default {
        while taken.iter().any(|other| other.may_be(&budget)) {
            budget.ordinal += 1;
        }
        name.ordinal = budget.ordinal;
        taken.push(budget);
    }
    Ok(())
}

/// The ordinal of a name that is spelt like a default name of this function.
fn ordinal_in(name: &str, function: &Function) -> Option<usize> {
    let (_, last) = name.rsplit_once("::")?;
    let (stem, ordinal) = last.split_once('#').unwrap_or((last, "1"));
    (function.signature.ident.unraw() == stem).then(|| ordinal.parse().ok())?
}

/// An error for each limit that would lose more than a day's usage if its function were renamed or
/// moved. Only the compiler knows the module's path, so these are tokens and not `Error`s.
pub fn missing_names(stack: &Stack, attributes: &[Arguments], function: &Function) -> TokenStream {
    let error = |(limit, arguments): (&Limit, &Arguments)| {
        let Source::Own {
            name:
                Name {
                    stem: Stem::Function,
                    ordinal,
                },
            quota,
        } = &limit.source
        else {
            return None;
        };
        let (what, argument) = match quota.rate {
            Rate::Computed(_) => ("a `quota` expression", &arguments.quota),
            Rate::Calendar { .. } => ("a window of over a day", &arguments.per),
            Rate::Spelt { per, .. } if per > DAY => ("a window of over a day", &arguments.per),
            Rate::Spelt { .. } | Rate::Slots(_) => return None,
        };
        let span = argument
            .as_ref()
            .map_or(Span::call_site(), |one| one.value.span());
        let why = format!(
            "a limit with {what} needs a `name`, or renaming or moving its function would reset \
             everyone's usage\nto keep the usage that is stored, "
        );
        let lookup = "give it the name that `ratelimit limits` lists";
        if function.signature.receiver().is_some() {
            let message = format!("{why}{lookup}");
            return Some(quote_spanned!(span=> ::core::compile_error!(#message);));
        }
        let suffix = if *ordinal > 1 {
            format!("#{ordinal}")
        } else {
            String::new()
        };
        let start = format!("{why}add `name = \"");
        let end = format!(
            "::{}{suffix}\"`\nif the function is inside an `impl`, a trait or another function, {lookup} instead",
            function.signature.ident.unraw()
        );
        Some(quote_spanned! {span=>
            ::core::compile_error!(::core::concat!(#start, ::core::module_path!(), #end));
        })
    };
    stack
        .limits
        .iter()
        .zip(attributes)
        .filter_map(error)
        .collect()
}

/// The tokens of a name that the user wrote.
fn spelling(stem: &Stem) -> Option<&dyn ToTokens> {
    match stem {
        Stem::Literal(text) => Some(text),
        Stem::Constant(constant) => Some(constant),
        Stem::KeyText(_) | Stem::Function => None,
    }
}

/// What is known at compile time of a limit's Redis key, apart from the subject.
#[derive(PartialEq)]
struct Budget {
    stem: Known,
    ordinal: usize,
    shadow: bool,
    is_slots: bool,
    /// `None` for a computed quota, which may turn out to be any.
    window: Option<(Algorithm, Duration)>,
}

#[derive(PartialEq)]
enum Known {
    Text(String),
    Constant(String),
    Function,
}

impl Budget {
    fn new(name: &Name, quota: &Quota, shadow: Option<bool>) -> Self {
        let stem = match &name.stem {
            Stem::Literal(text) => Known::Text(text.value()),
            Stem::KeyText(text) => Known::Text(text.clone()),
            Stem::Constant(constant) => Known::Constant(constant.to_token_stream().to_string()),
            Stem::Function => Known::Function,
        };
        // No span has a part of a millisecond.
        let of_period = |period: Period| {
            (
                Algorithm::FixedWindow,
                period.nominal_length() + Duration::from_nanos(1),
            )
        };
        let window = match quota.rate {
            Rate::Calendar { period, .. } => Some(of_period(period)),
            Rate::Spelt { per, .. } if quota.zone.is_some() => Period::of_span(per).map(of_period),
            Rate::Spelt { per, .. } => {
                Some((quota.algorithm.unwrap_or(Algorithm::default_for(per)), per))
            }
            Rate::Computed(_) => None,
            // No quota has this window.
            Rate::Slots(_) => Some((Algorithm::Counter, Duration::ZERO)),
        };
        Self {
            stem,
            ordinal: name.ordinal,
            shadow: shadow == Some(true),
            is_slots: matches!(quota.rate, Rate::Slots(_)),
            window,
        }
    }

    fn may_be(&self, other: &Self) -> bool {
        (&self.stem, self.ordinal, self.shadow) == (&other.stem, other.ordinal, other.shadow)
            && self.is_slots == other.is_slots
            && self
                .window
                .zip(other.window)
                .is_none_or(|(ours, theirs)| ours == theirs)
    }
}
