//! A plain function whose whole body is an async block, which is what `#[async_trait]` leaves of
//! an async method. Its check belongs inside the block, where it can wait without blocking.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, ExprAsync, Pat, Signature, Stmt, Token};

use super::fragments;
use super::parameter::Parameter;
use super::statements::Statements;

pub struct ReturnedFuture {
    body: Expr,
    is_async_trait: bool,
    /// What `#[async_trait]` puts first, to move the arguments into the future.
    preamble: Vec<Stmt>,
    rest: Vec<Stmt>,
    braces: Span,
}

impl ReturnedFuture {
    pub(super) fn find(signature: &Signature, body: &TokenStream) -> Option<Self> {
        if signature.asyncness.is_some() {
            return None;
        }
        let mut body = syn::parse2(body.clone()).ok()?;
        fragments::dissolve(&mut body);
        let mut lifetimes = signature.generics.lifetimes();
        let is_async_trait = lifetimes.any(|parameter| parameter.lifetime.ident == "async_trait");

        let mut parts = None;
        with_guarded_block(&mut body, is_async_trait, |block, start| {
            parts = Some((block.clone(), start));
        });
        let (
            Block {
                stmts: mut preamble,
                brace_token,
            },
            start,
        ) = parts?;
        let rest = preamble.split_off(start);
        Some(Self {
            body,
            is_async_trait,
            preamble,
            rest,
            braces: brace_token.span.join(),
        })
    }

    pub fn statements(&self) -> Statements {
        let rest = &self.rest;
        Statements {
            tokens: quote!(#(#rest)*),
            braces: self.braces,
        }
    }

    /// The variables that the preamble declares; `self` becomes `__self`.
    pub fn rebound_parameters(&self) -> Vec<Parameter> {
        let of_statement = |statement: &Stmt| match statement {
            Stmt::Local(local) => Parameter::bound_by(&local.pat, &local.attrs),
            _ => Vec::new(),
        };
        self.preamble.iter().flat_map(of_statement).collect()
    }

    /// The function's body, with `guarded` in place of [`Self::statements`].
    pub fn around(mut self, guarded: TokenStream) -> TokenStream {
        with_guarded_block(&mut self.body, self.is_async_trait, |block, start| {
            block
                .stmts
                .splice(start.., [Stmt::Expr(Expr::Verbatim(guarded), None)]);
        });
        if let Some(future) = async_block(&mut self.body) {
            // The check may read arguments that the block did not capture before.
            future.capture.get_or_insert_with(<Token![move]>::default);
        }
        self.body.into_token_stream()
    }
}

/// Calls `action` with the block that takes the check, and the index at which it goes. Another
/// attribute may have nested the block that `#[async_trait]` wrote.
fn with_guarded_block(
    body: &mut Expr,
    is_async_trait: bool,
    action: impl FnOnce(&mut Block, usize),
) {
    struct Search<F>(Option<F>);
    impl<F: FnOnce(&mut Block, usize)> VisitMut for Search<F> {
        fn visit_block_mut(&mut self, block: &mut Block) {
            let Some(start) = block.stmts.iter().position(holds_method_body) else {
                return visit_mut::visit_block_mut(self, block);
            };
            if let Some(action) = self.0.take() {
                action(block, start);
            }
        }
    }

    let Some(future) = async_block(body) else {
        return;
    };
    let mut search = Search(Some(action));
    if is_async_trait {
        search.visit_block_mut(&mut future.block);
    }
    if let Some(action) = search.0 {
        action(&mut future.block, 0);
    }
}

/// `let __ret: T = {…};`, or `let _: () = {…};`.
fn holds_method_body(statement: &Stmt) -> bool {
    let Stmt::Local(local) = statement else {
        return false;
    };
    let Pat::Type(typed) = &local.pat else {
        return false;
    };
    match &*typed.pat {
        Pat::Ident(binding) => binding.ident == "__ret",
        other => matches!(other, Pat::Wild(_)),
    }
}

/// Finds the block of `async {…}`, `Box::pin(async {…})` or `async {…}.boxed()`.
fn async_block(expr: &mut Expr) -> Option<&mut ExprAsync> {
    match expr {
        Expr::Async(future) => Some(future),
        Expr::Call(call) if is_box_pin(&call.func) => async_block(call.args.first_mut()?),
        Expr::MethodCall(call) if call.method == "boxed" || call.method == "boxed_local" => {
            async_block(&mut call.receiver)
        }
        _ => None,
    }
}

fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = function else {
        return false;
    };
    let names = function
        .path
        .segments
        .iter()
        .rev()
        .map(|segment| &segment.ident);
    names.take(2).eq(["pin", "Box"].iter())
}
