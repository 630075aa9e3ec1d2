//! CPU time that a hypervisor gave to other machines while this one had work for it.

use std::fs;

/// A turn that lost more than this share says more about the host than about the contestant.
pub const TOLERATED: f64 = 0.05;

/// The kernel's running totals, in ticks. Only Linux has them; elsewhere nothing counts as stolen.
pub struct Ticks {
    stolen: u64,
    all: u64,
}

impl Ticks {
    pub fn now() -> Self {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        // cpu user nice system idle iowait irq softirq steal
        let fields = stat.split_whitespace().skip(1).take(8);
        let ticks: Vec<u64> = fields.filter_map(|field| field.parse().ok()).collect();
        Self {
            stolen: ticks.last().copied().unwrap_or(0),
            all: ticks.iter().sum(),
        }
    }

    /// The share of all CPU time since this reading.
    pub fn share_stolen(&self) -> f64 {
        let now = Self::now();
        now.stolen.saturating_sub(self.stolen) as f64
            / now.all.saturating_sub(self.all).max(1) as f64
    }
}
