//! Turns arguments into the model. Each error points at the user's tokens and states the fix.

mod alerts;
mod calendar;
mod concurrent;
mod fallback;
mod key;
mod limit;
mod lockout;
mod names;
mod plan;
mod quota;
mod time_span;
mod value;

use std::fmt::Display;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Error, Expr, Path, Result};

pub use self::names::missing_names;
use crate::model::{CLAIMS, Limit, PermitUse, Stack, Wait};
use crate::parse::{Argument, Arguments, Body, Function, without_parentheses};

pub fn stack(attributes: &[Arguments], function: &Function) -> Result<Stack> {
    check_function(function)?;

    let limits = attributes
        .iter()
        .map(|arguments| limit::limit(arguments, function));
    let mut limits = limits.collect::<Result<Vec<_>>>()?;
    names::tell_apart(&mut limits, function)?;
    check_permit_names(&limits)?;

    let once = |pick| at_most_once(attributes, pick);
    let wait = once(|arguments| &arguments.wait)?.map(wait).transpose()?;
    let priority = once(|arguments| &arguments.priority)?;
    if let (Some(Argument { keyword, .. }), None) = (priority, &wait) {
        let message = "`priority` orders the calls that wait; add `wait`, as in `wait = \"30s\"`";
        return reject(keyword, message);
    }
    Ok(Stack {
        limits,
        wait,
        priority: priority.map(|argument| argument.value.clone()),
        fallback: once(|arguments| &arguments.fallback)?
            .map(|argument| fallback::fallback(argument, function))
            .transpose()?,
        http: once(|arguments| &arguments.http)?
            .map_or(Ok(None), |argument| http(argument, function))?,
        runtime: once(|arguments| &arguments.runtime)?
            .map(runtime)
            .transpose()?,
    })
}

/// Fails with an error that points at these tokens.
fn reject<T>(tokens: impl ToTokens, message: impl Display) -> Result<T> {
    Err(Error::new_spanned(tokens, message))
}

fn check_function(function: &Function) -> Result<()> {
    if let Some(constness) = function.signature.constness {
        let message = "a `const fn` cannot check a limit; remove `const`";
        return reject(constness, message);
    }
    let body = match &function.body {
        Body::Plain(tokens) => tokens.clone(),
        Body::Future(future) => future.statements().tokens,
    };
    if holds_a_check(body) {
        let message = "stacked limits form one check only under the attribute's own name; \
                       write this one as `#[rate_limit(…)]`";
        return Err(Error::new(Span::call_site(), message));
    }
    Ok(())
}

/// True when an attribute above has been expanded without recognising this one.
fn holds_a_check(body: TokenStream) -> bool {
    body.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == CLAIMS,
        TokenTree::Group(group) => holds_a_check(group.stream()),
        _ => false,
    })
}

fn check_permit_names(limits: &[Limit]) -> Result<()> {
    let mut names = Vec::new();
    for limit in limits {
        if let Some(PermitUse::Bind(name)) = &limit.permit {
            if names.contains(&name) {
                let message =
                    format!("another limit binds `{name}`; give each permit its own name");
                return reject(name, message);
            }
            names.push(name);
        }
    }
    Ok(())
}

fn at_most_once(
    attributes: &[Arguments],
    pick: fn(&Arguments) -> &Option<Argument>,
) -> Result<Option<&Argument>> {
    let mut given = attributes
        .iter()
        .filter_map(|arguments| pick(arguments).as_ref());
    let first = given.next();
    match given.next() {
        None => Ok(first),
        Some(Argument { keyword, .. }) => reject(
            keyword,
            format!("`{keyword}` applies to the whole function; keep it on one attribute only"),
        ),
    }
}

fn wait(argument: &Argument) -> Result<Wait> {
    match without_parentheses(&argument.value) {
        Expr::Lit(_) => time_span::time_span(argument).map(Wait::Literal),
        _ => Ok(Wait::Computed(Box::new(argument.value.clone()))),
    }
}

fn http(argument: &Argument, function: &Function) -> Result<Option<Span>> {
    let span = argument.keyword.span();
    if !value::flag(argument)? {
        return Ok(None);
    }
    if matches!(function.body, Body::Future(_)) {
        let message = "`http` changes the return type, so it needs an `async fn` outside any trait; \
                       here, return `Result<_, RateLimitError>` and remove `http`";
        return Err(Error::new(span, message));
    }
    Ok(Some(span))
}

fn runtime(argument: &Argument) -> Result<Path> {
    match (
        without_parentheses(&argument.value),
        value::string(&argument.value),
    ) {
        (Expr::Path(path), _) => Some(path.path.clone()),
        (_, text) => text.and_then(|text| text.parse().ok()),
    }
    .ok_or_else(|| {
        let message = "`crate` takes the path of the runtime, as in `crate = my_facade::ratelimit`";
        Error::new_spanned(&argument.value, message)
    })
}
