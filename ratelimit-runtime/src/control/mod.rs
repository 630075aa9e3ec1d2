//! What lets an operator see and steer a fleet: the overrides in force, and the sync that fetches
//! them and reports this process's statistics.

mod callers;
mod controller;
mod held_alerts;
mod news;
pub(crate) mod overrides;
pub(crate) mod plans;
pub(crate) mod record;
mod replica;
mod reply;
pub(crate) mod report;
mod sync;

pub(crate) use controller::Controller;
pub(crate) use held_alerts::HeldAlerts;
