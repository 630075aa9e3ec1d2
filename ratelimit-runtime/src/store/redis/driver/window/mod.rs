//! How much work a connection may have in flight. It does no I/O, and is handed the time.
//!
//! Too little leaves Redis idle while replies travel. Too much queues inside Redis, where no call
//! can overtake a flood. So the window holds what Redis serves in one round trip and a little more.

use crate::model::time::Micros;

/// The most records in a flight. A script blocks Redis, so this bounds what other clients wait. With
/// twice as many, a few hundred callers fill too few flights to keep Redis busy, and lose a sixth.
pub(super) const FULL_FLIGHT: usize = 64;
/// What a flight costs Redis beside its records, counted in records.
const OVERHEAD: usize = 4;
/// While Redis works on one flight, the next is being written and the last being read.
const MIN_FLIGHTS: usize = 2;
const MAX_FLIGHTS: usize = 4_096;
const MIN_WORK: f64 = (2 * MIN_FLIGHTS * (FULL_FLIGHT + OVERHEAD)) as f64;

/// Microseconds for a record: no server is faster than the first, and few are slower than the second.
const FASTEST_SERVICE: f64 = 4.0;
const FIRST_SERVICE: f64 = 20.0;

/// The path carries one part-filled flight for each stretch this long. On loopback that is none
/// beyond the minimum, so calls gather into batches.
const SPACING: Micros = Micros(100);
/// How long a call waits for company on a long path, when a burst has used those flights up.
const LINGER: Micros = Micros::MILLISECOND;

/// Busy machines delay replies by about this much, whatever the window is.
const JITTER: Micros = Micros::from_millis(10);
/// A queue delays every flight, and jitter only some. So the window shrinks no further than the
/// best flight of a round this long allows.
const ROUND: Micros = Micros::from_millis(100);

/// Replies must be late for this long, and for this many flights that cannot have queued behind
/// our own, before the path counts as longer.
const DOUBT: Micros = Micros::from_millis(250);
const WITNESSES: u8 = 2;

/// A trickle of calls queues nowhere, so it never waits for a landing: the path may have grown since
/// it was measured. Its flights hold at most this many records each, and this many between them.
const TRICKLE: (usize, usize) = (FULL_FLIGHT / 2, 1_024);

#[derive(Default)]
pub(super) struct Window {
    timeout: Micros,
    /// The round trip with no queue on the way.
    path: Micros,
    /// The work of the flight that measured the path, whose service is part of that time.
    path_work: usize,
    /// The time that Redis takes for a record, in microseconds.
    service: f64,
    /// The work that may be in flight, in records.
    size: f64,
    /// The largest size that a flight of this round has shown to fit.
    best: f64,
    round_ends: Micros,
    work: usize,
    flights: usize,
    pub last_sent: Micros,
    late: Option<Late>,
}

/// A run of replies that all took longer than the path explains.
struct Late {
    since: Micros,
    /// The time and the work of the fastest.
    fastest: (Micros, usize),
    witnesses: u8,
}

/// What the window has to know of a flight when it lands.
#[derive(Clone, Copy)]
pub(super) struct Departure {
    pub at: Micros,
    work: usize,
    /// The work that was in flight already.
    ahead: usize,
    is_witness: bool,
}

impl Window {
    pub fn new(round_trip: Micros, timeout: Micros, now: Micros) -> Self {
        let mut window = Self {
            timeout,
            path: round_trip,
            path_work: OVERHEAD,
            service: FIRST_SERVICE,
            size: MIN_WORK,
            best: f64::MAX,
            last_sent: now,
            ..Self::default()
        };
        window.size += window.allowance().0 as f64 / FIRST_SERVICE;
        window
    }

    /// When the next flight may leave, with this many jobs waiting. `MAX` is after a landing.
    pub fn opens_at(&self, waiting: usize, now: Micros) -> Micros {
        // An empty queue of our own shows whether that is what has been delaying replies.
        let (least, size) = if self.is_in_doubt(now) {
            (1, self.without_queue())
        } else {
            (MIN_FLIGHTS, self.size)
        };
        if self.flights < least {
            return now;
        }
        let wanted = self.work + waiting.min(FULL_FLIGHT) + OVERHEAD;
        let trickle_at = self.trickle_at(waiting);
        if wanted as f64 > size || self.flights >= MAX_FLIGHTS {
            trickle_at
        } else if waiting >= FULL_FLIGHT || (self.flights as u64) < self.path.0 / SPACING.0 {
            now
        } else if self.path > LINGER + LINGER {
            self.last_sent + LINGER
        } else {
            trickle_at
        }
    }

    /// When so many records may leave whatever the window says, if they are only a trickle.
    fn trickle_at(&self, records: usize) -> Micros {
        let (each, in_all) = TRICKLE;
        match records <= each && self.work - self.flights * OVERHEAD + records <= in_all {
            true => self.last_sent + self.timeout / 64,
            false => Micros::MAX,
        }
    }

    pub fn depart(&mut self, records: usize, now: Micros) -> Departure {
        let departure = Departure {
            at: now,
            work: records + OVERHEAD,
            ahead: self.work,
            is_witness: self.late.is_some()
                && (self.flights == 0
                    || self.trickle_at(records) <= now
                    || (self.work + records + OVERHEAD) as f64 <= self.without_queue()),
        };
        self.work += departure.work;
        self.flights += 1;
        self.last_sent = now;
        departure
    }

    pub fn land(&mut self, departure: Departure, now: Micros) {
        self.work -= departure.work;
        self.flights -= 1;
        let took = (now - departure.at).max(Micros(1));
        self.measure_path(took, departure, now);

        let carried = (departure.ahead + departure.work) as f64;
        let (at_this_rate, target) = (took.0 as f64 / carried, self.path + self.allowance());
        // A flight tells of the service time if it queued, or was large enough to stand out from
        // the path's jitter. Both overstate it, so the least of the recent ones is the best.
        let extra_work = departure.work.saturating_sub(self.path_work);
        let sample = if extra_work >= FULL_FLIGHT / 2 {
            Some(at_this_rate.min((took - self.path).0 as f64 / extra_work as f64))
        } else {
            (took >= target).then_some(at_this_rate)
        };
        if let Some(sample) = sample {
            self.service = sample.min(self.service * 1.125).max(FASTEST_SERVICE);
        }

        let fits = if took < target {
            carried + (target - took).0 as f64 / self.service.min(at_this_rate)
        } else {
            target.0 as f64 / at_this_rate
        };
        self.resize(fits + MIN_WORK, now);
    }

    fn resize(&mut self, fitting: f64, now: Micros) {
        self.size += (fitting - self.size).max(0.0) / 4.0;
        self.best = self.best.max(fitting);
        if now >= self.round_ends {
            self.size = self.size.min(self.best);
            (self.best, self.round_ends) = (fitting, now + ROUND);
        }
    }

    /// How long a flight may queue inside Redis. It leaves a call most of its spare time.
    fn allowance(&self) -> Micros {
        let jitter = JITTER.min(Micros(self.path.0.saturating_mul(4)));
        (self.path / 2)
            .max(jitter)
            .min((self.timeout - self.path) / 4)
    }

    /// Somewhat less work than the path holds by itself, so that none of it has to queue.
    fn without_queue(&self) -> f64 {
        let on_the_path = self.path.0 as f64 / (self.path + self.allowance()).0.max(1) as f64;
        (self.size - MIN_WORK) * on_the_path * 0.75
    }

    fn is_in_doubt(&self, now: Micros) -> bool {
        let patience = DOUBT.max(Micros(self.path.0.saturating_mul(8)));
        (self.late.as_ref()).is_some_and(|late| now - late.since >= patience)
    }

    fn measure_path(&mut self, took: Micros, departure: Departure, now: Micros) {
        let sample = (took, departure.work);
        (self.path, self.path_work) = sample.min((self.path, self.path_work));
        if took <= self.path + self.path / 8 + Micros::MILLISECOND {
            self.late = None;
            return;
        }
        let is_in_doubt = self.is_in_doubt(now);
        let late = self.late.get_or_insert(Late {
            since: now,
            fastest: sample,
            witnesses: 0,
        });
        late.fastest = late.fastest.min(sample);
        late.witnesses = late.witnesses.saturating_add(departure.is_witness.into());
        if is_in_doubt && late.witnesses >= WITNESSES {
            (self.path, self.path_work) = late.fastest;
            self.late = None;
        }
    }
}

#[cfg(test)]
mod tests;
