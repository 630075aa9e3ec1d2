//! How the outage policy learns what a store has said.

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

    /// How many permits this process admitted in an outage that the answer to a request made at
    /// `sent` does not count. The store may have granted them again.
    fn uncharged(&self, charge: &Charge, answer: &Answer, sent: Micros, now: Micros) -> u64;

    /// The store has not confirmed this refund, debt or reset.
    fn unsettled(&self, action: Action, charge: &Charge, failure: Failure, now: Micros);
}
