//! Which limits this process calls, and how many others call each. `callers.lua` is the other side.

use foldhash::{HashMap, HashSet};

use super::report::checksum;
use crate::model::key::id_of;
use crate::model::time::Micros;
use crate::outage::Callers;
use crate::store::board::HISTORY;
use crate::telemetry::tally::{Outcome, Tallies};

/// How often a process says again which limits it calls, and looks whether that has changed.
const REGISTER_INTERVAL: Micros = Micros::from_millis(60_000);
const REVIEW_INTERVAL: Micros = Micros::from_millis(10_000);

#[derive(Default)]
pub(super) struct Registration {
    limits: HashMap<&'static str, Called>,
    review_at: Micros,
    /// The checksums that the board has for this process, and when it is to have them again.
    registered: String,
    pub renew_at: Micros,
    /// The board's number of callers, by the checksum of a limit's name.
    totals: HashMap<String, u32>,
}

struct Called {
    checksum: String,
    calls: u64,
    at: Micros,
}

impl Registration {
    /// The checksums of the limits that have been called lately, if the board is to be told.
    pub fn offer(&mut self, tallies: &Tallies, now: Micros) -> Option<String> {
        let count = tallies.iter().count();
        if now < self.review_at.min(self.renew_at) && count == self.limits.len() {
            return None;
        }
        self.review_at = now + REVIEW_INTERVAL;
        let mut list = String::from(if count > 0 { "*" } else { "* ?" });
        for tally in tallies.iter() {
            let calls = Outcome::ALL.iter().map(|&one| tally.calls(one)).sum();
            let called = self.limits.entry(tally.name).or_insert_with(|| Called {
                checksum: checksum(tally.name),
                calls,
                at: now,
            });
            if called.calls != calls {
                (called.calls, called.at) = (calls, now);
            }
            if now < called.at + HISTORY {
                list.extend([" ", &called.checksum]);
            }
        }
        (list != self.registered || now >= self.renew_at).then_some(list)
    }

    pub fn confirm(&mut self, offered: String, now: Micros) {
        (self.registered, self.renew_at) = (offered, now + REGISTER_INTERVAL);
    }

    pub fn hear_totals(&mut self, totals: &str) {
        let read = |total: &str| {
            let (checksum, count) = total.split_once('=')?;
            Some((checksum.to_owned(), count.parse().ok()?))
        };
        self.totals = totals.split(' ').filter_map(read).collect();
    }

    /// Those that have only just started, and the `older` ones of version 0.1, may call any limit.
    pub fn callers(&self, live: u32, older: u32) -> Callers {
        let total = |checksum: &str| self.totals.get(checksum).copied().unwrap_or_default();
        let registered: HashSet<&str> = self.registered.split(' ').collect();
        let unknown = total("?") + older;
        let of_limit = (self.limits.iter())
            .filter(|(_, called)| registered.contains(called.checksum.as_str()))
            .map(|(name, called)| (id_of(name.as_bytes()), total(&called.checksum) + unknown));
        Callers {
            live,
            of_any: total("*") + older,
            of_limit: of_limit.collect(),
        }
    }
}
