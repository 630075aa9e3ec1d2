//! Spans for generated code. It is located at the user's tokens, so that type errors point there,
//! and still marked as a macro's, so that lints leave it alone.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::Path;

/// A run of the user's tokens. Stable Rust cannot join two spans, but the compiler does so for an
/// expression that starts at one and ends at the other.
#[derive(Clone, Copy)]
pub struct Site {
    pub first: Span,
    pub last: Span,
}

impl Site {
    pub fn at(span: Span) -> Self {
        let span = Span::call_site().located_at(span);
        Self {
            first: span,
            last: span,
        }
    }

    pub fn of(tokens: &impl ToTokens) -> Self {
        let mut spans = tokens
            .to_token_stream()
            .into_iter()
            .map(|token| token.span());
        let first = spans.next().unwrap_or_else(Span::call_site);
        let last = spans.last().unwrap_or(first);
        Self {
            first: Self::at(first).first,
            last: Self::at(last).last,
        }
    }
}

/// `&(value)`.
pub fn borrow(value: &impl ToTokens) -> TokenStream {
    let site = Site::of(value);
    let value = quote_spanned!(site.last=> (#value));
    quote_spanned!(site.first=> &#value)
}

/// The path of the runtime crate.
#[derive(Clone, Copy)]
pub struct Runtime<'a> {
    renamed: Option<&'a Path>,
    span: Span,
}

impl<'a> Runtime<'a> {
    pub fn new(renamed: Option<&'a Path>) -> Self {
        Self {
            renamed,
            span: Span::call_site(),
        }
    }

    /// A call of the support function `function`, whose errors are reported at `site`.
    pub fn call(self, site: Site, function: &TokenStream, arguments: &TokenStream) -> TokenStream {
        let runtime = Self {
            span: site.first,
            ..self
        };
        let function = function.clone().into_iter().map(|mut token| {
            token.set_span(site.last);
            token
        });
        let arguments = quote_spanned!(site.last=> (#arguments));
        quote_spanned!(site.first=> #runtime::__private::#(#function)* #arguments)
    }
}

impl ToTokens for Runtime<'_> {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self.renamed {
            Some(path) => path.to_tokens(tokens),
            None => tokens.extend(quote_spanned!(self.span=> ::ratelimit_runtime)),
        }
    }
}
