//! Keeps a function from returning before Redis has the debts that its body settled. The process
//! may be frozen or killed straight afterwards.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::ControlFlow;

use crate::api::pending::Pending;
use crate::api::permit::Permit;

/// The debts of one call.
pub struct Debts(Pending);

impl Debts {
    /// None so far.
    #[inline]
    pub fn none() -> Self {
        Self(Pending::new())
    }

    /// Has the permit report its debt here.
    #[inline]
    pub fn watch(&self, mut permit: Permit) -> Permit {
        permit.debts = Some(self.0);
        permit
    }

    /// Waits for those that have been settled so far.
    pub fn arrived(self) -> impl Future<Output = ()> + Send {
        self.0.arrived()
    }

    /// For a function that is not async, however it is left.
    #[inline]
    pub fn awaited_on_drop(self) -> impl Sized {
        Blocking(self.0)
    }
}

struct Blocking(Pending);

impl Drop for Blocking {
    fn drop(&mut self) {
        self.0.block();
    }
}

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
        debts.0.block();
        ControlFlow::Break(result)
    }
}

impl<R> HoldNothing<R> for ResultType<R> {}
