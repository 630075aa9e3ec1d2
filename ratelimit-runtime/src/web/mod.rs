//! Limits in front of HTTP and gRPC handlers.
//!
//! What a client is told is decided once, in `headers` and `refusal`, which `problem` and `grpc` spell;
//! who the client is, in `client_ip`. The modules named after a framework only translate into its types.

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
#[cfg(feature = "tonic")]
mod tonic;
#[cfg(feature = "tower")]
mod tower;

#[cfg(any(feature = "tonic", feature = "tower"))]
mod grpc;
#[cfg(any(feature = "axum", feature = "actix", feature = "tower"))]
mod holding;
#[cfg(any(feature = "axum", feature = "actix"))]
mod limited;
#[cfg(feature = "tower")]
mod opaque;
#[cfg(any(feature = "axum", feature = "actix", feature = "tower"))]
mod problem;

mod client_ip;
mod forwarded;
mod headers;
mod policy;
mod refusal;
mod settings;

#[cfg(feature = "tower")]
pub use self::tower::{RateLimitLayer, RateLimitService, RequestClaims};
pub use client_ip::{ClientIp, ClientIpError};
#[cfg(any(feature = "axum", feature = "actix"))]
pub use {headers::Headers, limited::Limited};
