//! What the live screen knows, and how keys move through it.

use std::cmp::Reverse;
use std::time::Duration;

use ratelimit_runtime::control::{ControlError, Counts, Limit};

use crate::snapshot::{Snapshot, refused};

/// How many finished intervals a rate is taken over.
const RECENT: usize = 2;

#[derive(Default)]
pub struct State {
    /// The last that could be read, with its limits in the order of the screen.
    pub snapshot: Option<Snapshot>,
    /// Why that is out of date.
    pub trouble: Option<String>,
    /// Why Redis cannot decide calls, though it may be read.
    pub failure: Option<String>,
    pub is_by_refusals: bool,
    /// By name, since rows come, go and move.
    selected: Option<String>,
}

impl State {
    pub fn update(&mut self, reading: Result<Snapshot, ControlError>) {
        match reading {
            Ok(snapshot) => (self.snapshot, self.trouble) = (Some(snapshot), None),
            Err(error) => self.trouble = Some(error.to_string()),
        }
        self.sort();
    }

    pub fn limits(&self) -> &[Limit] {
        self.snapshot.as_ref().map_or(&[], |now| &now.fleet.limits)
    }

    pub fn row(&self) -> usize {
        let is_selected = |limit: &Limit| Some(&limit.name) == self.selected.as_ref();
        self.limits().iter().position(is_selected).unwrap_or(0)
    }

    pub fn move_by(&mut self, rows: isize) {
        let row = self.row().saturating_add_signed(rows);
        let limit = self.limits().get(row).or(self.limits().last());
        self.selected = limit.map(|limit| limit.name.clone());
    }

    pub fn switch_order(&mut self) {
        self.is_by_refusals ^= true;
        self.sort();
    }

    fn sort(&mut self) {
        if let Some(Snapshot { fleet, .. }) = &mut self.snapshot {
            fleet.limits.sort_by(|a, b| a.name.cmp(&b.name));
            if self.is_by_refusals {
                fleet.limits.sort_by_key(|limit| {
                    let calls = recent(limit);
                    Reverse((refused(&calls), calls.would_refuse()))
                });
            }
        }
    }
}

/// Every interval but the last, which is still running and would look like a drop.
pub fn finished(limit: &Limit) -> &[Counts] {
    limit.history.split_last().map_or(&[], |(_, others)| others)
}

pub fn recent(limit: &Limit) -> Counts {
    finished(limit).iter().rev().take(RECENT).copied().sum()
}

/// Some of the [`recent`] calls, as calls a second.
pub fn rate(calls: u64, interval: Duration) -> f64 {
    calls as f64 / (interval.as_secs_f64() * RECENT as f64)
}
