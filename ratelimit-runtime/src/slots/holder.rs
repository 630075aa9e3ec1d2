//! A few seconds of this process's calls on one budget of slots. It does no I/O.
//!
//! The store counts what a holder takes, and is told the running total of what it has released. A
//! holder stops taking at its first renewal, or when the fate of a call is in doubt. Once its last
//! call has been answered it is closed, and states both totals. `lua/slots.lua` is the other side.

use crate::model::operation::{Action, Charge};
use crate::model::time::Micros;

/// A holder's slots last for the rule's `per` after each report, which is a little over twice this.
pub(super) const RENEWAL: Micros = Micros::from_millis(4_500);
/// How soon a renewal that the store has not answered is sent again.
pub(super) const RETRY: Micros = Micros::SECOND;

#[derive(Default)]
pub(super) struct Holder {
    pub id: u64,
    /// The costs of the calls that the store has yet to answer.
    pub pending: u64,
    pub taken: u64,
    pub released: u64,
    pub renew_at: Micros,
    /// It takes no more calls.
    pub is_retired: bool,
    /// It took its slots in an outage, without asking.
    pub is_alone: bool,
    /// The store may have an entry for it.
    pub is_stored: bool,
}

/// A holder's totals, on their way to the store.
pub(crate) struct Report {
    pub action: Action,
    pub charge: Charge,
}

impl Holder {
    pub fn held(&self) -> u64 {
        self.taken - self.released
    }

    pub fn is_done(&self) -> bool {
        self.pending == 0 && self.held() == 0
    }

    pub fn is_closed(&self) -> bool {
        self.pending == 0 && (self.is_retired || self.held() == 0)
    }

    pub fn report(&self, charge: &Charge) -> Report {
        Report {
            action: Action::Report {
                released: self.released,
                taken: self.is_closed().then_some(self.taken),
            },
            charge: Charge {
                holder: self.id,
                cost: 0,
                ..*charge
            },
        }
    }
}
