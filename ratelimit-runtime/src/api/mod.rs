//! What users hold.

pub(crate) mod acquire;
pub(crate) mod administer;
pub(crate) mod admit;
pub(crate) mod alerts;
pub(crate) mod any;
pub(crate) mod claim;
pub(crate) mod concurrency;
pub mod control;
pub(crate) mod debts;
pub(crate) mod limiter;
pub(crate) mod permit;
pub(crate) mod plan;
pub(crate) mod slot;
pub mod testing;

pub(crate) type Outcome<T> = Result<T, crate::model::error::RateLimitError>;
