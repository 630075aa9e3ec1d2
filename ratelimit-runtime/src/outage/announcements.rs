//! Tells the fleet of each reset and resume, so that no process goes by what it knew before, or
//! restores it. An announcement is a line: `reset` or `resume`, the store's time, the generation
//! that a reset has ended or 0, and the budget.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Outage;
use super::record::reset_of;
use crate::model::failure::Failure;
use crate::model::key::Budget;
use crate::model::operation::{Action, Answer};
use crate::model::time::Micros;
use crate::store::Store;
use crate::store::board::BoardRequest;

/// The board keeps no more than this, so a longer backlog would be of no use.
const MAX_WAITING: usize = 1_000;
/// Announcements gather for this long after some have been sent.
const INTERVAL: Micros = Micros::from_millis(100);

#[derive(Default)]
pub(super) struct Announcements {
    waiting: VecDeque<String>,
    send_at: Micros,
}

impl Outage {
    #[cold]
    pub(super) fn add_announcement(&self, action: Action, budget: &Budget, answer: &Answer) {
        let (kind, (at, ended)) = match action {
            Action::Resume => ("resume", (answer.at, 0)),
            _ => ("reset", reset_of(action, answer)),
        };
        self.queue_announcements([format!("{kind} {} {ended} {}", at.0, budget.identity())]);
    }

    fn queue_announcements(&self, lines: impl IntoIterator<Item = String>) {
        let waiting = &mut self.announcements.lock().waiting;
        waiting.extend(lines);
        waiting.drain(..waiting.len().saturating_sub(MAX_WAITING));
        self.scheduler.wake_by_ref();
    }

    /// Sends those that are due, and returns when more may be.
    pub(super) fn announce(self: &Arc<Self>, store: &Store, now: Micros) -> Micros {
        if now >= self.announcements.lock().send_at && !self.announce_now(store) {
            return Micros::MAX;
        }
        self.announcements.lock().send_at
    }

    /// Returns whether there were any. The board has them before any later request of this process's.
    pub fn announce_now(self: &Arc<Self>, store: &Store) -> bool {
        let mut state = self.announcements.lock();
        let lines = Vec::from(std::mem::take(&mut state.waiting));
        if lines.is_empty() || !store.is_shared() {
            return false;
        }
        state.send_at = self.clock.now() + INTERVAL;
        drop(state);
        let (request, outage) = (BoardRequest::Announce(lines.clone()), Arc::clone(self));
        let keep = move |reply: Result<String, Failure>| {
            if reply.is_err_and(|failure| !failure.is_refusal()) {
                outage.queue_announcements(lines);
            }
        };
        store.board(request, Box::new(keep));
        true
    }

    /// Takes in an announcement, and returns its budget if this process knew anything of it.
    pub fn hear_announcement(&self, line: &str, now: Micros) -> Option<Budget> {
        let (kind, rest) = line.split_once(' ')?;
        let (at, rest) = rest.split_once(' ')?;
        let (ended, identity) = rest.split_once(' ')?;
        let (at, ended) = (Micros(at.parse().ok()?), ended.parse().ok()?);
        self.visit(Budget::id_from(identity)?, |record| {
            match kind {
                "reset" => record.hear_of_reset(at, ended, now),
                "resume" => record.note_resume(at),
                _ => {}
            }
            Some(record.charge.budget)
        })
    }
}
