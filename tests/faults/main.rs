//! What callers see when Redis, or the way to it, fails; and each way of reaching Redis.
//!
//! Every test starts its own servers. Each limiter has a runtime of its own, so two limiters behave
//! as two processes would.

mod again;
mod caller;
mod fleet;
mod journal;

mod access;
mod breaker;
mod cluster;
mod cluster_stacks;
mod control;
mod credentials;
mod delivery;
mod distance;
mod ending;
mod hung_shard;
#[cfg(feature = "lambda")]
mod lambda;
mod late_charges;
mod lost_grants;
mod migration;
mod outage;
mod overload;
mod pauses;
#[cfg(feature = "plans")]
mod plans;
mod refusals;
mod restored_usage;
mod restoring;
mod sentinel;
mod sharded;
mod shares;
mod standing;
mod starting;
#[cfg(feature = "tls")]
mod tls;
mod topologies;
mod urls;
