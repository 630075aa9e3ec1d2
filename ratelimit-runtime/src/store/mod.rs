//! Where budgets are counted.

pub(crate) mod memory;
pub(crate) mod redis;
