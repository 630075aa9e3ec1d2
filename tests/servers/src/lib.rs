//! Real Redis servers on free loopback ports, and the faults that befall them.
//!
//! `REDIS_SERVER` names the binary to run; the default is `redis-server` from the `PATH`.
//! `NUTCRACKER` and `KVROCKS` do the same for those two. Whatever goes wrong here is a panic, since the caller
//! is a test that cannot go on.

#[cfg(feature = "tls")]
mod certificates;
mod cluster;
mod delay;
mod nutcracker;
mod patience;
mod port;
mod process;
mod program;
mod proxy;
mod sentinel;
mod server;

#[cfg(feature = "tls")]
pub use certificates::Certificates;
pub use cluster::Cluster;
pub use nutcracker::Nutcracker;
pub use patience::{repeat_until, wait_until};
pub use proxy::Proxy;
pub use sentinel::Sentinel;
pub use server::Server;
