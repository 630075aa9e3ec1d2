//! Reads the attributes and the function, without judging what they mean.

mod arguments;
mod function;
mod future;

pub use arguments::{Argument, Arguments, is_rate_limit, ungrouped};
pub use function::{Body, Function, Parameter, Statements};
