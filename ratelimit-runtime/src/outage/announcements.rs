//! Tells the fleet of each reset and resume, so that no process goes by what it knew before, or
//! restores it. An announcement is a line: `reset` or `resume`, the store's time, and the budget.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Outage;
use crate::model::failure::Failure;
use crate::model::key::Budget;
use crate::model::operation::Action;
use crate::model::time::Micros;
use crate::store::Store;
use crate::store::board::BoardRequest;

/// The board keeps no more than this, so a longer backlog would be of no use.
const MAX_WAITING: usize = 1_000;
/// Announcements gather for this long after some have been sent.
const INTERVAL: Micros = Micros::from_millis(100);

#[derive(Default)]
pub(super) struct Announcements(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: VecDeque<String>,
    send_at: Micros,
}

impl Announcements {
    fn add(&self, lines: impl IntoIterator<Item = String>) {
        let waiting = &mut self.0.lock().waiting;
        waiting.extend(lines);
        waiting.drain(..waiting.len().saturating_sub(MAX_WAITING));
    }
}

impl Outage {
    #[cold]
    pub(super) fn add_announcement(&self, action: Action, budget: &Budget, at: Micros) {
        let kind = if action == Action::Resume {
            "resume"
        } else {
            "reset"
        };
        (self.announcements).add([format!("{kind} {} {}", at.0, budget.identity())]);
        self.scheduler.wake_by_ref();
    }

    /// Sends those that are due, and returns when more may be.
    pub(super) fn announce(self: &Arc<Self>, store: &Store, now: Micros) -> Micros {
        let state = self.announcements.0.lock();
        match (state.waiting.is_empty(), state.send_at) {
            (true, _) => return Micros::MAX,
            (_, due) if now < due => return due,
            _ => drop(state),
        }
        self.announce_now(store);
        now + INTERVAL
    }

    /// Returns whether there were any. The board has them before any later request of this process's.
    pub fn announce_now(self: &Arc<Self>, store: &Store) -> bool {
        let mut state = self.announcements.0.lock();
        let lines = Vec::from(std::mem::take(&mut state.waiting));
        if lines.is_empty() || !store.is_shared() {
            return false;
        }
        state.send_at = self.clock.now() + INTERVAL;
        drop(state);
        let (request, outage) = (BoardRequest::Announce(lines.clone()), Arc::downgrade(self));
        let keep = move |reply: Result<String, Failure>| {
            if let Some(outage) = outage
                .upgrade()
                .filter(|_| reply.is_err_and(|one| !one.is_refusal()))
            {
                outage.announcements.add(lines);
                outage.scheduler.wake_by_ref();
            }
        };
        store.board(request, Box::new(keep));
        true
    }

    /// Takes in an announcement, and returns its budget if this process knew anything of it.
    pub fn hear_announcement(&self, line: &str, now: Micros) -> Option<Budget> {
        let (kind, rest) = line.split_once(' ')?;
        let (at, identity) = rest.split_once(' ')?;
        let at = Micros(at.parse().ok()?);
        self.visit(Budget::id_from(identity)?, |record| {
            match kind {
                "reset" => record.hear_of_reset(at, now),
                "resume" => (record.pauses.iter_mut()).for_each(|pauses| pauses.note_resume(at)),
                _ => {}
            }
            record.charge.budget
        })
    }
}
