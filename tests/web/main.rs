//! The web adapters, through real servers on loopback and real clients.
//!
//! Run with `cargo test --test web --features web`.

mod instance;
mod reply;
mod site;

mod actix_handlers;
mod axum_handlers;
mod balancers;
mod client_ip;
mod gateway;
mod grpc;
mod headers;
mod layer;
mod metrics;
mod on_redis;
#[cfg(feature = "openapi")]
mod openapi;
mod plans;
mod refusals;
mod streams;
