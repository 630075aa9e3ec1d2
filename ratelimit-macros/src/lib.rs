//! The `#[rate_limit]` attribute. Use it through `ratelimit-runtime`, which re-exports it and holds
//! everything that the generated code calls.

// The stages, in order: `parse` reads tokens, `validate` turns them into a `model` or an error,
// and `expand` writes code and cannot fail. After an error, `recover` writes the output instead.
mod expand;
mod model;
mod parse;
mod recover;
mod validate;

mod twin;

use proc_macro2::TokenStream;

use crate::parse::{Arguments, Function};

#[doc = include_str!("rate_limit.md")]
#[proc_macro_attribute]
pub fn rate_limit(
    arguments: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let (arguments, item) = (TokenStream::from(arguments), TokenStream::from(item));
    limit(arguments.clone(), item.clone())
        .unwrap_or_else(|error| recover::original_item(arguments, item, &error))
        .into()
}

/// For `ratelimit-runtime` alone: `#[blocking_twin(ping_blocking)]` on `ping` adds that function.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn blocking_twin(
    name: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    twin::add(
        syn::parse_macro_input!(name),
        &syn::parse_macro_input!(item),
    )
    .into()
}

fn limit(arguments: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let function: Function = syn::parse2(item)?;
    let attributes = Arguments::of_stack(arguments, &function.stacked)?;
    let stack = validate::stack(&attributes, &function)?;
    let errors = validate::missing_names(&stack, &attributes, &function);
    Ok(errors
        .into_iter()
        .chain(expand::function(function, &stack))
        .collect())
}
