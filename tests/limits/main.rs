//! What limits promise while their store works, through the public API.

mod alerts;
mod bad_input;
mod batching;
mod calendar;
mod children;
mod configuration;
mod control;
mod control_changes;
mod control_pages;
mod control_statistics;
mod deciding;
mod denials;
mod executors;
mod fleet;
mod flushing;
mod following;
mod forking;
mod leases;
mod lockouts;
mod memory;
mod order;
mod pauses;
#[cfg(feature = "plans")]
mod plans;
#[cfg(feature = "plans")]
mod plans_applied;
#[cfg(feature = "plans")]
mod plans_file;
mod quota_text;
mod sandbox;
mod scene;
mod settling;
mod shadow;
mod shares;
mod slots;
mod stores;
mod subscribers;
mod waiting;
