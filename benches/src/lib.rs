//! The benchmark. `README.md` describes the method, and `RESULTS.md` holds the results.
//!
//! A [`Scenario`] pits several contestants against one load. Each turn of a contestant is a trial:
//! fresh [`worker`] processes make the calls while this one watches Redis. The [`report`] turns
//! the trials into tables and a chart.

mod callgrind;
mod figure;
mod holds;
mod job;
mod overrides;
pub mod report;
mod scenario;
pub mod scenarios;
mod steal;
mod store;
mod target;
mod trial;
pub mod worker;

pub use scenario::{Results, Scenario};
