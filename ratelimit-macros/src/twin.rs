//! The blocking twin of one of the runtime's own async functions.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::visit::Visit;
use syn::{AssocType, FnArg, Ident, ItemFn, ReturnType, parse_quote};

/// The function as it is, and one called `name` that takes the same arguments and blocks on it.
pub fn add(name: Ident, function: &ItemFn) -> TokenStream {
    let (original, visibility) = (&function.sig.ident, &function.vis);
    let mut signature = function.sig.clone();
    signature.ident = name;
    if signature.asyncness.take().is_none() {
        FutureOutput(&mut signature.output).visit_return_type(&function.sig.output);
    }
    let arguments = signature.inputs.iter().map(|input| match input {
        FnArg::Receiver(receiver) => receiver.self_token.to_token_stream(),
        FnArg::Typed(typed) => typed.pat.to_token_stream(),
    });
    let (owner, link) = match signature.receiver() {
        Some(_) => (quote!(Self::), format!("Self::{original}")),
        None => (quote!(), format!("{original}()")),
    };

    let mut doc = format!("[`{original}`]({link}), for a caller that is not async.");
    let attributes = &function.attrs;
    if quote!(#(#attributes)*).to_string().contains("# Errors") {
        doc += &format!("\n\n# Errors\n\nAs `{original}`.");
    }
    quote! {
        #function

        #[doc = #doc]
        #visibility #signature {
            ::pollster::block_on(#owner #original(#(#arguments),*))
        }
    }
}

/// Writes down the `T` of `impl Future<Output = T>`.
struct FutureOutput<'a>(&'a mut ReturnType);

impl Visit<'_> for FutureOutput<'_> {
    fn visit_assoc_type(&mut self, AssocType { ty, .. }: &AssocType) {
        *self.0 = parse_quote!(-> #ty);
    }
}
