//! The annotated function. Its body stays raw tokens, so new syntax and half-typed code pass.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Attribute, Error, FnArg, Ident, Result, Signature, Token, Visibility};

use super::arguments::is_rate_limit;
use super::future::ReturnedFuture;
use super::parameter::Parameter;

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

        let block = block(input.parse()?)?;
        let braces = block.span();
        let (inner_attributes, tokens) = split_inner_attributes(block.stream())?;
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

/// The body's braces, from inside the invisible ones of a `$body:block`.
fn block(token: TokenTree) -> Result<Group> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
            block(syn::parse2(group.stream())?)
        }
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Ok(group),
        other => Err(Error::new(other.span(), "expected the function's body")),
    }
}

/// Hands on the very same stream where it can: see [`fragments::dissolve`](super::fragments::dissolve).
fn split_inner_attributes(body: TokenStream) -> Result<(Vec<Attribute>, TokenStream)> {
    let split = |input: ParseStream| Ok((input.call(Attribute::parse_inner)?, input.parse()?));
    let (attributes, rest) = split.parse2(body.clone())?;
    Ok(if attributes.is_empty() {
        (attributes, body)
    } else {
        (attributes, rest)
    })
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
