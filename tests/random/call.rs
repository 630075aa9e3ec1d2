//! The record of one call, as a worker reports it.

use std::time::UNIX_EPOCH;

use super::budget::Micros;

pub fn now() -> Micros {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as Micros
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Granted,
    Leased,
    AdmittedInOutage,
    Exceeded,
    Overloaded,
    Unavailable,
}

/// One limit's part in one call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub process: u32,
    pub budget: usize,
    pub subject: u64,
    pub cost: u64,
    pub began: Micros,
    pub ended: Micros,
    pub outcome: Outcome,
    /// What its permit said was left, if it got one.
    pub remaining: u64,
}

impl Call {
    pub fn to_line(self) -> String {
        let Self {
            process,
            budget,
            subject,
            cost,
            began,
            ended,
            outcome,
            remaining,
        } = self;
        format!(
            "call {process} {budget} {subject} {cost} {began} {ended} {} {remaining}\n",
            outcome as u8
        )
    }

    /// The test harness prints lines of its own, which are no calls.
    pub fn from_line(line: &str) -> Option<Self> {
        use Outcome::*;
        let (_, line) = line.split_once("call ")?;
        let mut numbers = line.split(' ').map(|number| number.parse::<u64>().unwrap());
        let mut next = || numbers.next().unwrap();
        Some(Self {
            process: next() as u32,
            budget: next() as usize,
            subject: next(),
            cost: next(),
            began: next(),
            ended: next(),
            outcome: [
                Granted,
                Leased,
                AdmittedInOutage,
                Exceeded,
                Overloaded,
                Unavailable,
            ][next() as usize],
            remaining: next(),
        })
    }
}
