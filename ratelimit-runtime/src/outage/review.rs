//! While the store may lack usage that this process or the fleet knows of, its grants are checked.

use std::sync::Arc;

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
        self.sender.is_busy() || self.fleet.is_recovering()
    }

    /// Whether this process has to keep to its part of the budget.
    pub(super) fn holds_back(&self, charge: &Charge, now: Micros) -> bool {
        self.is_shared(charge) && !charge.rule.is_slots() && self.fleet.holds_back(charge, now)
    }

    /// Comes before a call goes to the store. It sends what the call must not overtake, and returns
    /// the limits on which a grant could only be given back.
    pub fn prepare(self: &Arc<Self>, store: &Store, limits: &[Resolved], asked: Subset) -> Subset {
        let now = self.clock.now();
        (asked.of(limits))
            .filter(|(_, Resolved { charge, .. })| {
                self.send_ahead(store, charge.budget.id);
                can_refuse(charge)
                    && self.holds_back(charge, now)
                    && self.visit(charge.budget.id, |one| one.is_beyond_part(charge, now))
                        == Some(true)
            })
            .map(|(index, _)| index)
            .collect()
    }

    /// The limits whose grants have no room, once the store has caught up on their budgets.
    pub async fn overdrawn(
        self: &Arc<Self>,
        store: &Store,
        limits: &[Resolved],
        asked: Subset,
        grants: &mut [Grant],
    ) -> Subset {
        let now = self.clock.now();
        let doubted: Subset = granted(limits, asked, grants)
            .filter(|&(index, charge)| {
                let doubts = self.visit(charge.budget.id, |one| {
                    one.doubts(charge, &grants[index].answer, now)
                });
                doubts == Some(true)
            })
            .map(|(index, _)| index)
            .collect();
        let catch_up =
            |(_, limit): (usize, &Resolved)| self.catch_up(store, limit.charge.budget.id);
        join_all(Vec::from_iter(doubted.of(limits).map(catch_up))).await;

        let (now, mut overdrawn) = (self.clock.now(), Subset::NONE);
        let granted: Subset = granted(limits, asked, grants)
            .map(|(index, _)| index)
            .collect();
        for (index, Resolved { charge, .. }) in granted.of(limits) {
            let answer = &mut grants[index].answer;
            self.visit(charge.budget.id, |record| {
                if doubted.contains(index) && !record.has_room_for(charge, answer, now) {
                    overdrawn = overdrawn | Subset::only(index);
                }
                answer.used = record.whole_usage(answer, now);
                answer.remaining = charge.rule.capacity.saturating_sub(answer.used);
            });
        }
        overdrawn
    }

    /// Counts the grants against this process's parts, and returns the limits that they exceed.
    pub fn beyond_parts(&self, limits: &[Resolved], asked: Subset, grants: &[Grant]) -> Subset {
        let now = self.clock.now();
        granted(limits, asked, grants)
            .filter(|(_, charge)| {
                self.holds_back(charge, now) && {
                    let division = self.division_of(charge);
                    self.visit(charge.budget.id, |one| {
                        one.keep_to_part(charge, division, now)
                    }) == Some(false)
                }
            })
            .map(|(index, _)| index)
            .collect()
    }
}

/// The rates among those `asked` that the store has granted, and that could have refused.
fn granted<'a>(
    limits: &'a [Resolved],
    asked: Subset,
    grants: &'a [Grant],
) -> impl Iterator<Item = (usize, &'a Charge)> {
    let charges = asked
        .of(limits)
        .map(|(index, limit)| (index, &limit.charge));
    charges.filter(|&(index, charge)| {
        let Grant {
            counted,
            decided_by,
            ..
        } = grants[index];
        counted && decided_by == DecidedBy::Redis && can_refuse(charge) && !charge.rule.is_slots()
    })
}
