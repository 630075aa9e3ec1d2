//! Keeps this process and the board at the highest version that either has. That one rule
//! publishes a deploy's plans, fetches an operator's, and puts back those that Redis has lost.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{CurrentPlans, Edition, Step, Transfer};
use crate::model::plans::Head;
use crate::model::time::Micros;
use crate::steering::reply::marked;
use crate::store::board::{BoardRequest, HISTORY, PlansRequest};
use crate::telemetry::{self, warning};

/// The board is told this often that an entry is still in use, and of this many at a time.
const USE_INTERVAL: Micros = Micros::from_millis(300_000);
const USES_AT_ONCE: usize = 1_000;

#[derive(Default)]
pub(in crate::steering) struct Follower {
    transfer: Option<Transfer>,
    /// The board has plans that this process does not go by yet.
    pub lags: bool,
    /// The last transfer was overtaken, so the next sync is due at once.
    pub starts_over: bool,
    overtaken_in_a_row: usize,
    unreadable: Option<Head>,
    /// Whether each entry's use has been noted, and when to start again.
    is_noted: Vec<bool>,
    note_at: Micros,
    /// Until when each plan's limit counts as in use, and those that the board has yet to be told of.
    used: BTreeMap<String, Micros>,
    unsent: BTreeSet<String>,
    sending: Vec<(Micros, String)>,
}

impl Follower {
    /// Takes in a sync's word on the board's plans. If it `is_wiped`, it has lost their uses too.
    pub fn hear(
        &mut self,
        current: &CurrentPlans,
        reply: &str,
        process: &str,
        is_wiped: bool,
        now: Micros,
    ) {
        if is_wiped {
            self.unsent.extend(self.used.keys().cloned());
        }
        let head = marked(reply, "= ").find_map(Head::parse);
        self.transfer = match (current.plans(), head) {
            (Some(own), head) if head.is_none_or(|head| head.version < own.version()) => Some(
                Transfer::publish(own, head, process, "brought by a process"),
            ),
            (own, Some(head)) if own.as_ref().is_none_or(|own| own.head() != head) => {
                Some(Transfer::fetch(head))
            }
            _ => None,
        };
        self.lags = self.is_fetching();
        if self.lags && head == self.unreadable {
            self.transfer = None;
        }
        if let Some(edition) = current.edition().as_ref() {
            self.note_uses(edition, now);
        }
        if self.transfer.is_none() {
            self.overtaken_in_a_row = 0;
            let unsent = iter::from_fn(|| self.unsent.pop_first()).take(USES_AT_ONCE);
            let with_span = |name| Some((*self.used.get(&name)? - now, name));
            self.sending = unsent.filter_map(with_span).collect();
        }
    }

    pub fn is_fetching(&self) -> bool {
        matches!(self.transfer, Some(Transfer::Fetch { .. })) || (self.starts_over && self.lags)
    }

    pub fn is_busy(&self) -> bool {
        self.transfer.is_some() || !self.sending.is_empty()
    }

    pub fn request(&self) -> BoardRequest {
        let uses = || BoardRequest::Plans(PlansRequest::Use(self.sending.clone()));
        self.transfer.as_ref().map_or_else(uses, Transfer::request)
    }

    /// Takes the reply to `request`. Returns whether the board should hear of the outcome at once.
    pub fn receive(&mut self, current: &CurrentPlans, reply: String) -> bool {
        self.sending.clear();
        match self.transfer.take().map(|transfer| transfer.advance(reply)) {
            None => return false,
            Some(Step::Overtaken) => {
                self.overtaken_in_a_row += 1;
                self.starts_over = self.overtaken_in_a_row < Transfer::TRIES;
                return false;
            }
            Some(Step::More(transfer)) => self.transfer = Some(transfer),
            Some(Step::Published(_)) => {}
            Some(Step::Fetched(plans)) => {
                current.edition.store(Some(Arc::new(Edition::new(plans))));
                self.is_noted.clear();
                self.lags = false;
                if let Err(error) = current.check() {
                    report(error.to_string());
                }
            }
            Some(Step::Unreadable(head)) => {
                self.unreadable = Some(head);
                report(format!(
                    "cannot read version {} of the fleet's plans, so they are not in force here; \
                     they may need the `calendar` feature or a later release",
                    head.version
                ));
            }
        }
        self.transfer.is_none()
    }

    /// The next sync starts again whatever has failed.
    pub fn give_up(&mut self) {
        (self.transfer, self.starts_over) = (None, false);
        (self.unsent).extend(self.sending.drain(..).map(|(_, name)| name));
    }

    fn note_uses(&mut self, edition: &Edition, now: Micros) {
        let entries = edition.plans.entries();
        if now >= self.note_at {
            self.note_at = now + USE_INTERVAL;
            self.is_noted.clear();
            self.used.retain(|_, until| now < *until);
        }
        self.is_noted.resize(entries.len(), false);
        let flags = edition.is_used.iter().zip(&mut self.is_noted);
        for (entry, (is_used, is_noted)) in entries.iter().zip(flags) {
            if !*is_noted && is_used.load(Ordering::Relaxed) {
                is_used.store(false, Ordering::Relaxed);
                *is_noted = true;
                let longest = entry.quotas.iter().map(|(_, rule)| rule.per).max();
                let name = format!("{}\t{}", entry.plan, entry.limit);
                (self.used).insert(name.clone(), now + longest.unwrap_or_default() + HISTORY);
                self.unsent.insert(name);
            }
        }
    }
}

fn report(message: String) {
    telemetry::defer(move || {
        tracing::error!("{message}");
        warning::print_if_unheard(message);
    });
}
