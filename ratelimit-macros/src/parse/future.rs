//! A plain function whose whole body is an async block, which is what `#[async_trait]` leaves of
//! an async method. Its check belongs inside the block, where it can wait without blocking.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Expr, ExprAsync, Pat, Signature, Stmt, Token};

use super::function::{Parameter, Statements};

pub struct ReturnedFuture {
    /// The function's body, with its async block emptied.
    shell: Expr,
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
        let mut shell = syn::parse2(body.clone()).ok()?;
        let block = &mut async_block(&mut shell)?.block;
        let braces = block.brace_token.span.join();
        let mut preamble = std::mem::take(&mut block.stmts);

        let mut lifetimes = signature.generics.lifetimes();
        let is_async_trait = lifetimes.any(|parameter| parameter.lifetime.ident == "async_trait");
        let start = preamble
            .iter()
            .position(holds_method_body)
            .filter(|_| is_async_trait);
        let rest = preamble.split_off(start.unwrap_or(0));
        Some(Self {
            shell,
            preamble,
            rest,
            braces,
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
        if let Some(future) = async_block(&mut self.shell) {
            // The check may read arguments that the block did not capture before.
            future.capture.get_or_insert_with(<Token![move]>::default);
            future.block.stmts = self.preamble;
            future
                .block
                .stmts
                .push(Stmt::Expr(Expr::Verbatim(guarded), None));
        }
        self.shell.into_token_stream()
    }
}

/// Finds the block of `async {…}`, `Box::pin(async {…})` or `async {…}.boxed()`.
fn async_block(expr: &mut Expr) -> Option<&mut ExprAsync> {
    match expr {
        Expr::Async(future) => Some(future),
        Expr::Group(group) => async_block(&mut group.expr),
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

/// `let __ret: T = {…};`, or `let _: () = {…};`. Nothing in the preamble states its type.
fn holds_method_body(statement: &Stmt) -> bool {
    matches!(statement, Stmt::Local(local) if matches!(local.pat, Pat::Type(_)))
}
