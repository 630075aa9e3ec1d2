//! The simple kinds of value: flags, strings, choices and integers.

use std::ops::RangeInclusive;

use quote::ToTokens;
use syn::{Expr, ExprLit, ExprUnary, Lit, LitStr, Result, UnOp};

use super::reject;
use crate::model::Integer;
use crate::parse::{Argument, without_parentheses};

/// The items of a list, or a single one.
pub fn list(expr: &Expr) -> Vec<&Expr> {
    match without_parentheses(expr) {
        Expr::Array(list) => list.elems.iter().collect(),
        single => vec![single],
    }
}

/// Any expression, if the argument was given.
pub fn expression(argument: &Option<Argument>) -> Option<Box<Expr>> {
    Some(Box::new(argument.as_ref()?.value.clone()))
}

pub fn literal(expr: &Expr) -> Option<&Lit> {
    match without_parentheses(expr) {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    }
}

pub fn string(expr: &Expr) -> Option<&LitStr> {
    match literal(expr)? {
        Lit::Str(text) => Some(text),
        _ => None,
    }
}

pub fn flag(Argument { keyword, value }: &Argument) -> Result<bool> {
    match literal(value) {
        Some(Lit::Bool(flag)) => Ok(flag.value),
        _ => reject(value, format!("`{keyword}` takes `true` or `false`")),
    }
}

/// One of `choices`, in any letter case and with any separator between its words.
pub fn choice<T: Copy>(Argument { keyword, value }: &Argument, choices: &[(&str, T)]) -> Result<T> {
    let letters = |text: &str| text.to_lowercase().replace(['_', '-', ' '], "");
    let quoted = string(value).map(LitStr::value);
    let given = quoted
        .clone()
        .unwrap_or_else(|| value.to_token_stream().to_string());
    // `Algorithm::TokenBucket` is as clear a wish as `token_bucket`.
    let given = letters(given.rsplit("::").next().unwrap_or_default());

    let distance = |name| strsim::damerau_levenshtein(&letters(name), &given);
    let nearest = choices.iter().min_by_key(|(name, _)| distance(name));
    let message = match nearest {
        Some((name, choice)) if distance(name) == 0 && quoted.is_some() => return Ok(*choice),
        Some((name, _)) if distance(name) <= name.len() / 3 => {
            format!("invalid `{keyword}`; did you mean `{keyword} = \"{name}\"`?")
        }
        _ => {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            format!("`{keyword}` takes one of \"{}\"", names.join("\", \""))
        }
    };
    reject(value, message)
}

/// A literal must lie in `range`; the runtime checks anything else at the call.
pub fn integer(argument: &Argument, range: RangeInclusive<u64>) -> Result<Integer> {
    let Argument { keyword, value } = argument;
    let (sign, magnitude) = match without_parentheses(value) {
        Expr::Unary(ExprUnary {
            op: UnOp::Neg(_),
            expr,
            ..
        }) => (-1, &**expr),
        other => (1, other),
    };
    let number = match literal(magnitude) {
        None => return Ok(Integer::Computed(Box::new(value.clone()))),
        Some(Lit::Int(number)) => number
            .base10_parse()
            .unwrap_or(i128::MAX)
            .saturating_mul(sign),
        Some(Lit::Str(_)) => {
            let message = format!("`{keyword}` takes an integer expression, without quotes");
            return reject(value, message);
        }
        Some(_) => {
            return reject(value, format!("`{keyword}` takes a whole number"));
        }
    };
    let bound = match u64::try_from(number) {
        Ok(number) if range.contains(&number) => return Ok(Integer::Literal(number)),
        _ if number < i128::from(*range.start()) => format!("at least {}", range.start()),
        _ => format!("at most {}", range.end()),
    };
    reject(value, format!("`{keyword}` must be {bound}"))
}
