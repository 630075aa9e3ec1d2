//! What limits promise while their store works, through the public API.

mod bad_input;
mod batching;
mod children;
mod configuration;
mod control;
mod control_statistics;
mod deciding;
mod denials;
mod executors;
mod fleet;
mod flushing;
mod forking;
mod leases;
mod lockouts;
mod memory;
mod pauses;
mod quota_text;
mod sandbox;
mod settling;
mod shadow;
mod slots;
mod stores;
mod subscribers;
mod waiting;
