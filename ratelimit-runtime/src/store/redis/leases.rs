//! The leases of all budgets, in a bounded table.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use dashmap::DashMap;
use dashmap::mapref::one::RefMut;

use super::lease::{Lease, Renewal};
use crate::model::key::Budget;
use crate::model::operation::{Answer, Charge, Operation, Receipt};
use crate::model::time::Micros;

/// Budgets beyond this are decided by Redis, call by call, until some lease falls idle.
const MAX_LEASES: usize = 32_768;

pub(crate) struct Leases {
    /// By [`Budget::id`], which keeps the table in the CPU's cache. Should two ids collide, the
    /// second budget goes without a lease.
    table: DashMap<u64, Box<Lease>, foldhash::fast::RandomState>,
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
        if let Some(mut lease) = self.table.get_mut(&charge.budget.id) {
            return lease.spend(charge, now);
        }
        self.spend_from_new(charge, now)
    }

    #[cold]
    fn spend_from_new(&self, charge: &Charge, now: Micros) -> (Option<Answer>, Option<Renewal>) {
        if self.len() >= MAX_LEASES {
            return (None, None);
        }
        let mut lease = self.table.entry(charge.budget.id).or_insert_with(|| {
            self.len.fetch_add(1, Ordering::Relaxed);
            Box::new(Lease::new(charge, now))
        });
        lease.spend(charge, now)
    }

    /// Returns false if no lease took the permits, so the caller must refund them.
    pub fn receive(&self, budget: &Budget, answer: &Answer, sent: Micros) -> bool {
        self.of(budget)
            .is_some_and(|mut lease| lease.receive(answer, sent))
    }

    /// Returns false if no lease took the permits, so the caller must refund them.
    pub fn put_back(&self, charge: &Charge, receipt: Receipt) -> bool {
        self.of(&charge.budget)
            .is_some_and(|mut lease| lease.put_back(charge.cost, receipt))
    }

    /// Notes a debt, and returns whether it leaves no room for the permits that are leased.
    pub fn is_overdrawn_by(&self, debt: &Charge) -> bool {
        self.of(&debt.budget)
            .is_some_and(|mut lease| lease.is_overdrawn_by(debt.cost))
    }

    /// Takes all permits out of a lease, and returns their refunds.
    pub fn empty(&self, budget: &Budget) -> Vec<Operation> {
        self.of(budget)
            .map_or_else(Vec::new, |mut lease| lease.take_unspent(Micros::MAX))
    }

    /// Ends a lease at once, and returns the refunds for what it held.
    pub fn revoke(&self, budget: &Budget) -> Vec<Operation> {
        let Some((_, mut lease)) = self
            .table
            .remove_if(&budget.id, |_, lease| lease.is_for(budget))
        else {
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
            refunds.append(&mut lease.take_unspent(now));
            let is_idle = lease.is_idle(now);
            if is_idle {
                self.len.fetch_sub(1, Ordering::Relaxed);
            }
            !is_idle
        });
        refunds
    }

    fn of(&self, budget: &Budget) -> Option<RefMut<'_, u64, Box<Lease>>> {
        self.table
            .get_mut(&budget.id)
            .filter(|lease| lease.is_for(budget))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::quota::Algorithm;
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
}
