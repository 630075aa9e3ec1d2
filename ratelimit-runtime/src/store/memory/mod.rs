//! The in-process store: for `memory://`, and for the sandbox.

mod algorithm;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

pub(crate) use self::algorithm::{Ledger, Strikes};
pub(crate) use self::table::Table;
use super::board::{BoardRequest, MemoryBoard};
use super::bounded::Full;
use super::decision::{Decision, Undecided};
use super::listener::Listener;
use crate::model::call::{Grant, Resolved};
use crate::model::failure::{Cause, Failure, Overload};
use crate::model::operation::{Action, Answer, Charge};
use crate::model::refusal::{Denial, Origin};
use crate::model::status::DecidedBy;
use crate::model::subset::Subset;
use crate::model::time::{Clock, Micros};

pub(crate) struct MemoryStore {
    table: Table,
    board: Box<Mutex<MemoryBoard>>,
    clock: Clock,
    listener: Arc<dyn Listener>,
    /// Only a sandbox can go down, so only there is every answer worth hearing.
    is_sandbox: bool,
    is_down: AtomicBool,
}

impl MemoryStore {
    pub fn new(max_keys: usize, clock: Clock, listener: Arc<dyn Listener>) -> Self {
        Self {
            table: Table::new(max_keys),
            board: Box::default(),
            is_sandbox: clock.is_manual(),
            clock,
            listener,
            is_down: AtomicBool::new(false),
        }
    }

    pub fn forget(&self) {
        self.table.clear();
        *self.board.lock() = MemoryBoard::default();
    }

    pub fn set_down(&self, down: bool) {
        self.is_down.store(down, Ordering::Relaxed);
    }

    #[inline]
    pub fn ping(&self) -> Result<(), Failure> {
        if self.is_down.load(Ordering::Relaxed) {
            return Err(Failure::Outage(Cause::Simulated.into()));
        }
        Ok(())
    }

    /// Grants a call on a budget that has ample room. A sandbox's store has more to do.
    #[inline(always)]
    pub fn admit(&self, charge: &Charge, now: Micros) -> Option<Grant> {
        if self.is_sandbox || !charge.alert_at.is_empty() {
            return None;
        }
        (self.table.admit(charge, now)).map(|answer| Grant::counted(DecidedBy::Memory, answer))
    }

    pub fn take(
        &self,
        limits: &[Resolved],
        open: Subset,
        grants: &mut [Grant],
        now: Micros,
    ) -> Decision {
        if let Err(failure) = self.ping() {
            return Decision::Undecided(Undecided::because(open, failure));
        }
        let decision = match open.single() {
            Some(index) => (self.table.run(Action::Take, &limits[index].charge, now))
                .map(|answer| self.decide(limits, open, &[answer], grants, now)),
            None => {
                let charges: SmallVec<[&Charge; 4]> =
                    open.of(limits).map(|(_, limit)| &limit.charge).collect();
                (self.table.run_all(Action::Take, &charges, now))
                    .map(|answers| self.decide(limits, open, &answers, grants, now))
            }
        };
        decision.unwrap_or_else(|Full| {
            Decision::Undecided(Undecided::because(open, Overload::Keys.into()))
        })
    }

    fn decide(
        &self,
        limits: &[Resolved],
        open: Subset,
        answers: &[Answer],
        grants: &mut [Grant],
        now: Micros,
    ) -> Decision {
        for ((_, limit), answer) in open.of(limits).zip(answers) {
            self.tell(Action::Take, &limit.charge, answer, now);
        }
        match Denial::or_grant(limits, open, answers, DecidedBy::Memory, grants) {
            Some(denial) => Decision::Denied(denial, Origin::Store(DecidedBy::Memory)),
            None => Decision::Granted,
        }
    }

    pub fn run(&self, action: Action, charge: &Charge) -> Result<Answer, Failure> {
        self.ping()?;
        let now = self.clock.now();
        let answer = (self.table.run(action, charge, now)).map_err(|Full| Overload::Keys)?;
        self.tell(action, charge, &answer, now);
        Ok(answer)
    }

    #[inline]
    fn tell(&self, action: Action, charge: &Charge, answer: &Answer, now: Micros) {
        if self.is_sandbox {
            self.listener.answered(action, charge, answer, now, now);
        } else if !charge.alert_at.is_empty() {
            self.listener.measured(action, charge, answer, now);
        }
    }

    pub fn board(&self, request: BoardRequest) -> Result<String, Failure> {
        self.ping()?;
        Ok(self.board.lock().run(request, self.clock.now()))
    }

    pub fn settle(&self, action: Action, charge: &Charge) {
        if let Err(failure) = self.run(action, charge)
            && self.is_sandbox
        {
            self.listener
                .unsettled(action, charge, failure, self.clock.now());
        }
    }
}
