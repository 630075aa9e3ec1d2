//! What a sync says and hears about the fleet: who calls each limit, who has charged an outage,
//! which budgets have been reset, and whether Redis has lost data.

use foldhash::HashMap;

use super::report::checksum;
use crate::model::key::{Budget, id_of};
use crate::model::time::Micros;
use crate::outage::{Callers, Outage};
use crate::store::board::{HISTORY, Standing};
use crate::telemetry::metrics;
use crate::telemetry::tally::{Outcome, Tallies};

/// How often a process says again which limits it calls, and looks whether that has changed.
const REGISTER_INTERVAL: Micros = Micros::from_millis(60_000);
const REVIEW_INTERVAL: Micros = Micros::from_millis(10_000);
/// About so many syncs a second, in the whole fleet, check that the board has lost nothing.
const CHECKS: u32 = 8;
/// A process of version 0.1 leaves no trace of its refunds and resets. It counts as live this long.
const OLDER_LINGERS: Micros = Micros::from_millis(5_000);

#[derive(Default)]
pub(super) struct News {
    /// The store's time of the last change that has been heard of, and of this process's registration.
    seen: u64,
    registered_at: u64,
    limits: HashMap<&'static str, Called>,
    review_at: Micros,
    /// The limits that the board has for this process, and those that the sync under way brings.
    registered: String,
    offered: Option<String>,
    register_at: Micros,
    /// The board's number of callers, by the checksum of a limit's name.
    totals: HashMap<String, u32>,
    sent: Standing,
    /// The board may list this process as having permits to charge.
    pub is_owing: bool,
}

struct Called {
    checksum: String,
    calls: u64,
    at: Micros,
}

/// The line of a sync's reply that starts with `!`.
#[derive(Default)]
struct Head {
    changed_at: u64,
    registered_at: u64,
    older: u32,
    charged: u32,
    lost_at: Micros,
    is_wiped: bool,
    has_gap: bool,
    lacks_overrides: bool,
}

impl Head {
    fn parse(line: &str) -> Option<Self> {
        let words: Option<Vec<u64>> = line.split(' ').map(|word| word.parse().ok()).collect();
        let [
            changed_at,
            registered_at,
            older,
            charged,
            lost_at,
            wiped,
            gap,
            lacks,
        ] = *words?.first_chunk()?;
        Some(Self {
            changed_at,
            registered_at,
            older: older.try_into().ok()?,
            charged: charged.try_into().ok()?,
            lost_at: Micros(lost_at),
            is_wiped: wiped > 0,
            has_gap: gap > 0,
            lacks_overrides: lacks > 0,
        })
    }
}

/// What the controller has to do about a reply.
#[derive(Default)]
pub(super) struct Tasks {
    /// This process is to put the overrides back.
    pub lacks_overrides: bool,
    /// The budgets that another process has reset or resumed.
    pub freed: Vec<Budget>,
    /// The board has lost what this process told it.
    pub is_wiped: bool,
}

impl News {
    /// `witness` picks the identity of an override that the board must have.
    pub fn tell(
        &mut self,
        outage: &Outage,
        tallies: &Tallies,
        is_live: bool,
        witness: impl FnOnce() -> String,
        now: Micros,
    ) -> Standing {
        let limits = self.limits_called(tallies, now);
        let is_due = |limits: &String| *limits != self.registered || now >= self.register_at;
        self.offered = limits
            .filter(is_due)
            .or(self.offered.take())
            .filter(|_| is_live);
        let checks = fastrand::u32(..outage.fleet.live_processes()) < CHECKS;
        let uncharged = outage.uncharged(now);
        self.sent = Standing {
            seen: self.seen,
            registered_at: self.registered_at,
            uncharged: (uncharged > 0 || self.is_owing).then_some(uncharged),
            returned_at: outage.fleet.recovering_since().unwrap_or_default(),
            lost_at: outage.restoring.unreported_loss().unwrap_or_default(),
            restores: outage.restoring.is_awake(now),
            checks,
            limits: self.offered.clone().unwrap_or_default(),
            witness: if checks { witness() } else { String::new() },
            ..Standing::default()
        };
        self.is_owing |= uncharged > 0;
        self.sent.clone()
    }

    /// The checksums of the limits that have been called lately, if it is time to look.
    fn limits_called(&mut self, tallies: &Tallies, now: Micros) -> Option<String> {
        if now < self.review_at.min(self.register_at) && tallies.iter().count() == self.limits.len()
        {
            return None;
        }
        self.review_at = now + REVIEW_INTERVAL;
        let mut list = String::from(if tallies.iter().next().is_some() {
            "*"
        } else {
            "* ?"
        });
        for tally in tallies.iter() {
            let calls = Outcome::ALL
                .map(|outcome| tally.calls(outcome))
                .iter()
                .sum();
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
        Some(list)
    }

    /// Takes in a reply that was made at the store's time `at`. With `is_late` it lay unread while
    /// this process was stopped.
    pub fn hear(
        &mut self,
        outage: &Outage,
        reply: &str,
        (at, live): (Micros, u32),
        is_late: bool,
        now: Micros,
    ) -> Tasks {
        let lines = |mark: &'static str| {
            reply
                .lines()
                .filter_map(move |line| line.strip_prefix(mark))
        };
        let head = lines("! ").find_map(Head::parse).unwrap_or_default();
        let restoring = &outage.restoring;
        if !self.sent.returned_at.is_zero() {
            outage
                .fleet
                .note_charged(self.sent.returned_at, head.charged);
        }
        outage.fleet.note_answer(at, now);
        restoring.note_reported(self.sent.lost_at);
        self.is_owing = self.sent.uncharged.is_some_and(|permits| permits > 0);
        (self.seen, self.registered_at) = (head.changed_at, head.registered_at);
        if let Some(limits) = self.offered.take() {
            (self.registered, self.register_at) = (limits, now + REGISTER_INTERVAL);
        } else if head.is_wiped {
            self.register_at = Micros::ZERO;
        }
        if let Some(totals) = lines("# ").next() {
            let read = |total: &str| {
                let (checksum, count) = total.split_once('=')?;
                Some((checksum.to_owned(), count.parse().ok()?))
            };
            self.totals = totals.split(' ').filter_map(read).collect();
        }
        outage
            .fleet
            .count(live, self.callers(head.older), head.is_wiped, now);

        let freed = lines("> ")
            .filter_map(|line| outage.hear_announcement(line, now))
            .collect();
        if head.older > 0 {
            restoring.distrust_until(now + OLDER_LINGERS);
        }
        let has_slept = is_late || !self.sent.restores;
        if head.has_gap || (head.is_wiped && has_slept) {
            restoring.distrust_until(now);
            restoring.sweep(at);
        } else if head.is_wiped {
            restoring.note_wipe(at);
        }
        if !is_late {
            restoring.note_caught_up();
        }
        if !head.lost_at.is_zero() {
            restoring.note_loss(head.lost_at);
            metrics::last_loss(head.lost_at);
        }
        outage.watch(now);
        Tasks {
            lacks_overrides: head.lacks_overrides,
            freed,
            is_wiped: head.is_wiped,
        }
    }

    /// Those that have only just started, and those of version 0.1, may call any limit.
    fn callers(&self, older: u32) -> Callers {
        let total = |checksum: &str| self.totals.get(checksum).copied().unwrap_or_default();
        let registered: foldhash::HashSet<&str> = self.registered.split(' ').collect();
        let of_limit = (self.limits.iter())
            .filter(|(_, called)| registered.contains(called.checksum.as_str()))
            .map(|(name, called)| {
                (
                    id_of(name.as_bytes()),
                    total(&called.checksum) + total("?") + older,
                )
            });
        Callers {
            of_any: total("*") + older,
            of_limit: of_limit.collect(),
        }
    }
}
