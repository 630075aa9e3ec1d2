//! `?` and `return` in the arguments of an `http` handler. They were written for the return type
//! that the user declared, and the handler now returns that type inside `Limited`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Item, Macro, Token};

use super::site::{Runtime, Site};

pub fn wrap(code: TokenStream, runtime: Runtime<'_>, headers: &TokenStream) -> TokenStream {
    let Ok(mut expr) = syn::parse2(code.clone()) else {
        return code;
    };
    Exits {
        runtime,
        headers,
        found: 0,
    }
    .visit_expr_mut(&mut expr);
    expr.into_token_stream()
}

struct Exits<'a> {
    runtime: Runtime<'a>,
    headers: &'a TokenStream,
    found: usize,
}

impl Exits<'_> {
    fn exit(&mut self, value: &TokenStream) -> TokenStream {
        self.found += 1;
        let (runtime, headers) = (self.runtime, self.headers);
        quote!(return #runtime::__private::Limited::new(#value, #headers))
    }
}

impl VisitMut for Exits<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        // These are left by their own `return` and `?`.
        if matches!(expr, Expr::Closure(_) | Expr::Async(_)) {
            return;
        }
        visit_mut::visit_expr_mut(self, expr);
        *expr = Expr::Verbatim(match &*expr {
            Expr::Return(exit) => self.exit(
                &exit
                    .expr
                    .as_ref()
                    .map_or_else(|| quote!(()), ToTokens::to_token_stream),
            ),
            Expr::Try(attempt) => {
                let (site, operand) = (Site::of(&attempt.question_token), &attempt.expr);
                let branch = self
                    .runtime
                    .call(site, &quote!(branch), &quote!(__output, #operand));
                let exit = self.exit(&quote!(__exit));
                quote_spanned!(site.first=> (match #branch {
                    ::core::ops::ControlFlow::Continue(__value) => __value,
                    ::core::ops::ControlFlow::Break(__exit) => #exit,
                }))
            }
            _ => return,
        });
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}

    /// Reaches into `format!` and its kind, whose input is a list of expressions.
    fn visit_macro_mut(&mut self, call: &mut Macro) {
        if let Ok(mut list) = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
        {
            let before = self.found;
            list.iter_mut().for_each(|expr| self.visit_expr_mut(expr));
            if self.found > before {
                call.tokens = list.into_token_stream();
            }
        }
    }
}
