//! The alerts that this process's consumers have taken. The board offers them to nobody else for as
//! long as it keeps hearing of them.

use parking_lot::Mutex;

use crate::model::time::Micros;
use crate::store::Store;
use crate::store::board::{AlertsRequest, BoardRequest};

/// A third of the time for which `alerts.lua` holds an alert.
const INTERVAL: Micros = Micros::from_millis(3_000);
const AT_ONCE: usize = 200;

#[derive(Default)]
pub(crate) struct HeldAlerts(Mutex<State>);

#[derive(Default)]
struct State {
    alerts: foldhash::HashSet<String>,
    renew_at: Micros,
}

impl HeldAlerts {
    pub fn add(&self, alert: String, now: Micros) {
        let mut state = self.0.lock();
        if state.alerts.is_empty() {
            state.renew_at = now + INTERVAL;
        }
        state.alerts.insert(alert);
    }

    pub fn remove(&self, alert: &str) {
        self.0.lock().alerts.remove(alert);
    }

    /// Renews them if that is due, and returns when it next is.
    pub fn maintain(&self, store: &Store, now: Micros) -> Micros {
        let mut state = self.0.lock();
        if state.alerts.is_empty() {
            return Micros::MAX;
        } else if now >= state.renew_at {
            state.renew_at = now + INTERVAL;
            for alerts in Vec::from_iter(state.alerts.iter().cloned()).chunks(AT_ONCE) {
                let request = BoardRequest::Alerts(AlertsRequest::Hold(alerts.to_vec()));
                store.board(request, Box::new(drop));
            }
        }
        state.renew_at
    }
}
