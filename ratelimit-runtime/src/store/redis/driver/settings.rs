//! What the driver's handle and its tasks share.

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;

use super::{Lane, Options};
use crate::model::failure::Cause;
use crate::model::key::{Budget, Subject};
use crate::model::operation::Charge;
use crate::model::quota::{Algorithm, Rule};
use crate::model::time::{Micros, SteadyClock};
use crate::store::redis::endpoint::Servers;
use crate::store::redis::transport::Reclaim;

pub(super) struct Settings {
    pub servers: Servers,
    pub prefix: String,
    pub timeout: Micros,
    pub queue_capacity: usize,
    pub clock: SteadyClock,
    pub reclaim: Option<Reclaim>,
    outages: [AtomicCell<Option<Cause>>; 2],
    pub ping_subjects: Mutex<Vec<u32>>,
}

impl Settings {
    pub fn new(
        servers: Servers,
        options: Options,
        clock: SteadyClock,
        reclaim: Option<Reclaim>,
    ) -> Self {
        Self {
            servers,
            prefix: options.prefix,
            timeout: options.timeout,
            queue_capacity: options.queue_capacity,
            reclaim,
            clock,
            outages: Default::default(),
            ping_subjects: Mutex::new(vec![0]),
        }
    }

    /// Set while the breaker of the only node is open, which spares callers the hop to the task.
    /// Each lane has its own: one whose runtime stands idle could never take it back.
    pub fn outage(&self, lane: Lane) -> &AtomicCell<Option<Cause>> {
        &self.outages[lane as usize]
    }

    pub fn is_cluster(&self) -> bool {
        #[cfg(feature = "cluster")]
        if let crate::store::redis::endpoint::Layout::Cluster { .. } = self.servers.layout {
            return true;
        }
        false
    }

    /// A connection takes several round trips, so it gets longer than one call may have. The calls
    /// that wait for it still keep their own deadlines.
    pub fn connect_timeout(&self) -> Micros {
        self.timeout.max(Micros::SECOND)
    }
}

/// A budget that exists only to be written and deleted. Its subject picks its Cluster slot.
pub(crate) fn ping_charge(subject: u32, algorithm: Algorithm) -> Charge {
    let rule = Rule {
        algorithm,
        per: Micros::SECOND,
        limit: 3,
        capacity: 3,
        slice: Micros::MILLISECOND,
    };
    let subject = Subject::of(subject);
    Charge {
        budget: Budget::new("ratelimit-ping", subject, &rule, false),
        rule,
        cost: 0,
        enforced: true,
    }
}
