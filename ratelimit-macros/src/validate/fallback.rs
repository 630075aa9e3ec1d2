//! Whether a `fallback` has to be awaited.

use syn::{Expr, ExprBlock, ExprClosure, Result, ReturnType};

use super::reject;
use crate::model::{AsyncClosure, Fallback};
use crate::parse::{Argument, Function, without_parentheses};

pub fn fallback(Argument { value, .. }: &Argument, function: &Function) -> Result<Fallback> {
    let callee = Box::new(value.clone());
    match without_parentheses(value) {
        Expr::Lit(_) => {
            let message = "`fallback` takes a function or a closure, as in `fallback = too_busy` \
                           or `fallback = |_| None`";
            reject(value, message)
        }
        Expr::Closure(closure) if closure.inputs.len() != 1 => {
            let message = "a `fallback` takes one argument, the `RateLimitError`; write `|_|` to \
                           ignore it, and use the function's parameters directly";
            reject(value, message)
        }
        Expr::Closure(closure) => match async_closure(closure) {
            Some(closure) if function.is_async() => Ok(Fallback::AsyncClosure(Box::new(closure))),
            Some(_) => {
                let message = "an async `fallback` needs an `async fn`; remove `async` here, or add \
                               it to the function";
                reject(value, message)
            }
            None => Ok(Fallback::Immediate(callee)),
        },
        other if function.is_async() && !is_conversion(other) => Ok(Fallback::MaybeAsync(callee)),
        _ => Ok(Fallback::Immediate(callee)),
    }
}

/// Reads `async |error| …` and `|error| async {…}` alike.
fn async_closure(closure: &ExprClosure) -> Option<AsyncClosure> {
    let body = match (closure.asyncness, without_parentheses(&closure.body)) {
        (Some(_), _) => (*closure.body).clone(),
        (None, Expr::Async(future)) => Expr::Block(ExprBlock {
            attrs: Vec::new(),
            label: None,
            block: future.block.clone(),
        }),
        (None, _) => return None,
    };
    let output = match &closure.output {
        ReturnType::Type(_, output) => Some((**output).clone()),
        ReturnType::Default => None,
    };
    Some(AsyncClosure {
        error: closure.inputs.first()?.clone(),
        output,
        body,
    })
}

/// `Into::into` and `From::from` have no output type of their own to inspect.
fn is_conversion(callee: &Expr) -> bool {
    let Expr::Path(callee) = callee else {
        return false;
    };
    let last = callee.path.segments.last();
    last.is_some_and(|segment| segment.ident == "into" || segment.ident == "from")
}
