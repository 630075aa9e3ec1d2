//! The sliding log and the sliding window: at most the limit in any span of the window's length.

use std::collections::VecDeque;

use super::Usage;
use crate::model::quota::Rule;
use crate::model::time::Micros;

#[derive(Default)]
pub(super) struct Log {
    /// Oldest first, and none empty.
    slices: VecDeque<Slice>,
    total: u64,
}

/// The grants of one slice of time. They are stamped at its end, and count for a window from there.
struct Slice {
    stamp: Micros,
    count: u64,
}

impl Slice {
    fn ends(&self, rule: &Rule) -> Micros {
        self.stamp + rule.per
    }
}

impl FromIterator<(Micros, u64)> for Log {
    fn from_iter<I: IntoIterator<Item = (Micros, u64)>>(slices: I) -> Self {
        let slices = slices.into_iter().filter(|&(_, count)| count > 0);
        let slices: VecDeque<_> = slices
            .map(|(stamp, count)| Slice { stamp, count })
            .collect();
        Self {
            total: slices.iter().map(|slice| slice.count).sum(),
            slices,
        }
    }
}

impl Usage for Log {
    #[inline]
    fn used(&self, rule: &Rule, now: Micros) -> u64 {
        let ended = self
            .slices
            .iter()
            .take_while(|slice| slice.ends(rule) <= now);
        self.total - ended.map(|slice| slice.count).sum::<u64>()
    }

    #[inline]
    fn free_at(&self, rule: &Rule, now: Micros, target: u64) -> Micros {
        let mut left = self.total;
        let last_to_go = match self.slices.back() {
            Some(newest) if target < newest.count => Some(newest),
            _ => self.slices.iter().find(|slice| {
                left -= slice.count;
                left <= target
            }),
        };
        last_to_go.map_or(now, |slice| slice.ends(rule))
    }

    #[inline]
    fn advance(&mut self, rule: &Rule, now: Micros) {
        while let Some(oldest) = self.slices.front().filter(|slice| slice.ends(rule) <= now) {
            self.total -= oldest.count;
            self.slices.pop_front();
        }
    }

    #[inline]
    fn charge(&mut self, rule: &Rule, count: u64, spent_by: Micros) -> Micros {
        let stamp = Micros(spent_by.0.next_multiple_of(rule.slice.0));
        self.total += count;
        match self.slices.back_mut() {
            Some(newest) if newest.stamp == stamp => newest.count += count,
            // A lease or a debt was stamped ahead of this call.
            Some(newest) if newest.stamp > stamp => {
                match self
                    .slices
                    .binary_search_by_key(&stamp, |slice| slice.stamp)
                {
                    Ok(index) => self.slices[index].count += count,
                    Err(index) => self.slices.insert(index, Slice { stamp, count }),
                }
            }
            _ => self.slices.push_back(Slice { stamp, count }),
        }
        stamp
    }

    fn refund(&mut self, _: &Rule, _: u64, amount: u64, stamp: Micros) {
        if let Ok(index) = self
            .slices
            .binary_search_by_key(&stamp, |slice| slice.stamp)
        {
            let amount = amount.min(self.slices[index].count);
            self.total -= amount;
            self.slices[index].count -= amount;
            if self.slices[index].count == 0 {
                self.slices.remove(index);
            }
        }
    }
}
