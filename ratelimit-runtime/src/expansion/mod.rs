//! What the attribute's expansion calls. None of it is public API.

mod call;

pub use call::{check, check_blocking, claim, cost, permit};
