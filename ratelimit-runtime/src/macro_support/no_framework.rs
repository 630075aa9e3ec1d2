//! What the `http` flag expands to when no framework's feature is on: types that keep the rest of
//! the handler compiling, and one bound that cannot be met and says why.

use std::marker::PhantomData;

use crate::{Claim, RateLimitError};

/// Implemented for nothing.
#[diagnostic::on_unimplemented(
    message = "`http` needs the `axum` or the `actix` feature of `ratelimit-runtime`",
    label = "no web framework is enabled",
    note = "run `cargo add ratelimit-runtime --features axum`, or `--features actix`",
    note = "a tonic method needs no `http`: enable the `tonic` feature and leave the flag out"
)]
pub trait WebFramework {}

/// Stands in for the headers of a response.
pub struct Headers;

impl Headers {
    /// Cannot be called.
    pub fn admitted<P: WebFramework>(_: &[P]) -> Self {
        Self
    }

    /// Is only called beside `admitted`.
    pub fn refused(_: &RateLimitError, _: &[Claim]) -> Self {
        Self
    }
}

/// Stands in for a handler's response.
pub struct Limited<T>(PhantomData<T>);

impl<T> Limited<T> {
    /// Is only called beside `Headers::admitted`.
    pub fn new(_: T, _: Headers) -> Self {
        Self(PhantomData)
    }

    /// Is only called beside `Headers::admitted`.
    #[must_use]
    pub fn holding(self, _: impl IntoIterator<Item = crate::Slot>) -> Self {
        self
    }

    /// Is only called beside `Headers::admitted`.
    pub fn refused(_: RateLimitError, _: &[Claim]) -> Self {
        Self(PhantomData)
    }
}
