//! Reads the attributes and the function, without judging what they mean.

mod arguments;
mod fragments;
mod function;
mod future;
mod parameter;
mod statements;

pub use arguments::{Argument, Arguments, is_rate_limit, without_parentheses};
pub use function::{Body, Function};
pub use parameter::Parameter;
pub use statements::Statements;
