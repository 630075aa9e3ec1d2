//! How a process's records learn what a store has said.

use crate::model::failure::Failure;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::time::Micros;

/// It may be called on the driver's task, so it must be quick.
pub(crate) trait Listener: Send + Sync {
    /// The store gave this answer at some time from `sent` to `received`.
    fn answered(
        &self,
        action: Action,
        charge: &Charge,
        answer: &Answer,
        sent: Micros,
        received: Micros,
    );

    /// A store that cannot fail gave this answer, which matters only for the charge's alerts.
    fn measured(&self, action: Action, charge: &Charge, answer: &Answer, now: Micros);

    /// The store has not confirmed this refund, debt or reset.
    fn unsettled(&self, action: Action, charge: &Charge, failure: Failure, now: Micros);

    /// There is a new connection, perhaps to a server that has started from an older copy.
    fn connected(&self, now: Micros);

    /// False while the store may be granting permits that have been spent already.
    fn may_lease(&self, charge: &Charge, now: Micros) -> bool;

    /// The store has granted a call too late. True if the outage policy admitted it meanwhile, so
    /// that the charge has to stand.
    fn has_admitted(&self, charge: &Charge) -> bool;
}
