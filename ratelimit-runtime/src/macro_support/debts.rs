//! Keeps a function from returning before Redis has the debts that its body settled. The process
//! may be frozen or killed straight afterwards.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::ControlFlow;

use crate::api::debts::Debts;

/// Picks how an async function waits: `(&&&&ResultType::of(&result)).hold(result, &debts)`.
///
/// It holds its result while it awaits the debts. A result that is not `Send` would make the future
/// so too, and nothing tells whether a caller minds. Such a function blocks instead.
pub struct ResultType<R>(PhantomData<fn() -> R>);

impl<R> ResultType<R> {
    /// The type of this result.
    #[inline]
    pub fn of(_: &R) -> Self {
        Self(PhantomData)
    }
}

/// A result that is kept across the wait.
pub struct Held<R>(R);

impl<R> Held<R> {
    /// The result.
    #[inline]
    pub fn release(self) -> R {
        self.0
    }
}

/// Stands for [`Held`] where the wait is never reached.
pub struct NotHeld<R>(Infallible, ResultType<R>);

impl<R> NotHeld<R> {
    /// It is never called.
    pub fn release(self) -> R {
        match self.0 {}
    }
}

/// Method resolution tries the implementations with the most `&` first.
pub trait Hold<R> {
    /// Goes on to the wait.
    #[inline]
    fn hold(&self, result: R, _: &Debts) -> ControlFlow<R, Held<R>> {
        ControlFlow::Continue(Held(result))
    }
}

impl<R: Send> Hold<R> for &&&ResultType<R> {}

/// actix-web's responses and errors are not `Send`, and its futures need not be.
#[cfg(feature = "actix")]
mod actix {
    use actix_web::{Error, HttpResponse};

    use super::{Hold, ResultType};

    impl<B> Hold<HttpResponse<B>> for &&ResultType<HttpResponse<B>> {}
    impl<B, E> Hold<Result<HttpResponse<B>, E>> for &&ResultType<Result<HttpResponse<B>, E>> {}
    impl<T> Hold<Result<T, Error>> for &ResultType<Result<T, Error>> {}
}

/// For every other result.
pub trait HoldNothing<R> {
    /// Blocks for the debts, if there are any, and skips the wait.
    fn hold(&self, result: R, debts: &Debts) -> ControlFlow<R, NotHeld<R>> {
        debts.block();
        ControlFlow::Break(result)
    }
}

impl<R> HoldNothing<R> for ResultType<R> {}
