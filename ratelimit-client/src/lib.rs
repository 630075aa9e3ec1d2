//! Makes a fleet of processes one polite client of someone else's API.
//!
//! ```no_run
//! # #[cfg(feature = "reqwest")]
//! # async fn call(url: &str) -> Result<(), reqwest_middleware::Error> {
//! use ratelimit_client::{Cost, Priority, Provider};
//! use reqwest_middleware::ClientBuilder;
//!
//! let client = ClientBuilder::new(reqwest::Client::new()).with(Provider::new("maps")).build();
//! client.get(url).with_extension(Priority(1)).with_extension(Cost(1_200)).send().await?;
//! # Ok(()) }
//! ```
//!
//! A [`Provider`] learns the limits from the responses' headers, and shares them through the Redis
//! that [`ratelimit_runtime`] is configured with. The default feature `reqwest` makes it a
//! `reqwest_middleware::Middleware`, and the feature `tower` makes it a layer.
#![cfg_attr(not(any(feature = "reqwest", feature = "tower")), allow(dead_code))]

#[cfg(feature = "reqwest")]
mod middleware;
#[cfg(feature = "tower")]
mod service;

mod exchange;

mod budget;
mod provider;

mod body;
mod counts;
mod pool;
mod preset;
mod refill;
mod refusal;
mod time;

#[cfg(feature = "tower")]
pub use body::ResponseBody;
pub use provider::{Cost, Priority, Provider};
#[cfg(feature = "tower")]
pub use service::ProviderService;
