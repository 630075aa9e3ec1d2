//! What an error from Redis means for a batch.

use redis::RedisError;

use super::fault::describe;
use crate::model::failure::{Cause, Fault};

/// Every variant but `Failed` is sent before the script has written anything, so those batches,
/// and only those, are safe to send again.
pub(super) enum Rejection {
    NoScript,
    /// The server has been demoted, and a new connection may find its successor.
    ReadOnly(Fault),
    /// The slot belongs to the node at this `host:port`.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Moved(String),
    /// The slot is migrating, and these keys are at this `host:port`.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Ask(String),
    /// The slot is migrating, and the keys are not all on one side.
    TryAgain,
    Failed(Fault),
}

impl Rejection {
    /// A script that fails half-way keeps what it has written.
    pub fn may_have_run(&self) -> bool {
        let Self::Failed(fault) = self else {
            return false;
        };
        !matches!(
            fault.cause,
            Cause::Password | Cause::OutOfMemory | Cause::Busy | Cause::Loading | Cause::NoPrimary
        )
    }
}

impl From<RedisError> for Rejection {
    fn from(error: RedisError) -> Self {
        let target = || {
            error
                .detail()
                .and_then(|detail| detail.split(' ').nth(1))
                .unwrap_or_default()
        };
        match (error.code(), describe(&error)) {
            (Some("NOSCRIPT"), _) => Self::NoScript,
            (Some("MOVED"), _) => Self::Moved(target().to_owned()),
            (Some("ASK"), _) => Self::Ask(target().to_owned()),
            (Some("TRYAGAIN"), _) => Self::TryAgain,
            (_, fault) if fault.cause == Cause::ReadOnly => Self::ReadOnly(fault),
            (_, fault) => Self::Failed(fault),
        }
    }
}
