//! For how long a server has owed us a reply. It does no I/O, and is handed the time.

use crate::model::time::Micros;

/// A silence stays usual for this many times its own length.
const MEMORY: u64 = 8;

#[derive(Clone, Copy, Default)]
pub(super) struct Silence {
    since: Option<Micros>,
    /// The longest of the recent silences and round trips that ended in a reply.
    usual: Micros,
    usual_at: Micros,
    /// When this process last began to listen again.
    woke_at: Micros,
}

impl Silence {
    /// For another server of the same Cluster, which is probably as far away.
    pub fn of_neighbour(self) -> Self {
        Self {
            since: None,
            ..self
        }
    }

    pub fn is_running(&self) -> bool {
        self.since.is_some()
    }

    pub fn length(&self, now: Micros) -> Micros {
        self.since.map_or(Micros::ZERO, |since| now - since)
    }

    pub fn start(&mut self, now: Micros) {
        self.since.get_or_insert(now);
    }

    pub fn stop(&mut self) {
        self.since = None;
    }

    /// The server replied at `moment`, and the next silence starts there.
    pub fn hear(&mut self, moment: Micros) {
        if self.since.is_some_and(|since| since < moment) {
            self.remember(self.length(moment), moment);
            self.since = Some(moment);
        }
    }

    /// Flights that overlap are answered more often than once in a round trip. A lone one is not,
    /// so the round trip counts as a usual silence too.
    pub fn hear_flight(&mut self, sent: Micros, now: Micros) {
        let before = *self;
        self.hear(now);
        self.remember(now - sent.max(self.woke_at), now);
        // A flight that spanned our own pause took at least that long, and perhaps much longer.
        if sent < self.woke_at && self.usual < before.usual {
            (self.usual, self.usual_at) = (before.usual, before.usual_at);
        }
    }

    fn remember(&mut self, length: Micros, moment: Micros) {
        if length >= self.usual || (moment - self.usual_at) / MEMORY > self.usual {
            (self.usual, self.usual_at) = (length, moment);
        }
    }

    /// Leaves out a time in which this process was not listening.
    pub fn excuse(&mut self, pause: Micros, now: Micros) {
        self.since = self.since.map(|since| (since + pause).min(now));
        self.woke_at = now;
    }

    /// Whether it explains why a call that had `lifetime` got no answer. A distant or busy server
    /// is often silent for long, so the silence must also be unusual for it.
    pub fn is_to_blame(&self, lifetime: Micros, timeout: Micros, now: Micros) -> bool {
        let usual = self.usual;
        let unusual = (usual + usual)
            .min(timeout - timeout / 8)
            .max(usual + usual / 8);
        self.length(now) > (lifetime / 2).max(timeout / 4).max(unusual)
    }
}
