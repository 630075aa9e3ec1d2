//! How many processes share each limit, and whether they have all charged the last outage.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use crate::model::key::Budget;
use crate::model::operation::Charge;
use crate::model::time::Micros;

/// So long have the other processes, after an outage or a loss, to return and to charge.
const TIME_TO_RETURN: Micros = Micros::from_millis(10_000);

#[derive(Default)]
pub(crate) struct Fleet {
    /// `Config::instances`.
    pub(super) instances: u32,
    is_shared: bool,
    callers: RwLock<Callers>,
    /// It has answered, and has not failed as a whole since.
    is_in_touch: AtomicBool,
    has_reached_store: AtomicBool,
    is_recovering: AtomicBool,
    failed_at: AtomicU64,
    state: Mutex<State>,
}

/// The processes that have made calls lately, and have not exited.
#[derive(Default)]
pub(crate) struct Callers {
    /// Those that are syncing.
    pub live: u32,
    pub of_any: u32,
    /// By [`Budget::name_id`], for the limits that this process has called.
    pub of_limit: HashMap<u64, u32>,
}

#[derive(Default)]
struct State {
    has_failed: bool,
    /// When the store last came back, by its clock and by this process's.
    returned_at: Micros,
    back_since: Micros,
    /// Until then, a smaller number of processes is not believed.
    is_whole_at: Micros,
}

impl Callers {
    /// A limit that this process has not called yet could have been called by any other.
    fn of(&self, limit: u64) -> u32 {
        *self.of_limit.get(&limit).unwrap_or(&self.of_any)
    }
}

impl Fleet {
    pub(super) fn new(instances: u32, is_shared: bool) -> Self {
        Self {
            instances: instances.max(1),
            is_shared,
            ..Self::default()
        }
    }

    pub(super) fn callers_of(&self, budget: &Budget) -> u32 {
        self.callers.read().of(budget.name_id).max(self.instances)
    }

    /// The processes that are syncing.
    pub fn live_processes(&self) -> u32 {
        self.callers.read().live.max(1)
    }

    pub(super) fn has_reached_store(&self) -> bool {
        self.has_reached_store.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn is_recovering(&self) -> bool {
        self.is_recovering.load(Ordering::Acquire)
    }

    /// If it has failed as a whole, the store's next answer about anything is a return.
    pub fn note_outage(&self, is_whole: bool, now: Micros) {
        self.failed_at.fetch_max(now.0, Ordering::Relaxed);
        if is_whole {
            self.state.lock().has_failed = true;
            self.is_in_touch.store(false, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_in_touch(&self) -> bool {
        self.is_in_touch.load(Ordering::Relaxed)
    }

    pub(super) fn failed_at(&self) -> Micros {
        Micros(self.failed_at.load(Ordering::Relaxed))
    }

    /// The store has answered at its time `at`.
    #[inline]
    pub fn note_answer(&self, at: Micros, now: Micros) {
        if !self.is_in_touch() {
            self.note_first_answer(at, now);
        }
    }

    #[cold]
    fn note_first_answer(&self, at: Micros, now: Micros) {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.has_failed) {
            self.begin_recovery(&mut state, at, now);
        }
        self.has_reached_store.store(true, Ordering::Relaxed);
        self.is_in_touch.store(true, Ordering::Relaxed);
    }

    /// The store answers about a budget that it had failed on, as a node of a Cluster may alone.
    pub fn note_return(&self, at: Micros, now: Micros) {
        let mut state = self.state.lock();
        // The other budgets of the same outage follow one by one.
        if self.failed_at() > state.back_since {
            self.begin_recovery(&mut state, at, now);
        }
    }

    fn begin_recovery(&self, state: &mut State, at: Micros, now: Micros) {
        (state.returned_at, state.back_since) = (at, now);
        state.is_whole_at = now + TIME_TO_RETURN;
        self.is_recovering.store(self.is_shared, Ordering::Release);
    }

    /// Whether other processes may not have charged their parts of the budget. What they spent a
    /// whole window ago no longer counts.
    pub(super) fn holds_back(&self, charge: &Charge, now: Micros) -> bool {
        self.is_recovering()
            && self.callers_of(&charge.budget) > 1
            && now - self.state.lock().back_since < TIME_TO_RETURN.min(charge.rule.per)
    }

    /// The store's time when it came back, while the recovery lasts.
    pub fn recovering_since(&self) -> Option<Micros> {
        self.is_recovering().then(|| self.state.lock().returned_at)
    }

    /// So many processes have synced since `returned` with nothing left to charge.
    pub fn note_charged(&self, returned: Micros, processes: u32) {
        let all = self.callers.read().of_any;
        let state = self.state.lock();
        if state.returned_at == returned && processes >= all.max(self.instances) {
            self.is_recovering.store(false, Ordering::Release);
        }
    }

    /// Ends a recovery that has had its time, and returns when one will have.
    pub(super) fn maintain(&self, now: Micros) -> Micros {
        let state = self.state.lock();
        let ends = state.back_since + TIME_TO_RETURN;
        match self.is_recovering.fetch_and(now < ends, Ordering::Release) {
            true => ends,
            false => Micros::MAX,
        }
    }

    /// Takes in the board's numbers. The first process that is back finds no other there.
    pub fn count(&self, mut callers: Callers, has_forgotten: bool, now: Micros) {
        let mut state = self.state.lock();
        if has_forgotten {
            state.is_whole_at = now + TIME_TO_RETURN;
        }
        let mut known = self.callers.write();
        if now < state.is_whole_at {
            callers.live = callers.live.max(known.live);
            callers.of_any = callers.of_any.max(known.of_any);
            for (&limit, count) in &mut callers.of_limit {
                *count = known.of(limit).max(*count);
            }
        }
        *known = callers;
    }
}
