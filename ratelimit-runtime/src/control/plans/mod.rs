//! The plans that this process goes by: those that it was given, until the fleet has a later version.

mod follower;
mod transfer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::{ArcSwapOption, Guard};

pub(super) use self::follower::Follower;
pub(crate) use self::transfer::{Step, Transfer};
use crate::model::config_error::ConfigError;
use crate::model::plans::{Entry, Plans};

pub(crate) struct CurrentPlans {
    given: Option<Plans>,
    edition: ArcSwapOption<Edition>,
}

pub(crate) struct Edition {
    pub plans: Plans,
    /// For each entry, whether a call has used it lately.
    is_used: Box<[AtomicBool]>,
}

impl CurrentPlans {
    pub fn new(given: Option<Plans>) -> Self {
        Self {
            edition: ArcSwapOption::from_pointee(given.clone().map(Edition::new)),
            given,
        }
    }

    #[inline]
    pub fn edition(&self) -> Guard<Option<Arc<Edition>>> {
        self.edition.load()
    }

    pub fn plans(&self) -> Option<Plans> {
        self.edition().as_ref().map(|one| one.plans.clone())
    }

    /// Whether they came from the fleet, so that a process which starts anew would lack them.
    pub fn are_fetched(&self) -> bool {
        self.plans() != self.given
    }

    /// Fails if the fleet has other contents under the version that this process was given.
    pub fn check(&self) -> Result<(), ConfigError> {
        match (&self.given, self.plans()) {
            (Some(given), Some(own)) if given.version() == own.version() && *given != own => {
                Err(ConfigError::new(format_args!(
                    "the fleet has other plans under version {}, and those stay in force; raise \
                     the version of this process's plans",
                    own.version()
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Edition {
    fn new(plans: Plans) -> Self {
        let is_used = plans.entries().iter().map(|_| AtomicBool::new(false));
        Self {
            is_used: is_used.collect(),
            plans,
        }
    }

    /// Finds an entry for a call, by the ids of its plan's name and its limit's.
    #[inline]
    pub fn use_entry(&self, plan_id: u64, name_id: u64) -> Option<&Entry> {
        let at = self.plans.position(plan_id, name_id)?;
        if !self.is_used[at].load(Ordering::Relaxed) {
            self.is_used[at].store(true, Ordering::Relaxed);
        }
        Some(&self.plans.entries()[at])
    }
}
