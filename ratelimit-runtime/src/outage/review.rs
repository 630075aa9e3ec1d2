//! While the store may lack usage that this process or the fleet knows of, its grants are checked.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;

use super::Outage;
use super::policy::can_refuse;
use crate::model::call::{Grant, Resolved};
use crate::model::operation::Charge;
use crate::model::status::DecidedBy;
use crate::model::subset::Subset;
use crate::model::time::Micros;
use crate::store::Store;

impl Outage {
    /// False while the store is known to be up to date, as it nearly always is.
    #[inline]
    pub fn is_wary(&self) -> bool {
        self.is_sending.load(Ordering::Acquire) || self.fleet.is_recovering()
    }

    /// Whether this process has to keep to its part of the budget.
    pub(super) fn holds_back(&self, charge: &Charge, now: Micros) -> bool {
        self.is_shared(charge) && !charge.rule.is_slots() && self.fleet.holds_back(charge, now)
    }

    /// Comes before a call goes to the store. It sends what the call must not overtake, and returns
    /// the limits on which a grant could only be given back.
    pub fn prepare(self: &Arc<Self>, store: &Store, limits: &[Resolved], asked: Subset) -> Subset {
        let now = self.clock.now();
        select(limits, asked, |_, charge| {
            self.send_ahead(store, charge.budget.id);
            can_refuse(charge)
                && self.holds_back(charge, now)
                && self.visit(charge.budget.id, |one| one.is_beyond_part(charge, now))
        })
    }

    /// The limits whose grants have no room, once the store has caught up on their budgets.
    pub async fn overdrawn(
        self: &Arc<Self>,
        store: &Store,
        limits: &[Resolved],
        asked: Subset,
        grants: &mut [Grant],
    ) -> Subset {
        let (now, granted) = (self.clock.now(), granted(limits, asked, grants));
        let doubted = select(limits, granted, |index, charge| {
            self.visit(charge.budget.id, |one| {
                one.doubts(charge, &grants[index].answer, now)
            })
        });
        let catch_up = |index: usize| self.catch_up(store, limits[index].charge.budget.id);
        join_all(Vec::from_iter(doubted.indexes().map(catch_up))).await;

        let now = self.clock.now();
        select(limits, granted, |index, charge| {
            let answer = &mut grants[index].answer;
            self.visit(charge.budget.id, |record| {
                let is_overdrawn =
                    doubted.contains(index) && !record.has_room_for(charge, answer, now);
                answer.used = record.whole_usage(answer, now);
                answer.remaining = charge.rule.capacity.saturating_sub(answer.used);
                is_overdrawn
            })
        })
    }

    /// Counts the grants against this process's parts, and returns the limits that they exceed.
    pub fn beyond_parts(&self, limits: &[Resolved], asked: Subset, grants: &[Grant]) -> Subset {
        let now = self.clock.now();
        select(limits, granted(limits, asked, grants), |_, charge| {
            self.holds_back(charge, now)
                && self.visit(charge.budget.id, |one| {
                    one.count_in_part(charge, self.division_of(charge), now)
                })
        })
    }
}

/// The rates among those `asked` that the store has granted, and that could have refused.
fn granted(limits: &[Resolved], asked: Subset, grants: &[Grant]) -> Subset {
    select(limits, asked, |index, charge| {
        let is_by_store = grants[index].counted && grants[index].decided_by == DecidedBy::Redis;
        is_by_store && can_refuse(charge) && !charge.rule.is_slots()
    })
}

fn select(
    limits: &[Resolved],
    among: Subset,
    mut is_one: impl FnMut(usize, &Charge) -> bool,
) -> Subset {
    (among
        .indexes()
        .filter(|&index| is_one(index, &limits[index].charge)))
    .collect()
}
