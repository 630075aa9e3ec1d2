//! What decides while the store does not. A sandbox's outage runs the same code.

mod account;
mod accounts;
mod arrears;
mod known;
mod policy;

pub(crate) use policy::Outage;
