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
    /// The server keeps a script to one slot.
    CrossSlot,
    Failed(Fault),
}

impl Rejection {
    #[cfg(feature = "cluster")]
    pub fn is_redirection(&self) -> bool {
        matches!(self, Self::Moved(_) | Self::Ask(_))
    }

    /// Whether it shows that the server is not the only one, or acts as if it were not.
    pub fn is_about_slots(&self) -> bool {
        matches!(self, Self::Moved(_) | Self::Ask(_) | Self::CrossSlot)
    }

    /// For when there is no way to follow it.
    pub fn into_fault(self) -> Fault {
        let detail = match self {
            Self::ReadOnly(fault) | Self::Failed(fault) => return fault,
            Self::NoScript => "NOSCRIPT",
            Self::TryAgain => "TRYAGAIN",
            Self::Moved(_) | Self::Ask(_) => {
                "the server is part of a Cluster: use a plain URL with no `topology` setting"
            }
            Self::CrossSlot => {
                "the server keeps a script to one slot: use a plain URL with no `topology` setting"
            }
        };
        Cause::Unexpected.because(detail)
    }

    /// A script that fails half-way keeps what it has written.
    pub fn may_have_run(&self) -> bool {
        let Self::Failed(fault) = self else {
            return false;
        };
        !matches!(
            fault.cause,
            Cause::Password
                | Cause::OutOfMemory
                | Cause::NoReplicas
                | Cause::CannotSave
                | Cause::Busy
                | Cause::Loading
                | Cause::NoPrimary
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
            // Some endpoints put `ERR` before it.
            (_, fault)
                if (fault.detail.as_ref()).is_some_and(|text| text.contains("CROSSSLOT")) =>
            {
                Self::CrossSlot
            }
            (_, fault) if fault.cause == Cause::ReadOnly => Self::ReadOnly(fault),
            (_, fault) => Self::Failed(fault),
        }
    }
}
