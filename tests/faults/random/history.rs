//! What the workers saw, and whether it kept the promises.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::UNIX_EPOCH;

use super::budget::{BUDGETS, LEASE_LIFE, Micros};

/// Far beyond the workers' deadline, since a busy machine may not run them for a while.
const HANG: Micros = 5_000_000;

pub fn now() -> Micros {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as Micros
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// Admitted by Redis, directly or through a lease.
    Granted,
    AdmittedInOutage,
    Exceeded,
    Overloaded,
}

/// One limit's part in one call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub budget: usize,
    pub subject: u64,
    pub cost: u64,
    pub began: Micros,
    pub ended: Micros,
    pub outcome: Outcome,
}

impl Call {
    pub fn to_line(self) -> String {
        let Self {
            budget,
            subject,
            cost,
            began,
            ended,
            outcome,
        } = self;
        format!(
            "{budget} {subject} {cost} {began} {ended} {}\n",
            outcome as u8
        )
    }

    pub fn from_line(line: &str) -> Self {
        use Outcome::*;
        let mut numbers = line.split(' ').map(|number| number.parse::<u64>().unwrap());
        let mut next = || numbers.next().unwrap();
        Self {
            budget: next() as usize,
            subject: next(),
            cost: next(),
            began: next(),
            ended: next(),
            outcome: [Granted, AdmittedInOutage, Exceeded, Overloaded][next() as usize],
        }
    }
}

#[derive(Default)]
pub struct History {
    pub calls: Vec<Call>,
    /// When Redis lost its data, in order.
    pub losses: Vec<RangeInclusive<Micros>>,
}

impl History {
    pub fn violations(&self) -> Vec<String> {
        let hung = self
            .calls
            .iter()
            .filter(|call| call.ended > call.began + HANG);
        let mut violations: Vec<_> = hung.map(|call| format!("hung: {call:?}")).collect();

        let mut grants = BTreeMap::<_, Vec<_>>::new();
        for call in self
            .calls
            .iter()
            .filter(|call| call.outcome == Outcome::Granted)
        {
            if let Some(era) = self.era(call) {
                grants
                    .entry((call.budget, call.subject, era))
                    .or_default()
                    .push(*call);
            }
        }
        violations.extend(grants.into_values().filter_map(excess));
        violations
    }

    /// Whether the run saw grants, denials and an outage.
    pub fn is_eventful(&self) -> bool {
        let tally = self.tally();
        let outcomes = [
            Outcome::Granted,
            Outcome::Exceeded,
            Outcome::AdmittedInOutage,
        ];
        outcomes.iter().all(|outcome| tally.contains_key(outcome))
    }

    /// How often Redis had lost its data before `call`, unless the call was too near a loss to say.
    fn era(&self, call: &Call) -> Option<usize> {
        let era = self
            .losses
            .partition_point(|loss| loss.end() + LEASE_LIFE < call.began);
        let next = self.losses.get(era);
        next.is_none_or(|loss| call.ended < *loss.start())
            .then_some(era)
    }

    fn tally(&self) -> BTreeMap<Outcome, usize> {
        let mut tally = BTreeMap::new();
        for call in &self.calls {
            *tally.entry(call.outcome).or_default() += 1;
        }
        tally
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} across {} crashes", self.tally(), self.losses.len())
    }
}

/// Finds a span in which more calls began and ended than their budget allows.
fn excess(mut grants: Vec<Call>) -> Option<String> {
    grants.sort_by_key(|call| call.ended);
    for first in &grants {
        let budget = &BUDGETS[first.budget];
        let mut granted = 0;
        for last in grants.iter().filter(|call| call.began >= first.began) {
            granted += last.cost;
            let span = first.began..=last.ended;
            if granted > budget.most_within(span.clone()) {
                return Some(format!("{} granted {granted} in {span:?}", budget.name));
            }
        }
    }
    None
}

#[test]
fn the_checker_finds_an_excess_unless_a_crash_explains_it() {
    for (budget, limit) in [40, 10, 10, 10, 10, 100].into_iter().enumerate() {
        let grant = |cost, began| Call {
            budget,
            subject: 0,
            cost,
            began,
            ended: began + 10,
            outcome: Outcome::Granted,
        };
        let violations = |second: Call, losses| {
            let calls = vec![grant(limit - 1, 0), second];
            History { calls, losses }.violations().len()
        };
        assert_eq!(violations(grant(1, 1_000), vec![]), 0);
        assert_eq!(violations(grant(2, 1_000), vec![]), 1);
        assert_eq!(violations(grant(limit, 200_000), vec![]), 1);
        assert_eq!(violations(grant(limit, 200_000), vec![50..=60]), 0);
        assert_eq!(
            violations(
                Call {
                    ended: 2 * HANG,
                    ..grant(1, 0)
                },
                vec![]
            ),
            1
        );
    }
}
