//! What the attribute's expansion calls. None of it is public API.

mod call;
mod debts;
mod default_name;
mod function_path;
#[cfg(not(any(feature = "axum", feature = "actix")))]
mod no_framework;
mod output;
mod plan;
mod refusal;
mod skip;
mod values;

pub use crate::api::debts::Debts;
pub use call::{admit, admit_blocking, claim, cost, reset, shortcut, slot};
pub use debts::{Hold, HoldNothing, ResultType};
pub use default_name::DefaultName;
pub use output::{Output, branch, holds};
pub use plan::{Expansion, acquire_planned, admit_planned, block_on, plan};
pub use refusal::{fall_back, kind_of, refuse};
pub use skip::{is_charged, skipped};
pub use values::{anchor, formatted, permits, priority, quota, signed, slices, slots};

#[cfg(any(feature = "axum", feature = "actix"))]
pub use crate::web::{Headers, Limited};
#[cfg(not(any(feature = "axum", feature = "actix")))]
pub use no_framework::{Headers, Limited};
