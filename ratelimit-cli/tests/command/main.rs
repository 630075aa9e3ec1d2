//! Runs the `ratelimit` binary against real servers and a fleet in this process.

mod access;
mod changing;
mod conventions;
mod doctor;
mod kinds;
mod looking;
mod plans;
mod pty;
mod scene;
mod top;
mod truth;
