//! The output after an error: the item as it was, so that the error is the only one.

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Error, Meta};

use crate::parse::is_rate_limit;

pub fn original_item(arguments: TokenStream, item: TokenStream, error: &Error) -> TokenStream {
    let error = error.to_compile_error();
    let split = |input: ParseStream| {
        Ok((
            input.call(Attribute::parse_outer)?,
            input.parse::<TokenStream>()?,
        ))
    };
    let (attributes, item) = split.parse2(item.clone()).unwrap_or((Vec::new(), item));
    // Left in place, each of the stack's other attributes would report the error again.
    let (stacked, attributes): (Vec<_>, Vec<_>) = attributes.into_iter().partition(is_rate_limit);

    let lists = stacked
        .into_iter()
        .filter_map(|attribute| match attribute.meta {
            Meta::List(list) => Some(list.tokens),
            _ => None,
        });
    let permits: Vec<_> = lists.chain([arguments]).filter_map(permit_name).collect();

    let mut item: Vec<_> = item.into_iter().collect();
    if let Some(TokenTree::Group(body)) = item.last_mut()
        && body.delimiter() == Delimiter::Brace
        && !permits.is_empty()
    {
        // The compiler merges the copies of the error, and checks no use of such a variable.
        let statements = body.stream();
        *body = Group::new(
            Delimiter::Brace,
            quote!(#(let #permits = #error;)* #statements),
        );
    }
    quote!(#error #(#attributes)* #(#item)*)
}

/// Finds `permit = name` in arguments that may not parse.
fn permit_name(arguments: TokenStream) -> Option<Ident> {
    let tokens: Vec<_> = arguments.into_iter().collect();
    tokens.windows(3).find_map(|window| match window {
        [
            TokenTree::Ident(keyword),
            TokenTree::Punct(equals),
            TokenTree::Ident(name),
        ] if keyword == "permit" && equals.as_char() == '=' => syn::parse2(quote!(#name)).ok(),
        _ => None,
    })
}
