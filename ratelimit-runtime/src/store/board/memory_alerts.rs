//! The twin of `alerts.lua`.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::AlertsRequest;
use crate::model::alert::Crossing;
use crate::model::time::Micros;

const MAX_ALERTS: usize = 100_000;
const HOLD: Micros = Micros::from_millis(10_000);
/// Past this, half of the markers go: those that end first.
const MAX_MARKERS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct MemoryAlerts {
    /// By when each may be offered, and then in the order of their coming.
    queue: BTreeMap<Place, String>,
    places: HashMap<String, Place>,
    arrivals: u64,
    markers: HashMap<String, Micros>,
    sweep_at: usize,
    dropped: (u64, Micros),
}

type Place = (Micros, u64);

impl MemoryAlerts {
    pub fn run(&mut self, request: AlertsRequest, now: Micros) -> String {
        match request {
            AlertsRequest::Raise(crossings) => {
                crossings.into_iter().for_each(|one| self.raise(one, now));
            }
            AlertsRequest::Take => {
                let first = self.list().next();
                if let Some((at, alert)) = first
                    && at <= now.0
                {
                    self.hold(alert.clone(), now);
                    return alert;
                }
            }
            AlertsRequest::Hold(alerts) => alerts.into_iter().for_each(|one| self.hold(one, now)),
            AlertsRequest::Ack(alert) => _ = self.remove(&alert),
            AlertsRequest::Status => {
                let age = self.queue.keys().next().map(|&(at, _)| now - at);
                let (count, at) = self.dropped;
                return format!("{count} {} {}", at.0, age.unwrap_or_default().0);
            }
        }
        String::new()
    }

    pub fn list(&self) -> impl Iterator<Item = (u64, String)> {
        (self.queue.iter()).map(|((at, _), alert)| (at.0, alert.clone()))
    }

    fn raise(&mut self, crossing: Crossing, now: Micros) {
        let Crossing { at, ends, per, .. } = crossing;
        let marked = self.markers.entry(crossing.marker).or_default();
        let is_repeat = match ends > *marked {
            true => at < *marked,
            false => *marked - ends < per.max(Micros(1)),
        };
        if is_repeat {
            return;
        }
        *marked = ends.max(*marked);
        self.remove(&crossing.alert);
        self.insert(crossing.alert, now);
        if self.queue.len() > MAX_ALERTS
            && let Some((_, oldest)) = self.queue.pop_first()
        {
            self.places.remove(&oldest);
            self.dropped = (self.dropped.0 + 1, now);
        }
        if self.markers.len() >= self.sweep_at {
            self.sweep(now);
        }
    }

    fn sweep(&mut self, now: Micros) {
        let mut ends = Vec::from_iter(self.markers.values().copied());
        let cut = match ends.len() >= MAX_MARKERS {
            true => now.max(*ends.select_nth_unstable(MAX_MARKERS / 2).1),
            false => now,
        };
        self.markers.retain(|_, ends| *ends > cut);
        self.sweep_at = (2 * self.markers.len()).clamp(1_024, MAX_MARKERS);
    }

    fn hold(&mut self, alert: String, now: Micros) {
        if self.remove(&alert).is_some() {
            self.insert(alert, now + HOLD);
        }
    }

    fn insert(&mut self, alert: String, from: Micros) {
        self.arrivals += 1;
        self.places.insert(alert.clone(), (from, self.arrivals));
        self.queue.insert((from, self.arrivals), alert);
    }

    fn remove(&mut self, alert: &str) -> Option<String> {
        self.queue.remove(&self.places.remove(alert)?)
    }
}
