//! Whose budget a call spends: an expression, a format string, or a tuple of them.

use proc_macro2::Ident;
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::{Error, Expr, LitStr, Path, Result};

use super::{reject, value};
use crate::model::{Key, Template};
use crate::parse::{Function, without_parentheses};

pub fn key(expr: &Expr, function: &Function) -> Result<Key> {
    // Only a key that is all fixed text: in `("user", user.id)` the literal is plainly a label.
    for literal in only_literals(expr).into_iter().flatten() {
        check_is_meant_as_text(literal, function)?;
    }
    part(expr)
}

/// The literals of a key that is one literal, or a tuple in which nothing varies.
fn only_literals(expr: &Expr) -> Option<Vec<&LitStr>> {
    let expr = hashed(expr).map_or(expr, |(_, secret)| secret);
    let Expr::Tuple(tuple) = without_parentheses(expr) else {
        return value::string(expr).map(|literal| vec![literal]);
    };
    let parts: Vec<_> = tuple
        .elems
        .iter()
        .map(only_literals)
        .collect::<Option<_>>()?;
    Some(parts.concat()).filter(|all| all.iter().all(|literal| !literal.value().contains('{')))
}

/// Takes `Hashed(secret)` apart, so that the secret is borrowed like any other key.
fn hashed(expr: &Expr) -> Option<(&Path, &Expr)> {
    if let Expr::Call(call) = without_parentheses(expr)
        && let Expr::Path(callee) = &*call.func
        && callee.path.segments.last()?.ident == "Hashed"
        && call.args.len() == 1
    {
        return Some((&callee.path, call.args.first()?));
    }
    None
}

fn part(expr: &Expr) -> Result<Key> {
    if let Some(literal) = value::string(expr) {
        return template(literal).map(Key::Template);
    }
    if let Some((wrapper, secret)) = hashed(expr) {
        return Ok(Key::Hashed(wrapper.clone(), Box::new(part(secret)?)));
    }
    match without_parentheses(expr) {
        Expr::Tuple(tuple) => {
            let parts = tuple.elems.iter().map(part).collect::<Result<_>>()?;
            Ok(Key::Tuple(parts, tuple.paren_token.span.join()))
        }
        _ => Ok(Key::Value(Box::new(expr.clone()))),
    }
}

/// Other frameworks name a parameter in a string. Here that would put all callers on one budget.
fn check_is_meant_as_text(literal: &LitStr, function: &Function) -> Result<()> {
    let text = literal.value();
    let spelt = text.trim().trim_start_matches(['#', '$', '&']);
    let root = spelt.split('.').next().unwrap_or_default();
    let message = if text.trim().is_empty() {
        "the key is empty; remove `key` for one budget that all callers share".to_owned()
    } else if Ident::parse_any
        .parse_str(root)
        .is_ok_and(|root| function.has_parameter(&root))
        && syn::parse_str::<Expr>(spelt).is_ok()
    {
        format!(
            "this key is fixed text, so all callers would share it; write `key = {spelt}` for a \
             budget each, or `name = {text:?}` to share one"
        )
    } else {
        return Ok(());
    };
    reject(literal, message)
}

/// Makes every placeholder positional, because `format_args!` captures no field by itself.
fn template(literal: &LitStr) -> Result<Template> {
    let (mut fixed_text, mut format, mut values) = (String::new(), String::new(), Vec::new());
    let text = literal.value();
    let mut rest = text.as_str();
    while let Some(character) = rest.chars().next() {
        let length = if rest.starts_with("{{") || rest.starts_with("}}") {
            fixed_text.push(character);
            format.extend([character; 2]);
            2
        } else if character == '{' || character == '}' {
            let Some((placeholder, _)) =
                rest.strip_prefix('{').and_then(|rest| rest.split_once('}'))
            else {
                let message = "unmatched brace in the key; write `{{` or `}}` for a brace as text";
                return reject(literal, message);
            };
            let (name, style) =
                placeholder.split_at(placeholder.find(':').unwrap_or(placeholder.len()));
            values.push(placeholder_value(name, literal)?);
            format.extend(["{", style, "}"]);
            placeholder.len() + 2
        } else {
            fixed_text.push(character);
            format.push(character);
            character.len_utf8()
        };
        rest = &rest[length..];
    }
    Ok(Template {
        fixed_text,
        format: LitStr::new(&format, literal.span()),
        values,
    })
}

fn placeholder_value(name: &str, literal: &LitStr) -> Result<Expr> {
    fn is_place(expr: &Expr) -> bool {
        match expr {
            Expr::Field(field) => is_place(&field.base),
            other => matches!(other, Expr::Path(_)),
        }
    }

    // The literal's span makes the name resolve where the user wrote it.
    let value = LitStr::new(name, literal.span()).parse();
    value.ok().filter(is_place).ok_or_else(|| {
        let message = "a placeholder in a key names a variable or a field, as in \"user:{user.id}\"; \
                       for anything else use a tuple, as in `key = (\"user\", user.id())`";
        Error::new(literal.span(), message)
    })
}
