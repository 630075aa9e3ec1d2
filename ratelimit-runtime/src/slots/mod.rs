//! The slots that this process holds, for limits on calls in flight. It does no I/O: whatever the
//! store has to be told comes back as a [`Report`].

mod holder;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Waker;

use dashmap::DashMap;
use smallvec::SmallVec;

pub(crate) use self::holder::Report;
use self::holder::{Holder, RENEWAL, RETRY};
use crate::model::operation::{Answer, Charge, Receipt};
use crate::model::random_id;
use crate::model::time::Micros;

/// A holder's id is its process's times this, and a serial number from 1.
const HOLDERS: u64 = 1 << 26;
const SWEEP_INTERVAL: Micros = Micros::from_millis(250);

pub(crate) struct Holdings {
    /// By budget id. An entry lasts only as long as a call holds or asks for a slot.
    budgets: DashMap<u64, Holding, foldhash::fast::RandomState>,
    process: u64,
    serial: AtomicU64,
    is_sweeping: AtomicBool,
    sweep_at: AtomicU64,
    scheduler: Waker,
}

struct Holding {
    charge: Charge,
    /// Only the last can be open.
    holders: SmallVec<[Holder; 1]>,
}

/// What became of a call that asked the store for slots.
#[derive(Clone, Copy)]
pub(crate) enum Fate {
    Granted,
    Refused,
    /// It failed or was cancelled, and the store may have granted it.
    Unknown,
}

impl Holdings {
    pub fn new(scheduler: Waker) -> Self {
        let random = random_id();
        Self {
            budgets: DashMap::with_hasher_and_shard_amount(Default::default(), 64),
            process: (random % (HOLDERS - 1) + 1) * HOLDERS,
            serial: AtomicU64::new(random >> 32),
            is_sweeping: AtomicBool::new(false),
            sweep_at: AtomicU64::new(0),
            scheduler,
        }
    }

    /// Notes a call that is about to ask the store, and returns its holder.
    pub fn ask(&self, charge: &Charge, now: Micros) -> u64 {
        self.with_holding(charge, |holding| {
            let open = match holding.holders.last_mut() {
                Some(holder) if !holder.is_retired => holder,
                _ => self.add_holder(holding, now),
            };
            open.pending += charge.cost;
            open.id
        })
    }

    /// Follows every `ask`.
    pub fn answered(&self, charge: &Charge, fate: Fate) -> Option<Report> {
        self.with_holder(charge, charge.holder, |holder| {
            holder.pending = holder.pending.saturating_sub(charge.cost);
            match fate {
                Fate::Granted => {
                    holder.taken += charge.cost;
                    holder.is_stored = true;
                }
                Fate::Refused => {}
                Fate::Unknown => (holder.is_stored, holder.is_retired) = (true, true),
            }
            holder.is_closed()
        })
    }

    /// Takes slots without the store, if this process then holds at most `most`. The store hears
    /// of them as soon as it is back.
    pub fn take_alone(&self, charge: &Charge, most: u64, now: Micros) -> Answer {
        let answer = self.with_holding(charge, |holding| {
            let mut used: u64 = holding.holders.iter().map(Holder::held).sum();
            let mut receipt = Receipt::default();
            let granted = used.saturating_add(charge.cost) <= most;
            if granted {
                let holder = match holding.holders.last_mut() {
                    Some(holder) if holder.is_alone => holder,
                    _ => {
                        // Only the last holder may be open.
                        for holder in &mut holding.holders {
                            holder.is_retired = true;
                        }
                        self.add_holder(holding, now)
                    }
                };
                (holder.taken, holder.renew_at) = (holder.taken + charge.cost, now);
                (holder.is_alone, holder.is_retired, holder.is_stored) = (true, true, true);
                (receipt.generation, used) = (holder.id, used + charge.cost);
            }
            Answer {
                granted: granted.into(),
                remaining: most.min(charge.rule.capacity).saturating_sub(used),
                used,
                receipt,
                ..Answer::default()
            }
        });
        (self.budgets).remove_if(&charge.budget.id, |_, holding| holding.holders.is_empty());
        answer
    }

    /// The slots that this process holds, `with_pending` those that it has asked for.
    pub fn held(&self, charge: &Charge, with_pending: bool) -> u64 {
        let held = |one: &Holder| one.held() + if with_pending { one.pending } else { 0 };
        (self.budgets.get(&charge.budget.id))
            .map_or(0, |holding| holding.holders.iter().map(held).sum())
    }

    pub fn release(&self, charge: &Charge, holder: u64) -> Option<Report> {
        self.with_holder(charge, holder, |holder| {
            holder.released = (holder.released + charge.cost).min(holder.taken);
            true
        })
    }

    /// Gives up every slot, and those that are being asked for.
    pub fn release_all(&self) -> Vec<Report> {
        let mut reports = Vec::new();
        self.budgets.retain(|_, holding| {
            for holder in &mut holding.holders {
                (holder.released, holder.pending) = (holder.taken, 0);
                reports.push(holder.report(&holding.charge));
            }
            false
        });
        reports
    }

    /// The store has taken in a report of a closed holder, which was sent at `sent`.
    pub fn renewed(&self, charge: &Charge, sent: Micros) {
        self.with_holder(charge, charge.holder, |holder| {
            holder.renew_at = sent + RENEWAL;
            false
        });
    }

    /// The renewals that are due, and when to come back. Many that fall due together are spread over
    /// two seconds, unless `all_at_once`.
    pub fn renewals(&self, now: Micros, all_at_once: bool) -> (Vec<Report>, Micros) {
        let due = Micros(self.sweep_at.load(Ordering::Relaxed));
        if !self.is_sweeping.load(Ordering::SeqCst) {
            return (Vec::new(), Micros::MAX);
        } else if now < due && !all_at_once {
            return (Vec::new(), due);
        }
        // A budget that is added from here on wakes the scheduler itself.
        self.is_sweeping.store(false, Ordering::SeqCst);
        let (budgets, mut reports) = (self.budgets.len(), Vec::new());
        let most = if all_at_once {
            usize::MAX
        } else {
            2_048 + budgets / 8
        };
        for mut holding in self.budgets.iter_mut() {
            let Holding { charge, holders } = &mut *holding;
            for holder in holders.iter_mut().filter(|holder| holder.renew_at <= now) {
                if reports.len() < most {
                    (holder.is_retired, holder.renew_at) = (true, now + RETRY);
                    reports.push(holder.report(charge));
                }
            }
        }
        if budgets == 0 {
            return (reports, Micros::MAX);
        }
        self.is_sweeping.store(true, Ordering::SeqCst);
        self.sweep_at
            .store((now + SWEEP_INTERVAL).0, Ordering::Relaxed);
        (reports, now + SWEEP_INTERVAL)
    }

    fn add_holder<'a>(&self, holding: &'a mut Holding, now: Micros) -> &'a mut Holder {
        let serial = self.serial.fetch_add(1, Ordering::Relaxed) % (HOLDERS - 1) + 1;
        let index = holding.holders.len();
        holding.holders.push(Holder {
            id: self.process + serial,
            renew_at: now + RENEWAL,
            ..Holder::default()
        });
        &mut holding.holders[index]
    }

    fn with_holding<T>(&self, charge: &Charge, visit: impl FnOnce(&mut Holding) -> T) -> T {
        let new = || Holding {
            charge: *charge,
            holders: SmallVec::new(),
        };
        let result = visit(&mut self.budgets.entry(charge.budget.id).or_insert_with(new));
        if !self.is_sweeping.load(Ordering::SeqCst)
            && !self.is_sweeping.swap(true, Ordering::SeqCst)
        {
            self.scheduler.wake_by_ref();
        }
        result
    }

    /// `change` returns whether the store has to be told. A holder that is done is forgotten.
    fn with_holder(
        &self,
        charge: &Charge,
        id: u64,
        change: impl FnOnce(&mut Holder) -> bool,
    ) -> Option<Report> {
        let mut report = None;
        self.budgets.remove_if_mut(&charge.budget.id, |_, holding| {
            if let Some(index) = holding.holders.iter().rposition(|holder| holder.id == id) {
                let holder = &mut holding.holders[index];
                report =
                    (change(holder) && holder.is_stored).then(|| holder.report(&holding.charge));
                if holder.is_done() {
                    holding.holders.remove(index);
                }
            }
            holding.holders.is_empty()
        });
        report
    }
}
