//! One process's part of a budget, which it spends without the store.

use smallvec::{SmallVec, smallvec};

use super::heard::Heard;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::store::memory::Ledger;

/// On a window longer than this, a part is paced unless what it divides is `FRESH`.
const LONG_WINDOW: Micros = Micros::from_millis(3_600_000);
pub(super) const FRESH: Micros = Micros::from_millis(60_000);

/// The budget's own algorithm counts it, under the quota divided by the number of processes.
pub(super) struct Part {
    ledger: Ledger,
    pub processes: u32,
    /// What it divides, which also sets its clock. Under `local` that is nothing.
    basis: Heard,
    pub is_local: bool,
    began: Micros,
    pub spent: u64,
    /// The costs of the calls that it has refused since it last admitted one.
    pub turned_away: u64,
}

impl Part {
    /// One of `processes` equal parts, which has as much room as that part of what is left.
    pub fn of(heard: &Heard, rule: &Rule, processes: u32, now: Micros) -> Self {
        let (shared, parts) = (rule.shared_between(processes), u64::from(processes));
        let in_part = |at| match heard.most_at(rule, at) {
            used if used > rule.capacity => shared.capacity + (used - rule.capacity) / parts,
            used => shared.capacity - (rule.capacity - used).div_ceil(parts),
        };
        let at = heard.store_time(now);
        let mut falls: SmallVec<[Micros; 2]> = smallvec![heard.ends];
        if rule.is_sliding() {
            falls.push(heard.eases_at);
            let slices = heard.own.iter().flat_map(|own| own.slices(rule));
            let used = slices.filter(|(_, permits)| *permits > 0);
            falls.extend(used.map(|(ends, _)| ends.end));
        }
        falls.retain(|fall| at < *fall && *fall <= heard.ends);
        falls.sort_unstable();

        // A stamp is rounded up to a slice, and these are to end when they do.
        let exact = Rule {
            slice: Micros(1),
            ..shared
        };
        let (mut ledger, mut used) = (Ledger::new(&shared), in_part(at));
        for fall in falls {
            let ended = used.saturating_sub(in_part(fall));
            ledger.owe(&exact, ended, Some(fall), at, fastrand::u64(..));
            used -= ended;
        }
        Self {
            ledger,
            processes,
            basis: Heard {
                own: None,
                ..*heard
            },
            is_local: false,
            began: now,
            spent: 0,
            turned_away: 0,
        }
    }

    /// Whether the fleet may have spent much that its basis does not show.
    pub fn is_guess(&self, now: Micros) -> bool {
        !self.is_local && (!self.basis.is_known || now > self.basis.received + FRESH)
    }

    /// Runs the action on the part alone. Strikes are for the whole budget to earn.
    pub fn apply(&mut self, action: Action, charge: &Charge, now: Micros) -> Answer {
        let charge = Charge {
            rule: charge.rule.shared_between(self.processes),
            lockout: &[],
            ..*charge
        };
        let at = self.basis.store_time(now);
        let answer = (self.ledger).apply(action, &charge, true, at, fastrand::u64(..));
        match action {
            Action::Take if answer.granted == 0 => {}
            Action::Take | Action::Owe => self.spent = self.spent.saturating_add(charge.cost),
            Action::Refund { amount, .. } => self.spent = self.spent.saturating_sub(amount),
            _ => {}
        }
        answer
    }

    pub fn owe(&mut self, charge: &Charge, permits: u64, now: Micros) {
        self.apply(Action::Owe, &charge.costing(permits), now);
    }

    pub fn used(&self, rule: &Rule, now: Micros) -> u64 {
        let rule = rule.shared_between(self.processes);
        self.ledger.used(&rule, self.basis.store_time(now))
    }

    /// How much more its pace allows for now, if it has one. A tenth of this process's share of the
    /// limit is free at once, and the rest comes evenly over the window.
    ///
    /// A process that has never reached the store rounds the tenth down. Otherwise every run of a
    /// short job would get a permit.
    pub fn paced_room(&self, rule: &Rule, has_reached_store: bool, now: Micros) -> Option<u64> {
        if rule.per <= LONG_WINDOW || !self.is_guess(now) {
            return None;
        }
        let processes = u64::from(self.processes);
        let share = rule.limit.div_ceil(processes);
        let tenth = match has_reached_store {
            true => rule.limit.div_ceil(10 * processes),
            false => rule.limit / (10 * processes),
        };
        let rest =
            u128::from(share - tenth) * u128::from((now - self.began).0) / u128::from(rule.per.0);
        let pace = tenth.saturating_add(rest.try_into().unwrap_or(u64::MAX));
        Some(pace.saturating_sub(self.spent))
    }
}
