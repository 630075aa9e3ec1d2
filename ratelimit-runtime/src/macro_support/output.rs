//! Type inference for the code that needs a function's result: `fallback`, `refund_if` and `http`.

use std::marker::PhantomData;
use std::ops::ControlFlow;

/// Stands for the return type that the user declared, which generated code cannot always spell.
pub struct Output<R>(PhantomData<fn() -> R>);

impl<R> Clone for Output<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Output<R> {}

impl<R> Output<R> {
    /// Leaves `R` to be inferred.
    #[inline]
    pub fn unknown() -> Self {
        Self(PhantomData)
    }

    /// Always `None`. Returning what it holds makes `R` the type of the enclosing function or block.
    #[inline]
    pub fn never(self) -> Option<R> {
        None
    }

    /// Runs a body. As `FnOnce` it may return what it borrows from its arguments.
    #[inline]
    pub fn of(self, body: impl FnOnce() -> R) -> R {
        body()
    }
}

/// Applies a `refund_if`. The bound gives a closure the type of its argument.
#[inline]
pub fn holds<R>(result: &R, predicate: impl FnOnce(&R) -> bool) -> bool {
    predicate(result)
}

/// The `?` operator, for a function that returns `R` inside `Limited`.
#[diagnostic::on_unimplemented(
    message = "`?` cannot pass `{Self}` on from a handler that returns `{R}`",
    label = "the handler's body could not use this `?` either"
)]
pub trait Branch<R> {
    /// What `?` gives when it does not return.
    type Value;

    /// That value, or the function's.
    fn branch(self) -> ControlFlow<R, Self::Value>;
}

impl<V, E, T, F: From<E>> Branch<Result<T, F>> for Result<V, E> {
    type Value = V;

    fn branch(self) -> ControlFlow<Result<T, F>, V> {
        match self {
            Ok(value) => ControlFlow::Continue(value),
            Err(error) => ControlFlow::Break(Err(error.into())),
        }
    }
}

impl<V, T> Branch<Option<T>> for Option<V> {
    type Value = V;

    fn branch(self) -> ControlFlow<Option<T>, V> {
        self.map_or(ControlFlow::Break(None), ControlFlow::Continue)
    }
}

/// What a `?` in such a function becomes.
#[inline]
pub fn branch<R, B: Branch<R>>(_: Output<R>, operand: B) -> ControlFlow<R, B::Value> {
    operand.branch()
}
