//! The user's body, placed so that it compiles and drops its values as it did before.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{FnArg, Pat, Signature, parse_quote};

use super::Context;
use crate::parse::{Parameter, Statements};

/// A block of its own keeps the body's items out of the attribute's expressions.
pub fn block(Statements { tokens, braces }: Statements) -> TokenStream {
    // Without the empty statement, a body of one expression would trip `unused_braces`.
    let empty = quote!(;);
    quote_spanned!(braces=> { #empty #tokens })
}

impl Context<'_> {
    /// The value of `code`, even if it leaves by `return` or `?`.
    ///
    /// It takes what it uses by value: a future that borrowed an argument would be `Send` only if
    /// the argument were `Sync`, which an HTTP request is not.
    pub(super) fn enclose(&self, first: &TokenStream, code: &TokenStream) -> TokenStream {
        let block = quote!({
            if let ::core::option::Option::Some(__never) = __output.never() {
                return __never;
            }
            #first
            #code
        });
        if self.is_async {
            quote!(async move #block.await)
        } else {
            quote!(__output.of(move || #block))
        }
    }
}

/// Makes an enclosed body capture every argument whole. Captures are dropped in the order of their
/// first mention, and arguments from last to first.
pub fn capture(parameters: &[Parameter]) -> TokenStream {
    let mention = |Parameter { name, cfgs }: &Parameter| quote!(#(#cfgs)* let _ = &#name;);
    parameters.iter().rev().map(mention).collect()
}

/// Lets [`capture`] mention the arguments that the user ignores.
pub fn name_every_argument(signature: &mut Signature) {
    for (at, input) in signature.inputs.iter_mut().enumerate() {
        let FnArg::Typed(input) = input else {
            continue;
        };
        match &mut *input.pat {
            // In parentheses, `#[tracing::instrument]` does not try to record it.
            Pat::Wild(_) => {
                let name = format_ident!("__argument_{at}");
                *input.pat = parse_quote!((#name));
            }
            // `_guard @ (_)` counts as a macro's binding, whose use Clippy does not object to.
            Pat::Ident(binding) if binding.ident.to_string().starts_with('_') => {
                binding
                    .subpat
                    .get_or_insert_with(|| (parse_quote!(@), parse_quote!((_))));
            }
            _ => {}
        }
    }
}
