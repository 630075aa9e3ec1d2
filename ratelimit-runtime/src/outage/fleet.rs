//! How many processes share each limit, and whether they have all charged the last outage.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use crate::model::key::Budget;
use crate::model::operation::Charge;
use crate::model::time::Micros;

/// So long have the other processes, after an outage or a loss, to return and to charge.
const TIME_TO_RETURN: Micros = Micros::from_millis(10_000);

pub(crate) struct Fleet {
    /// `Config::instances`.
    pub(super) instances: u32,
    is_shared: bool,
    live: AtomicU32,
    callers: RwLock<Option<Callers>>,
    /// Nothing has been heard yet, or nothing since the whole store failed.
    is_cut_off: AtomicBool,
    has_reached_store: AtomicBool,
    is_recovering: AtomicBool,
    failed_at: AtomicU64,
    state: Mutex<State>,
}

/// The processes that have made calls lately, and have not exited.
#[derive(Clone, Default)]
pub(crate) struct Callers {
    pub of_any: u32,
    /// By [`Budget::name_id`], for the limits that this process has called.
    pub of_limit: HashMap<u64, u32>,
}

#[derive(Default)]
struct State {
    has_failed: bool,
    /// When the store last came back, by its clock and by this process's.
    returned: (Micros, Micros),
    /// Until then, a smaller number of processes is not believed.
    is_whole_at: Micros,
}

impl Fleet {
    pub(super) fn new(instances: u32, is_shared: bool) -> Self {
        Self {
            instances: instances.max(1),
            is_shared,
            live: AtomicU32::new(1),
            callers: RwLock::default(),
            is_cut_off: AtomicBool::new(true),
            has_reached_store: AtomicBool::new(false),
            is_recovering: AtomicBool::new(false),
            failed_at: AtomicU64::new(0),
            state: Mutex::default(),
        }
    }

    /// A limit that this process has not called yet could have been called by any other.
    pub(super) fn callers_of(&self, budget: &Budget) -> u32 {
        let known = self.callers.read().as_ref().map(|callers| {
            *callers
                .of_limit
                .get(&budget.name_id)
                .unwrap_or(&callers.of_any)
        });
        known.unwrap_or_default().max(self.instances)
    }

    /// The processes that are syncing.
    pub fn live_processes(&self) -> u32 {
        self.live.load(Ordering::Relaxed)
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
            self.is_cut_off.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Ordering::Relaxed)
    }

    pub(super) fn failed_at(&self) -> Micros {
        Micros(self.failed_at.load(Ordering::Relaxed))
    }

    /// The store has answered at its time `at`.
    #[inline]
    pub fn note_answer(&self, at: Micros, now: Micros) {
        if self.is_cut_off.load(Ordering::Relaxed) {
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
        self.is_cut_off.store(false, Ordering::Relaxed);
    }

    /// The store answers about a budget that it had failed on, as a node of a Cluster may alone.
    pub fn note_return(&self, at: Micros, now: Micros) {
        let mut state = self.state.lock();
        // The other budgets of the same outage follow one by one.
        if self.failed_at() > state.returned.1 {
            self.begin_recovery(&mut state, at, now);
        }
    }

    fn begin_recovery(&self, state: &mut State, at: Micros, now: Micros) {
        (state.returned, state.is_whole_at) = ((at, now), now + TIME_TO_RETURN);
        self.is_recovering.store(self.is_shared, Ordering::Release);
    }

    /// Whether other processes may not have charged their parts of the budget. What they spent a
    /// whole window ago no longer counts.
    pub(super) fn holds_back(&self, charge: &Charge, now: Micros) -> bool {
        self.is_recovering()
            && self.callers_of(&charge.budget) > 1
            && now - self.state.lock().returned.1 < TIME_TO_RETURN.min(charge.rule.per)
    }

    /// The store's time when it came back, while the recovery lasts.
    pub fn recovering_since(&self) -> Option<Micros> {
        self.is_recovering().then(|| self.state.lock().returned.0)
    }

    /// So many processes have synced since `returned` with nothing left to charge.
    pub fn note_charged(&self, returned: Micros, processes: u32) {
        let all = self
            .callers
            .read()
            .as_ref()
            .map_or(0, |callers| callers.of_any);
        let state = self.state.lock();
        if state.returned.0 == returned && processes >= all.max(self.instances) {
            self.is_recovering.store(false, Ordering::Release);
        }
    }

    /// Ends a recovery that has had its time, and returns when one will have.
    pub(super) fn maintain(&self, now: Micros) -> Micros {
        let state = self.state.lock();
        let ends = state.returned.1 + TIME_TO_RETURN;
        match self.is_recovering.fetch_and(now < ends, Ordering::Release) {
            true => ends,
            false => Micros::MAX,
        }
    }

    /// Takes in the board's numbers. The first process that is back finds no other there.
    pub fn count(&self, live: u32, mut callers: Callers, has_forgotten: bool, now: Micros) {
        let mut state = self.state.lock();
        if has_forgotten {
            state.is_whole_at = now + TIME_TO_RETURN;
        }
        let is_whole = now >= state.is_whole_at;
        drop(state);
        let mut known = self.callers.write();
        let least = if is_whole { 1 } else { self.live_processes() };
        self.live.store(live.max(least), Ordering::Relaxed);
        if let Some(known) = known.as_ref().filter(|_| !is_whole) {
            callers.of_any = callers.of_any.max(known.of_any);
            for (limit, count) in &mut callers.of_limit {
                *count = (*count).max(*known.of_limit.get(limit).unwrap_or(&known.of_any));
            }
        }
        *known = Some(callers);
    }
}
