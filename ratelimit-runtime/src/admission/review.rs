//! A call that reaches the store just after an outage or a loss, when the store may not know all
//! that has been spent.

use super::Admission;
use super::unfinished::Call;
use crate::model::failure::Overload;
use crate::model::subset::Subset;
use crate::store::{Decision, Pending, Undecided};

impl Call<'_> {
    /// Sends ahead what the call must not overtake. Refuses it if this process has used up its part.
    pub(super) fn prepare(&self, pending: &Pending) -> Option<Decision> {
        let Admission { store, outage, .. } = self.admission;
        let beyond = outage.prepare(store, &self.limits, pending.limits());
        (!beyond.is_empty()).then(|| owed(beyond))
    }

    /// Decides whether the store's grants stand.
    pub(super) async fn review(&mut self, pending: &Pending) -> Decision {
        let (Admission { store, outage, .. }, asked) = (self.admission, pending.limits());
        let mut overdrawn = outage
            .overdrawn(store, &self.limits, asked, &mut self.grants)
            .await;
        if !overdrawn.is_empty() {
            // The store has caught up, so it can now refuse the call itself, with a true wait.
            for index in overdrawn.indexes() {
                (self.admission)
                    .give_back(&self.limits[index..=index], &mut self.grants[index..=index]);
            }
            let again = pending
                .for_limits(overdrawn)
                .since(self.admission.clock.now());
            match self.ask(&again).await {
                Decision::Granted => {}
                decision => return decision,
            }
            overdrawn = outage
                .overdrawn(store, &self.limits, overdrawn, &mut self.grants)
                .await;
        }
        if overdrawn.is_empty() {
            overdrawn = outage.beyond_parts(&self.limits, asked, &self.grants);
        }
        match overdrawn {
            Subset::NONE => Decision::Granted,
            limits => owed(limits),
        }
    }
}

/// Nobody knows how much of what the store shows is really left, so there is no wait to promise.
fn owed(limits: Subset) -> Decision {
    Decision::Undecided(Undecided::because(limits, Overload::LateCharge.into()))
}
