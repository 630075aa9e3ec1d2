//! Logs and metrics.

pub(crate) mod metrics;
mod reporter;
pub(crate) mod sample;
pub(crate) mod sketch;
pub(crate) mod tally;
pub(crate) mod warning;

pub(crate) use reporter::{catch_up, defer};
