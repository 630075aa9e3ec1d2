//! What an error from Redis means for a batch.

use redis::RedisError;

use super::fault::says;
use crate::model::failure::{Cause, Fault};

/// A batch is safe to send again only if it was rejected before the script had written anything.
pub(super) enum Rejection {
    NoScript,
    Redirected(Redirection),
    /// The slot is migrating, and the keys are not all on one side.
    TryAgain,
    /// The server keeps a script to one slot.
    CrossSlot,
    Failed(Fault),
}

pub(super) struct Redirection {
    /// The `host:port` of the node that has the keys.
    pub target: String,
    /// It is an `ASK`, and the rest of the slot is still here.
    pub is_migrating: bool,
}

impl Rejection {
    /// Whether it shows that the server is not the only one, or acts as if it were not.
    pub fn is_about_slots(&self) -> bool {
        matches!(self, Self::Redirected(_) | Self::CrossSlot)
    }

    /// For when there is no way to follow it.
    pub fn into_fault(self) -> Fault {
        let detail = match self {
            Self::Failed(fault) => return fault,
            Self::NoScript => "NOSCRIPT",
            Self::TryAgain => "TRYAGAIN",
            Self::Redirected(_) => {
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
                | Cause::ReadOnly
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
        let detail = error.detail().unwrap_or_default();
        match error.code() {
            Some("NOSCRIPT") => Self::NoScript,
            Some("TRYAGAIN") => Self::TryAgain,
            Some(code @ ("MOVED" | "ASK")) => Self::Redirected(Redirection {
                target: detail.split(' ').nth(1).unwrap_or_default().to_owned(),
                is_migrating: code == "ASK",
            }),
            // Some endpoints put `ERR` before it.
            _ => match Fault::from(error) {
                fault if says(&fault, "CROSSSLOT") => Self::CrossSlot,
                fault => Self::Failed(fault),
            },
        }
    }
}
