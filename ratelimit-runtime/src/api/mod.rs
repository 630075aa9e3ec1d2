//! What users hold.

pub(crate) mod acquire;
pub(crate) mod admit;
pub(crate) mod alerts;
pub(crate) mod any;
pub(crate) mod claim;
pub(crate) mod concurrency;
pub mod control;
pub(crate) mod limiter;
pub(crate) mod peek;
pub(crate) mod pending;
pub(crate) mod permit;
pub(crate) mod plan;
pub(crate) mod slot;
pub mod testing;
