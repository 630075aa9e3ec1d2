//! How a refusal becomes the function's return value.

use std::marker::PhantomData;
use std::ops::Deref;

use super::output::Output;
use crate::model::error::RateLimitError;

/// A return type that can carry a refusal.
#[diagnostic::on_unimplemented(
    message = "a rate-limited function cannot refuse a call by returning `{Self}`",
    label = "this return type cannot carry a `RateLimitError`",
    note = "return `Result<T, E>` where `E: From<RateLimitError>`,",
    note = "or add `fallback = |error| …` to make the value yourself,",
    note = "or add `http` if this is a web handler"
)]
pub trait FromRefusal {
    /// The value for a call that was refused.
    fn from_error(error: RateLimitError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<RateLimitError>> FromRefusal for Result<T, E> {
    #[inline]
    fn from_error(error: RateLimitError) -> Self {
        Err(error.into())
    }
}

/// The value of a function that has neither `fallback` nor `http`.
#[inline]
pub fn refuse<R: FromRefusal>(error: RateLimitError) -> R {
    R::from_error(error)
}

/// Calls a `fallback`. The bound gives a closure the types of its argument and its value.
#[inline]
pub fn fall_back<R>(
    _: Output<R>,
    error: RateLimitError,
    fallback: impl FnOnce(RateLimitError) -> R,
) -> R {
    fallback(error)
}

/// Tells an async `fallback` from a plain one by what it returns. `call` on the result resolves to
/// `AsyncFallback::call` if that is a future, and through `Deref` to `PlainFallback::call` if not.
#[inline]
pub fn kind_of<T>(_: &impl FnOnce(RateLimitError) -> T) -> AsyncFallback<T> {
    AsyncFallback(PhantomData)
}

/// See [`kind_of`].
pub struct AsyncFallback<T>(PhantomData<fn() -> T>);

impl<T: Future> AsyncFallback<T> {
    /// The fallback's own future.
    pub fn call(&self, fallback: impl FnOnce(RateLimitError) -> T, error: RateLimitError) -> T {
        fallback(error)
    }
}

impl<T> Deref for AsyncFallback<T> {
    type Target = PlainFallback;

    fn deref(&self) -> &PlainFallback {
        &PlainFallback
    }
}

/// See [`kind_of`].
pub struct PlainFallback;

impl PlainFallback {
    /// Calls the fallback only when polled: a future that held its value might not be `Send`.
    pub async fn call<T>(
        &self,
        fallback: impl FnOnce(RateLimitError) -> T,
        error: RateLimitError,
    ) -> T {
        fallback(error)
    }
}
