//! A call's place among those in flight.

use std::fmt;
use std::ops::Deref;

use smallvec::SmallVec;

use super::permit::Permit;

/// Holds a call's slots until it is dropped. It reads like the [`Permit`] of its first limit.
#[must_use = "a slot is freed as soon as it is dropped, so keep it in a variable while the call runs"]
pub struct Slot {
    first: Permit,
    others: Vec<Permit>,
}

impl Slot {
    pub(crate) fn new(first: Permit) -> Self {
        Self {
            first,
            others: Vec::new(),
        }
    }

    /// For the permits of a `SlotClaim`, which has at least one.
    pub(crate) fn of_stack(mut permits: SmallVec<[Permit; 2]>) -> Self {
        Self {
            first: permits.remove(0),
            others: permits.into_iter().collect(),
        }
    }

    /// Takes out the permits of the rate limits that were added with
    /// [`SlotClaim::and`](crate::SlotClaim::and), in their order, so that they can be settled.
    pub fn take_permits(&mut self) -> Vec<Permit> {
        let is_rate = |permit: &mut Permit| !permit.is_for_slots;
        self.others.extract_if(.., is_rate).collect()
    }
}

impl Deref for Slot {
    type Target = Permit;

    fn deref(&self) -> &Permit {
        &self.first
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let permits = [&self.first].into_iter().chain(&self.others);
        (permits.filter(|permit| permit.is_for_slots)).for_each(|permit| permit.send(0, None));
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Slot").field(&self.first).finish()
    }
}
