//! One task's or thread's bookkeeping: which key is next, and what came of each call.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::job::{Length, Load};

/// Callers watch these instead of the clock, which is slower to read than some limiters are.
pub static MEASURING: AtomicBool = AtomicBool::new(false);
pub static STOPPED: AtomicBool = AtomicBool::new(false);

pub struct Caller {
    load: Load,
    index: u64,
    random: fastrand::Rng,
    until_timed: u64,
    pub calls: u64,
    pub admitted: u64,
    pub measured: u64,
    pub latencies: Vec<Duration>,
    pub admitted_at: Vec<f64>,
}

pub struct Call {
    pub key: u64,
    began: Option<Instant>,
}

impl Caller {
    pub fn new(load: Load, index: u64) -> Self {
        Self {
            load,
            index,
            random: fastrand::Rng::with_seed(index),
            until_timed: index % load.timed_every,
            calls: 0,
            admitted: 0,
            measured: 0,
            latencies: Vec::new(),
            admitted_at: Vec::new(),
        }
    }

    /// The next call to make, unless the trial is over.
    #[inline(always)]
    pub fn begin(&mut self) -> Option<Call> {
        let key = match self.load.length {
            Length::Timed { .. } if STOPPED.load(Relaxed) => return None,
            Length::Timed { .. } => self.random.u64(..self.load.keys),
            Length::Calls(total) => {
                let number = self.calls * self.load.callers + self.index;
                (number < total).then_some(number % self.load.keys)?
            }
        };
        let timed = self.until_timed == 0;
        if timed {
            self.until_timed = self.load.timed_every;
        }
        self.until_timed -= 1;
        let began = timed.then(Instant::now);
        Some(Call { key, began })
    }

    #[inline(always)]
    pub fn end(&mut self, call: Call, admitted: bool) {
        if MEASURING.load(Relaxed) {
            if let Some(began) = call.began {
                self.latencies.push(began.elapsed());
            }
            self.measured += 1;
        }
        self.calls += 1;
        self.admitted += u64::from(admitted);
    }
}
