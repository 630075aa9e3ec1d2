//! Writes the function with its check. In the plainest case:
//!
//! ```text
//! async fn send(user: u64) -> Result<(), Error> {
//!     {
//!         let claims = [claim(&Limiter::new(NAME, QUOTA), &user)];
//!         if let Err(error) = admit(&claims).await {
//!             return refuse(error);
//!         }
//!     }
//!     { /* the body, untouched */ }
//! }
//! ```

mod body;
mod check;
mod claim;
mod early_exit;
mod site;

use proc_macro2::{Group, Ident, Spacing, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{ReturnType, Signature, parse_quote};

use self::site::{Runtime, Site};
use crate::model::{Limit, PermitUse, Stack};
use crate::parse::{Body, Function, Parameter, Statements};

/// What every part of one expansion needs to know.
struct Context<'a> {
    stack: &'a Stack,
    runtime: Runtime<'a>,
    is_async: bool,
    /// Where to report a return type that cannot carry a refusal.
    output: Site,
}

pub fn function(mut function: Function, stack: &Stack) -> TokenStream {
    let context = Context {
        stack,
        runtime: Runtime::new(stack.runtime.as_ref()),
        is_async: function.is_async(),
        output: match &function.signature.output {
            ReturnType::Type(_, output) => Site::of(output),
            ReturnType::Default => Site::of(&function.signature.ident),
        },
    };
    if context.needs_result() && matches!(function.body, Body::Plain(_)) {
        body::name_every_argument(&mut function.signature);
    }
    if stack.http.is_some() {
        context.return_limited(&mut function.signature);
    }

    let parameters = function.parameters();
    let Function {
        attributes,
        visibility,
        defaultness,
        signature,
        inner_attributes,
        braces,
        ..
    } = function;
    let body = match function.body {
        Body::Plain(tokens) => context.guard(Statements { tokens, braces }, &parameters),
        Body::Future(future) => {
            let guarded = context.guard(future.statements(), &future.rebound_parameters());
            future.around(guarded)
        }
    };
    let body = quote_spanned!(braces=> { #(#inner_attributes)* #body });
    quote!(#(#attributes)* #visibility #defaultness #signature #body)
}

impl Context<'_> {
    /// Only then is the body wrapped, to catch its `return` and `?`.
    fn needs_result(&self) -> bool {
        let mut permits = self.stack.limits.iter().map(|limit| &limit.permit);
        self.stack.http.is_some()
            || (self.is_async && self.may_owe())
            || permits.any(|permit| matches!(permit, Some(PermitUse::ByResult { .. })))
    }

    /// Whether the body has a permit, with which it can settle a debt.
    fn may_owe(&self) -> bool {
        let binds = |limit: &Limit| matches!(limit.permit, Some(PermitUse::Bind(_)));
        (self.stack.limits.iter()).any(|limit| binds(limit) && !limit.takes_slots())
    }

    fn return_limited(&self, signature: &mut Signature) {
        let output = match &signature.output {
            ReturnType::Type(_, output) => output.to_token_stream(),
            ReturnType::Default => quote!(()),
        };
        let runtime = &self.runtime;
        signature.output = parse_quote!(-> #runtime::__private::Limited<#output>);
    }

    fn guard(&self, statements: Statements, parameters: &[Parameter]) -> TokenStream {
        let (mut check, (mut settle, value)) = (self.check(), self.finish());
        if parameters
            .iter()
            .any(|parameter| parameter.name == "__self")
        {
            (check, settle) = (rename_self(check), rename_self(settle));
        }
        let block = body::block(statements);
        if self.needs_result() {
            let result = self.enclose(&body::capture(parameters), &block);
            let run = self.await_debts(quote!(let __result = #result; #settle));
            quote!(#check #run #value)
        } else {
            quote!(#check #block)
        }
    }
}

/// `#[async_trait]` moves `self` to `__self`, and renames it in the body but not in attributes.
fn rename_self(tokens: TokenStream) -> TokenStream {
    let mut tokens = tokens.into_iter().peekable();
    let mut renamed = TokenStream::new();
    while let Some(token) = tokens.next() {
        let starts_path = matches!(tokens.peek(), Some(TokenTree::Punct(next))
            if next.as_char() == ':' && next.spacing() == Spacing::Joint);
        renamed.extend([match token {
            TokenTree::Ident(ident) if ident == "self" && !starts_path => {
                Ident::new("__self", ident.span()).into()
            }
            TokenTree::Group(group) => {
                let mut copy = Group::new(group.delimiter(), rename_self(group.stream()));
                copy.set_span(group.span());
                copy.into()
            }
            other => other,
        }]);
    }
    renamed
}
