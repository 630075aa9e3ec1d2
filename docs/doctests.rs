//! Compiles every Rust example in the README and the manual.

#[doc = include_str!("attribute.md")]
mod attribute {}

#[doc = include_str!("configuration.md")]
mod configuration {}

#[doc = include_str!("algorithms.md")]
mod algorithms {}

#[doc = include_str!("connecting.md")]
mod connecting {}

#[doc = include_str!("control.md")]
mod control {}

#[doc = include_str!("operations.md")]
mod operations {}

#[cfg(all(unix, feature = "axum"))]
#[doc = include_str!("processes.md")]
mod processes {}

#[cfg(feature = "web")]
#[doc = include_str!("providers.md")]
mod providers {}

#[cfg(feature = "plans")]
#[doc = include_str!("plans.md")]
mod plans {}

#[doc = include_str!("recipes.md")]
mod recipes {}

#[cfg(all(feature = "axum", feature = "plans"))]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(feature = "openapi")]
#[doc = include_str!("web.md")]
mod web {}
