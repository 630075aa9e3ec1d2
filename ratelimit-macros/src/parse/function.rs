//! The annotated function. Its body stays raw tokens, so new syntax and half-typed code pass.

use proc_macro2::{Span, TokenStream};
use syn::parse::{Parse, ParseStream};
use syn::visit::Visit;
use syn::{
    Attribute, Error, FnArg, Ident, Pat, PatIdent, Result, Signature, Token, Visibility, braced,
};

use super::arguments::is_rate_limit;
use super::future::ReturnedFuture;

pub struct Function {
    /// The other `#[rate_limit]` attributes, which this expansion takes over.
    pub stacked: Vec<Attribute>,
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub defaultness: Option<Token![default]>,
    pub signature: Signature,
    pub inner_attributes: Vec<Attribute>,
    pub braces: Span,
    pub body: Body,
}

pub enum Body {
    Plain(TokenStream),
    Future(Box<ReturnedFuture>),
}

/// The code that a limit guards.
pub struct Statements {
    pub tokens: TokenStream,
    /// The user's own braces: their edition decides when the last temporaries are dropped.
    pub braces: Span,
}

/// A variable that holds an argument, or part of one.
pub struct Parameter {
    pub name: Ident,
    pub cfgs: Vec<Attribute>,
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let (stacked, attributes) = input
            .call(Attribute::parse_outer)?
            .into_iter()
            .partition(is_rate_limit);
        let visibility = input.parse()?;
        let defaultness = input.parse()?;
        let signature: Signature = input.parse().map_err(|_| {
            let message = "`#[rate_limit]` applies to functions; put it on each function or method";
            Error::new(Span::call_site(), message)
        })?;
        if input.peek(Token![;]) {
            return Err(input.error(
                "`#[rate_limit]` needs a body to guard; put it on each implementation of this method",
            ));
        }

        let content;
        let braces = braced!(content in input).span.join();
        let inner_attributes = content.call(Attribute::parse_inner)?;
        let tokens: TokenStream = content.parse()?;
        let body = match ReturnedFuture::find(&signature, &tokens) {
            Some(future) => Body::Future(Box::new(future)),
            None => Body::Plain(tokens),
        };
        Ok(Self {
            stacked,
            attributes,
            visibility,
            defaultness,
            signature,
            inner_attributes,
            braces,
            body,
        })
    }
}

impl Function {
    /// Whether the check may `.await`.
    pub fn is_async(&self) -> bool {
        self.signature.asyncness.is_some() || matches!(self.body, Body::Future(_))
    }

    /// In the order of the signature.
    pub fn parameters(&self) -> Vec<Parameter> {
        let of_input = |input: &FnArg| match input {
            FnArg::Receiver(receiver) => {
                vec![Parameter::new(receiver.self_token.into(), &receiver.attrs)]
            }
            FnArg::Typed(typed) => Parameter::bound_by(&typed.pat, &typed.attrs),
        };
        self.signature.inputs.iter().flat_map(of_input).collect()
    }

    pub fn has_parameter(&self, name: &Ident) -> bool {
        let mut parameters = self.parameters();
        if let Body::Future(future) = &self.body {
            parameters.extend(future.rebound_parameters());
        }
        parameters.iter().any(|parameter| parameter.name == *name)
    }
}

impl Parameter {
    fn new(name: Ident, attributes: &[Attribute]) -> Self {
        let cfgs = attributes
            .iter()
            .filter(|attribute| attribute.path().is_ident("cfg"));
        Self {
            name,
            cfgs: cfgs.cloned().collect(),
        }
    }

    pub(super) fn bound_by(pattern: &Pat, attributes: &[Attribute]) -> Vec<Self> {
        struct Bindings(Vec<Ident>);
        impl Visit<'_> for Bindings {
            fn visit_pat_ident(&mut self, binding: &PatIdent) {
                self.0.push(binding.ident.clone());
                syn::visit::visit_pat_ident(self, binding);
            }
        }

        let mut bindings = Bindings(Vec::new());
        bindings.visit_pat(pattern);
        bindings
            .0
            .into_iter()
            .map(|name| Self::new(name, attributes))
            .collect()
    }
}
