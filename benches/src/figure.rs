//! The quantities that can be read off a trial, and how each is written.

use crate::holds;
use crate::job::{CONTESTED_SLOTS, Limit, Tally};
use crate::trial::Trial;

pub const MIB: f64 = 1024.0 * 1024.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    Rate,
    P50,
    P99,
    CpuPerDecision,
    CpuPerScript,
    /// The time within a script, without the network: Redis's `usec_per_call`.
    ScriptTime,
    /// Redis's CPU time over the time that passed.
    RedisLoad,
    LongestScript,
    /// The calling process's CPU time for each call, in a load without a warm-up.
    OwnCpu,
    Instructions,
    ScriptsPerSecond,
    ScriptsPerAdmitted,
    /// The share of all calls that was admitted.
    Passed,
    Admitted,
    Refused,
    ByOutagePolicy,
    Allowed,
    /// `Admitted` over `Allowed`.
    OfLimit,
    /// How quickly a backlog was served against the limit's own rate. The first window's permits
    /// are there from the start, and are left out.
    Pace,
    /// The rate of admissions under constant overload, against the limit's own rate.
    Sustained,
    Growth,
    KeyBytes,
    KeyEntries,
    BytesPerKey,
    Allocations,
    /// From asking for a change until the last process obeys it; the slowest of the changes.
    TimeToObey,
    ControlBytes,
    /// The share of the load's keys that Redis knew of at the end, as processes, calls or holders.
    Confirmed,
    MostHeld,
    SlotsInUse,
    /// The slot time of the process that got least, over an equal share.
    LeastShare,
}

impl Figure {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Rate => "calls/s",
            Self::P50 => "p50",
            Self::P99 => "p99",
            Self::CpuPerDecision => "Redis CPU a call",
            Self::CpuPerScript => "Redis CPU a script",
            Self::ScriptTime => "time in a script",
            Self::RedisLoad => "Redis's use of a core",
            Self::LongestScript => "longest script",
            Self::OwnCpu => "process CPU a call",
            Self::Instructions => "instructions a call",
            Self::Refused => "refused",
            Self::ByOutagePolicy => "by the outage policy",
            Self::Sustained => "sustained rate",
            Self::KeyEntries => "entries",
            Self::ScriptsPerSecond => "scripts/s",
            Self::ScriptsPerAdmitted => "scripts an admitted call",
            Self::Passed => "calls admitted",
            Self::Admitted => "admitted",
            Self::Allowed => "limit allows",
            Self::OfLimit => "share of the limit",
            Self::Pace => "limit used",
            Self::Growth => "memory above idle",
            Self::KeyBytes => "size of a key",
            Self::BytesPerKey => "Redis memory a million keys",
            Self::Allocations => "allocations a call",
            Self::TimeToObey => "until all obey",
            Self::ControlBytes => "the sync's keys",
            Self::Confirmed => "known to Redis",
            Self::MostHeld => "most held at once",
            Self::SlotsInUse => "slots in use",
            Self::LeastShare => "least share of a process",
        }
    }

    pub fn of(self, trial: &Trial) -> f64 {
        let (tally, before, after) = (&trial.tally, trial.before, trial.after);
        let limit = trial.load.limit;
        let seconds = (after.at - before.at).as_secs_f64();
        let cpu = after.cpu_seconds - before.cpu_seconds;
        let scripts = after.scripts - before.scripts;
        let (admitted, allowed) = (tally.admitted as f64, limit.allows_in(trial.span) as f64);
        let period = (before.wall_clock, after.wall_clock);
        match self {
            Self::Rate => tally.rate,
            Self::P50 => tally.p50.as_secs_f64(),
            Self::P99 => tally.p99.as_secs_f64(),
            Self::CpuPerDecision => cpu / seconds / tally.rate,
            Self::CpuPerScript => cpu / scripts,
            Self::ScriptTime => (after.script_seconds - before.script_seconds) / scripts,
            Self::RedisLoad => cpu / seconds,
            Self::LongestScript => before.longest_script.max(after.longest_script),
            Self::OwnCpu => tally.cpu.as_secs_f64() / tally.calls as f64,
            Self::Instructions => trial.instructions,
            Self::Refused => tally.calls as f64 - admitted,
            Self::ByOutagePolicy => tally.by_outage_policy as f64,
            Self::Sustained => sustained(tally.admitted_at.clone(), limit).unwrap_or(0.0),
            Self::KeyEntries => before.key_entries.min(after.key_entries),
            Self::ScriptsPerSecond => scripts / seconds,
            Self::ScriptsPerAdmitted => scripts / admitted,
            Self::Passed => admitted / tally.calls as f64,
            Self::Admitted => admitted,
            Self::Allowed => allowed,
            Self::OfLimit => admitted / allowed,
            Self::Pace => (admitted - limit.permits as f64) / seconds / limit.per_second(),
            Self::Growth => tally.growth as f64,
            Self::KeyBytes => after.key_bytes,
            Self::BytesPerKey => (after.used_bytes - before.used_bytes) / after.keys,
            Self::Allocations => trial.allocations,
            Self::TimeToObey => time_to_obey(tally),
            Self::ControlBytes => trial.control_bytes,
            Self::Confirmed => tally.confirmed as f64 / trial.load.keys as f64,
            Self::MostHeld => holds::most_at_once(&tally.holds) as f64,
            Self::SlotsInUse => holds::mean_held(&tally.holds, period) / CONTESTED_SLOTS as f64,
            Self::LeastShare => holds::least_share(&tally.holds, period),
        }
    }

    pub fn write(self, value: f64) -> String {
        const COUNTS: &[(f64, &str)] = &[(1e6, " M"), (1e3, " k"), (1.0, "")];
        const TIMES: &[(f64, &str)] = &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs"), (1e-9, " ns")];
        match self {
            Self::Rate | Self::ScriptsPerSecond | Self::ScriptsPerAdmitted => scaled(value, COUNTS),
            Self::P50
            | Self::P99
            | Self::CpuPerDecision
            | Self::CpuPerScript
            | Self::ScriptTime
            | Self::LongestScript
            | Self::TimeToObey
            | Self::OwnCpu => scaled(value, TIMES),
            Self::Passed
            | Self::OfLimit
            | Self::Pace
            | Self::Sustained
            | Self::RedisLoad
            | Self::Confirmed
            | Self::SlotsInUse
            | Self::LeastShare => {
                format!("{:.1}%", value * 100.0)
            }
            Self::Admitted
            | Self::Allowed
            | Self::Refused
            | Self::ByOutagePolicy
            | Self::Instructions
            | Self::MostHeld
            | Self::KeyEntries => grouped(value.round() as u64),
            Self::Growth => scaled(value, &[(MIB, " MiB")]),
            Self::Allocations => format!("{value:.3}"),
            Self::KeyBytes | Self::ControlBytes => {
                scaled(value, &[(1e6, " MB"), (1e3, " KB"), (1.0, " B")])
            }
            Self::BytesPerKey => scaled(value, &[(1.0, " MB")]),
        }
    }
}

/// A change that some process never obeyed took for ever.
fn time_to_obey(tally: &Tally) -> f64 {
    let changes =
        (tally.obeyed_at.iter()).flat_map(|process| process.iter().zip(&tally.changed_at));
    let times = changes.map(|(obeyed, asked)| obeyed.unwrap_or(f64::INFINITY) - asked);
    times.reduce(f64::max).unwrap_or(f64::INFINITY)
}

/// Under overload, each window's permits go in a burst, so a count hides permits that come back
/// late until a whole burst is missing. This goes by their times instead: from the second limit's
/// worth of admissions to the last. The first is left out, as callers are still starting.
fn sustained(mut admitted_at: Vec<f64>, limit: Limit) -> Option<f64> {
    admitted_at.sort_by(f64::total_cmp);
    let permits = limit.permits as usize;
    let times = admitted_at.get(permits..)?;
    let apart = times
        .len()
        .checked_sub(permits)
        .filter(|&apart| apart > 0)?;
    let gaps = times.iter().zip(&times[apart..]);
    let seconds = gaps.map(|(early, late)| late - early).sum::<f64>() / permits as f64;
    Some(apart as f64 / seconds / limit.per_second())
}

/// Three significant digits, in the first unit that `value` reaches or else the last.
fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let unit = units.iter().find(|(size, _)| value >= *size);
    let (size, name) = unit.or(units.last()).copied().unwrap_or((1.0, ""));
    let value = value / size;
    let decimals = match value {
        0.0 | 99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}{name}")
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// A value over the rounds.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    /// `None` without values.
    pub fn new(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        Some(Self {
            least: *values.first()?,
            most: *values.last()?,
            median: values[values.len() / 2].midpoint(values[(values.len() - 1) / 2]),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn permits_that_come_back_late_lower_the_sustained_rate() {
        let bursts = |period: f64| {
            let time = |call: u32| f64::from(call / 100) * period + f64::from(call % 100) / 1e3;
            sustained((0..600).map(time).collect(), Limit::new(100, 1)).unwrap()
        };
        assert!((bursts(1.0) - 1.0).abs() < 1e-9);
        assert!((bursts(1.01) - 1.0 / 1.01).abs() < 1e-9);
        assert_eq!(sustained(vec![0.0; 200], Limit::new(100, 1)), None);
    }
}
