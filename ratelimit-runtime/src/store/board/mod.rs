//! The board: what a store holds for the whole fleet besides budgets. That is the overrides and
//! their log, the live processes, statistics, the plans and the alerts. `lua/control/`
//! describes its records and replies.

mod memory;
mod memory_alerts;
mod redis;

pub(crate) use self::memory::MemoryBoard;
#[cfg(test)]
pub(crate) use self::redis::KEYS;
pub(super) use self::redis::run_on_redis;
use crate::model::alert::Crossing;
use crate::model::failure::Failure;
use crate::model::plans::{Head, Plans};
use crate::model::time::Micros;

/// Of blocks, and of all other overrides together.
pub(crate) const MAX_OVERRIDES: usize = 10_000;
/// The span of one record of counts, and how long those are kept.
pub(crate) const BUCKET: Micros = Micros::from_millis(5_000);
pub(crate) const HISTORY: Micros = Micros::from_millis(900_000);

pub(crate) enum BoardRequest {
    Sync {
        process: String,
        revision: Option<u64>,
        /// Where the last page of overrides ended. Empty unless more are to come.
        cursor: String,
        standing: Standing,
        statistics: Option<Statistics>,
    },
    /// Resets and resumes, a line each.
    Announce(Vec<String>),
    /// The overrides that a process obeys whose identities come `after` one, up to the `last`. Those
    /// are empty at either end.
    Restore {
        process: String,
        revision: u64,
        after: String,
        last: String,
        records: Vec<String>,
    },
    /// A span of zero ends the override.
    Change {
        identity: String,
        span: Micros,
        details: String,
        /// Where to look for overrides that have ended, as the last reply said.
        sweep_from: usize,
    },
    /// One page, as `read.lua` describes.
    Read {
        cursor: String,
        history: Micros,
        identities: Vec<String>,
    },
    Plans(PlansRequest),
    Alerts(AlertsRequest),
}

/// `plans.lua` describes these.
pub(crate) enum PlansRequest {
    Head,
    Use(Vec<(Micros, String)>),
    Get(Head, usize),
    Publish(Publication),
}

/// Writes one page of the plans. Once all are there, it commits them and logs that.
#[derive(Clone)]
pub(crate) struct Publication {
    pub plans: Plans,
    pub replaces: Option<Head>,
    pub page: usize,
    pub identity: String,
    pub details: String,
}

impl Publication {
    /// `None` if it commits.
    pub fn text(&self) -> Option<&String> {
        self.plans.pages().get(self.page)
    }
}

/// `alerts.lua` describes these.
pub(crate) enum AlertsRequest {
    Raise(Vec<Crossing>),
    Take,
    Hold(Vec<String>),
    Ack(String),
    Status,
}

/// How a process stands with the fleet. Its times are the store's, and zero if there is none.
#[derive(Clone, Default)]
pub(crate) struct Standing {
    /// False leaves the process out of the live ones.
    pub is_live: bool,
    /// The last news that it has heard.
    pub seen: u64,
    pub registered_at: u64,
    /// `None` if that is nothing, as the board knows.
    pub uncharged: Option<u64>,
    /// The end of an outage, to ask who has charged it.
    pub returned_at: Micros,
    pub lost_at: Micros,
    /// It may put back overrides.
    pub restores: bool,
    /// The board is to check that it still has this process's registration, and the override `witness`.
    pub checks: bool,
    pub witness: Option<String>,
    /// It has yet to fetch the board's plans.
    pub lacks_plans: bool,
    /// The limits to register it for, if that is due.
    pub limits: Option<String>,
}

/// What a process reports besides its heartbeat.
#[derive(Clone, Default)]
pub(crate) struct Statistics {
    /// By which the board knows a repeat.
    pub number: u64,
    pub met: String,
    pub subjects: String,
    /// For each limit, its calls by outcome since the last report.
    pub counts: Vec<(String, Vec<u64>)>,
    pub quotas: Vec<String>,
    /// Those of the quotas that are to be known for longer, and for how long.
    pub lasting: Vec<(Micros, String)>,
}

/// It may run on the driver's task, so it must be quick.
pub(crate) type OnReply = Box<dyn FnOnce(Result<String, Failure>) + Send>;

fn spaced(numbers: &[u64]) -> String {
    let numbers: Vec<_> = numbers.iter().map(u64::to_string).collect();
    numbers.join(" ")
}
