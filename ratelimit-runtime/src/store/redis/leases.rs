//! The leases of all budgets, in a bounded table.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use dashmap::mapref::one::RefMut;
use dashmap::{DashMap, Entry};
use once_cell::sync::Lazy;

use super::lease::{Lease, Renewal};
use super::portions::Portions;
use crate::model::key::Budget;
use crate::model::operation::{Answer, Charge, Operation};
use crate::model::time::Micros;

/// Budgets beyond this are decided by Redis, call by call, until some lease falls idle.
const MAX_LEASES: usize = 32_768;

pub(super) struct Leases {
    /// By [`Budget::id`], which keeps the table in the CPU's cache. Should two ids collide, the
    /// second budget goes without a lease.
    table: DashMap<u64, Box<Lease>, foldhash::fast::RandomState>,
    /// Permits that can be spent with nothing else falling due.
    pub(super) portions: Lazy<Portions>,
    /// The table's own `len` locks every shard.
    len: AtomicUsize,
    /// When the next sweep is due; `MAX` while there is nothing to sweep.
    sweep_at: AtomicU64,
}

impl Default for Leases {
    fn default() -> Self {
        Self {
            // Enough shards that a thread descheduled with one locked holds up few others.
            table: DashMap::with_hasher_and_shard_amount(Default::default(), 64),
            portions: Lazy::new(Portions::new),
            len: AtomicUsize::new(0),
            sweep_at: AtomicU64::new(u64::MAX),
        }
    }
}

impl Leases {
    fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn spend(&self, charge: &Charge, now: Micros) -> (Option<Answer>, Option<Renewal>) {
        match self.portions.spend(charge, now) {
            Some(answer) => (Some(answer), None),
            None => self.spend_from_lease(charge, now),
        }
    }

    #[inline(never)]
    fn spend_from_lease(&self, charge: &Charge, now: Micros) -> (Option<Answer>, Option<Renewal>) {
        let mut lease = match self.table.entry(charge.budget.id) {
            Entry::Occupied(entry) => entry.into_ref(),
            Entry::Vacant(_) if self.len() >= MAX_LEASES => return (None, None),
            Entry::Vacant(entry) => {
                self.len.fetch_add(1, Ordering::Relaxed);
                entry.insert(Box::new(Lease::new(charge, now)))
            }
        };
        // Another thread may have put out a new portion meanwhile. To recall that would send it here.
        if lease.is_lent_at(now)
            && let Some(answer) = self.portions.spend(charge, now)
        {
            return (Some(answer), None);
        }
        lease.recall(&self.portions);
        let spent = lease.spend(charge, now);
        lease.lend(&self.portions, now);
        spent
    }

    /// Ends a lease at once, and returns the refunds for what it held.
    pub fn revoke(&self, budget: &Budget) -> Vec<Operation> {
        // The portion goes first: another thread that finds no lease takes it that none can be spent.
        let removed = self.table.remove_if_mut(&budget.id, |_, lease| {
            lease.recall(&self.portions);
            lease.is_for(budget)
        });
        let Some((_, mut lease)) = removed else {
            return Vec::new();
        };
        self.len.fetch_sub(1, Ordering::Relaxed);
        lease.take_unspent(Micros::MAX)
    }

    /// Returns true if no sweep was planned, so the scheduler has to be told.
    pub fn start_sweeping(&self) -> bool {
        self.sweep_at.load(Ordering::SeqCst) == u64::MAX
            && self.sweep_at.swap(0, Ordering::SeqCst) == u64::MAX
    }

    /// Sweeps if it is time to, and says when it next will be. A large table is swept less often.
    pub fn sweep_if_due(&self, now: Micros) -> (Vec<Operation>, Micros) {
        let due = Micros(self.sweep_at.load(Ordering::SeqCst));
        if now < due {
            return (Vec::new(), due);
        }
        // A lease that is added from here on plans a sweep of its own.
        self.sweep_at.store(u64::MAX, Ordering::SeqCst);
        let refunds = self.sweep(now);
        let next = match self.len() as u64 {
            0 => Micros::MAX,
            keys => now + Micros(keys * 5).max(Micros::from_millis(10)),
        };
        self.sweep_at.fetch_min(next.0, Ordering::SeqCst);
        (refunds, next)
    }

    /// Drops the idle leases, and returns the refunds for all permits that have expired.
    pub fn sweep(&self, now: Micros) -> Vec<Operation> {
        let mut refunds = Vec::new();
        self.table.retain(|_, lease| {
            if lease.is_lent_at(now) {
                return true;
            }
            lease.recall(&self.portions);
            refunds.append(&mut lease.take_unspent(now));
            let is_idle = lease.is_idle(now);
            if is_idle {
                self.len.fetch_sub(1, Ordering::Relaxed);
            }
            !is_idle
        });
        refunds
    }

    /// The budget's lease, with all of its permits in it.
    pub fn of(&self, budget: &Budget) -> Option<RefMut<'_, u64, Box<Lease>>> {
        // A process without leases pays for no lock.
        if self.len() == 0 {
            return None;
        }
        let mut lease = (self.table.get_mut(&budget.id)).filter(|lease| lease.is_for(budget))?;
        lease.recall(&self.portions);
        Some(lease)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::key::Subject;
    use crate::model::quota::{Algorithm, Quota};
    use crate::store::redis::driver::ping_charge;

    #[test]
    fn a_flood_of_keys_stays_bounded_and_leaves_nothing_once_idle() {
        let leases = Leases::default();
        for subject in 0..50_000 {
            let call = ping_charge(subject, Algorithm::Counter).costing(1);
            leases.spend(&call, Micros::ZERO);
        }
        assert_eq!([leases.len(), leases.table.len()], [MAX_LEASES; 2]);
        leases.sweep(Micros::SECOND);
        assert_eq!([leases.len(), leases.table.len()], [0; 2]);
    }

    fn call(subject: u64) -> Charge {
        let rule = Quota::per_minute(1_000_000_000).rule().unwrap().unwrap();
        let budget = Budget::new("test", &Subject::of(subject), &rule, false);
        Charge::new(budget, rule, 1)
    }

    fn draw(leases: &Leases, call: &Charge, granted: u64, now: Micros) {
        let block = Answer {
            granted,
            retry_after: Micros::SECOND,
            reset_after: Micros::SECOND,
            ..Answer::default()
        };
        while (leases.spend(call, now).1).is_none_or(|renewal| renewal.request.is_none()) {}
        assert!(leases.of(&call.budget).unwrap().receive(&block, now));
    }

    #[test]
    fn nothing_is_spent_after_a_revocation_that_raced_with_another() {
        const KEYS: u64 = 10_000;
        let (leases, now) = (Leases::default(), Micros::SECOND);
        let calls: Vec<_> = (0..KEYS).map(call).collect();
        for call in &calls {
            draw(&leases, call, 1_000, now);
            assert!(leases.spend(call, now).0.is_some());
        }
        let spent_after_revoking = || {
            let is_spent = |call: &&Charge| {
                leases.revoke(&call.budget);
                leases.portions.spend(call, now).is_some()
            };
            calls.iter().filter(is_spent).count()
        };
        let spent = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(spent_after_revoking));
            threads.map(|one| one.join().unwrap())
        });
        assert_eq!(spent, [0; 4]);
    }

    #[test]
    fn threads_spend_and_give_back_exactly_what_was_leased() {
        let (leases, now) = (Leases::default(), Micros::SECOND);
        // So many leases do not all find a place for their portions.
        for (keys, granted) in [(1, 200_000), (30_000, 8)] {
            (0..keys).for_each(|key| draw(&leases, &call(key), granted, now));
            let spend = || {
                let calls = (0..keys * granted / 4).map(|number| call(number % keys));
                calls
                    .filter(|call| leases.spend(call, now).0.is_some())
                    .count() as u64
            };
            let spent: u64 = std::thread::scope(|scope| {
                let threads = [(); 3].map(|()| scope.spawn(spend));
                threads.into_iter().map(|one| one.join().unwrap()).sum()
            });
            let refunds = leases.sweep(Micros::MAX);
            let unspent: u64 = refunds.iter().map(|refund| refund.charges[0].cost).sum();
            assert_eq!(
                [spent, unspent],
                [keys * granted * 3 / 4, keys * granted / 4]
            );
        }
    }
}
