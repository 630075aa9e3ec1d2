//! The accounts of a process, in bounded memory.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::account::Account;
use crate::model::key::Budget;
use crate::model::operation::Charge;
use crate::model::time::Micros;

/// How long a full shard waits between searches for room.
const SEARCH_INTERVAL: Micros = Micros::from_millis(100);

pub(super) struct Accounts {
    shards: Box<[Mutex<Shard>]>,
    per_shard: usize,
}

#[derive(Default)]
struct Shard {
    accounts: HashMap<Budget, Box<Account>>,
    /// At the last search for room: the limit that had the most accounts, and the time.
    largest: u64,
    searched: Micros,
}

impl Accounts {
    pub fn new(max_keys: usize) -> Self {
        let shards = (max_keys / 1_024).clamp(1, 64);
        Self {
            shards: (0..shards).map(|_| Mutex::default()).collect(),
            per_shard: max_keys.div_ceil(shards),
        }
    }

    /// Visits the budget's account, and opens it if need be. `None` if there is no room for it.
    pub fn open<T>(
        &self,
        charge: &Charge,
        now: Micros,
        visit: impl FnOnce(&mut Account) -> T,
    ) -> Option<T> {
        let mut shard = self.shard_of(&charge.budget).lock();
        if !shard.accounts.contains_key(&charge.budget)
            && !shard.has_room(charge, self.per_shard, now)
        {
            return None;
        }
        let account = (shard.accounts.entry(charge.budget))
            .or_insert_with(|| Box::new(Account::new(charge, fastrand::u64(..))));
        account.charge = Charge {
            lockout: &[],
            ..*charge
        };
        account.advance(now);
        Some(visit(account))
    }

    pub fn visit<T>(
        &self,
        budget: &Budget,
        now: Micros,
        visit: impl FnOnce(&mut Account) -> T,
    ) -> Option<T> {
        let mut shard = self.shard_of(budget).lock();
        let account = shard.accounts.get_mut(budget)?;
        account.advance(now);
        Some(visit(account))
    }

    fn shard_of(&self, budget: &Budget) -> &Mutex<Shard> {
        &self.shards[(budget.id >> 32) as usize % self.shards.len()]
    }
}

impl Shard {
    /// The limit with the most accounts pays for a full shard. The others may go on to twice the cap.
    fn has_room(&mut self, charge: &Charge, cap: usize, now: Micros) -> bool {
        if self.accounts.len() >= cap && self.searched + SEARCH_INTERVAL <= now {
            self.searched = now;
            self.make_room(cap, now);
        }
        let is_largest = charge.budget.name_id == self.largest;
        self.accounts.len()
            < if is_largest {
                cap
            } else {
                cap.saturating_mul(2)
            }
    }

    /// Frees up to a quarter of the shard, of the largest limit's budgets that have the most left.
    fn make_room(&mut self, cap: usize, now: Micros) {
        let mut counts = HashMap::<u64, usize>::default();
        for (budget, account) in &mut self.accounts {
            account.advance(now);
            *counts.entry(budget.name_id).or_default() += 1;
        }
        self.largest =
            (counts.into_iter().max_by_key(|&(_, count)| count)).map_or(0, |(name, _)| name);
        let mut spare: Vec<(u64, Budget)> = (self.accounts.iter())
            .filter_map(|(budget, account)| Some((account.worth()?, *budget)))
            .filter(|(worth, budget)| *worth == 0 || budget.name_id == self.largest)
            .collect();
        spare.sort_unstable_by_key(|(worth, _)| *worth);
        for (_, budget) in spare.iter().take(self.accounts.len() - cap / 4 * 3) {
            self.accounts.remove(budget);
        }
    }
}
