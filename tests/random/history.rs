//! What the workers saw, and whether it kept the promises.
//!
//! Calls are judged and forgotten as the run goes on, so its length costs no memory.

use std::collections::BTreeMap;
use std::fmt;

use super::budget::{BUDGETS, FLOODED, Micros, ORDINARY, SECOND, SHARED, Span};
use super::call::{Call, Outcome};
use super::shares::Shares;
use super::totals::Totals;

/// Far beyond the workers' deadline, since a busy machine may not run them for a while.
pub const HANG: Micros = 5 * SECOND;

/// The manual: "limits are shared again within two seconds of Redis".
pub const RECOVERY: Micros = 2 * SECOND;

#[derive(Default)]
pub struct History {
    /// Those not yet judged.
    pub calls: Vec<Call>,
    /// When Redis lost its data, in order.
    pub losses: Vec<Span>,
    /// When Redis was not answering the workers.
    pub outages: Vec<Span>,
    pub shares: Shares,
    pub totals: Totals,
    /// How many calls have been judged, by outcome and budget.
    tally: BTreeMap<(Outcome, usize), usize>,
}

impl History {
    /// Judges the calls that began before `horizon`, all of which must have been reported.
    pub fn violations_before(&mut self, horizon: Micros) -> Vec<String> {
        // Subjects change on the second, and the calls on one must be judged together.
        let horizon = horizon - horizon % SECOND;
        let calls: Vec<_> = self
            .calls
            .extract_if(.., |call| call.began < horizon)
            .collect();

        self.totals.add(&calls);
        let mut violations = self.shares.violations(&calls, &self.losses);
        let mut grants = BTreeMap::<_, Vec<_>>::new();
        for call in calls {
            *self.tally.entry((call.outcome, call.budget)).or_default() += 1;
            if call.ended > call.began + HANG {
                violations.push(format!("hung: {call:?}"));
            }
            match (call.outcome, self.era(&call)) {
                (Outcome::AdmittedInOutage | Outcome::Unavailable, _)
                    if self.was_answering(&(call.began..=call.ended)) =>
                {
                    violations.push(format!(
                        "the outage policy decided while Redis answered: {call:?}"
                    ));
                }
                (Outcome::Granted | Outcome::Leased, Some(era)) => {
                    grants
                        .entry((call.budget, call.subject, era))
                        .or_default()
                        .push(call);
                }
                _ => {}
            }
        }
        violations.extend(grants.into_values().filter_map(excess));

        for spans in [
            &mut self.losses,
            &mut self.outages,
            &mut self.shares.blackouts,
        ] {
            spans.retain(|span| span.end() + RECOVERY >= horizon);
        }
        violations
    }

    /// Whether Redis answered for all of `span`, and had done for the recovery time before it.
    pub fn was_answering(&self, span: &Span) -> bool {
        let is_apart =
            |outage: &Span| span.end() < outage.start() || outage.end() + RECOVERY < *span.start();
        self.outages.iter().all(is_apart)
    }

    /// What the run has yet to see before its silence means anything.
    pub fn unseen(&self) -> Vec<String> {
        let mut wanted = vec![(Outcome::Granted, FLOODED), (Outcome::Unavailable, SHARED)];
        for (index, budget) in BUDGETS[ORDINARY].iter().enumerate() {
            let outcomes = [
                Outcome::Granted,
                Outcome::Exceeded,
                Outcome::AdmittedInOutage,
            ];
            wanted.extend(outcomes.map(|outcome| (outcome, index)));
            wanted.extend(budget.is_leased.then_some((Outcome::Leased, index)));
        }
        wanted.retain(|pair| !self.tally.contains_key(pair));
        let describe =
            |(outcome, index): (Outcome, usize)| format!("{outcome:?} on {}", BUDGETS[index].name);
        wanted
            .into_iter()
            .map(describe)
            .chain(self.shares.unseen())
            .chain(self.totals.unseen())
            .collect()
    }

    /// How often Redis had lost its data before `call`, unless the call was too near a loss to say.
    fn era(&self, call: &Call) -> Option<usize> {
        let lease_life = BUDGETS[call.budget].lease_life();
        let era = self
            .losses
            .partition_point(|loss| loss.end() + lease_life < call.began);
        let next = self.losses.get(era);
        next.is_none_or(|loss| call.ended < *loss.start())
            .then_some(era)
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut totals = BTreeMap::<_, usize>::new();
        for ((outcome, _), count) in &self.tally {
            *totals.entry(outcome).or_default() += count;
        }
        write!(f, "{totals:?}  {}  {}", self.shares, self.totals)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn call(budget: usize, cost: u64, began: Micros, outcome: Outcome) -> Call {
        Call {
            process: 0,
            budget,
            subject: 0,
            cost,
            began,
            ended: began + 10,
            outcome,
            remaining: 0,
        }
    }

    fn violations(calls: &[Call], losses: &[Span], outages: &[Span]) -> usize {
        let mut history = History {
            calls: calls.to_vec(),
            losses: losses.to_vec(),
            outages: outages.to_vec(),
            ..History::default()
        };
        history.violations_before(Micros::MAX).len()
    }

    #[test]
    fn the_checker_finds_an_excess_unless_a_crash_explains_it() {
        for (index, budget) in BUDGETS.iter().enumerate() {
            let first = call(index, budget.limit - 1, 0, Outcome::Granted);
            let then = |cost, began| [first, call(index, cost, began, Outcome::Leased)];
            assert_eq!(violations(&then(1, 1_000), &[], &[]), 0);
            assert_eq!(violations(&then(2, 1_000), &[], &[]), 1);
            let later = then(budget.limit + u64::from(budget.limit == 1), 200_000);
            assert_eq!(violations(&later, &[], &[]), 1);
            let after_crash = then(budget.limit, 1_000 + budget.lease_life());
            assert_eq!(violations(&after_crash, &[50..=60], &[]), 0);
        }
    }

    #[test]
    fn the_checker_finds_a_hang() {
        let hung = Call {
            ended: 2 * HANG,
            ..call(0, 1, 0, Outcome::Exceeded)
        };
        assert_eq!(violations(&[hung], &[], &[]), 1);
    }

    #[test]
    fn the_checker_allows_the_outage_policy_only_in_an_outage_and_its_recovery() {
        let at = |began| [call(0, 1, began, Outcome::AdmittedInOutage)];
        let outage = [SECOND..=2 * SECOND];
        assert_eq!(violations(&at(SECOND), &[], &[]), 1);
        let refused = [call(SHARED, 1, SECOND, Outcome::Unavailable)];
        assert_eq!(violations(&refused, &[], &[]), 1);
        assert_eq!(violations(&refused, &[], &outage), 0);
        assert_eq!(violations(&at(SECOND - 11), &[], &outage), 1);
        assert_eq!(violations(&at(SECOND - 10), &[], &outage), 0);
        assert_eq!(violations(&at(4 * SECOND), &[], &outage), 0);
        assert_eq!(violations(&at(4 * SECOND + 1), &[], &outage), 1);
    }

    #[test]
    fn the_checker_keeps_only_what_it_has_yet_to_judge() {
        let grant = |began| call(0, BUDGETS[0].limit, began, Outcome::Granted);
        let mut history = History::default();
        history.outages.push(0..=1);
        history.calls = vec![grant(0), grant(9 * SECOND), grant(9 * SECOND + 900)];
        assert_eq!(history.violations_before(9 * SECOND + 500), [""; 0]);
        assert_eq!((history.calls.len(), history.outages.len()), (2, 0));
        assert_eq!(history.violations_before(10 * SECOND).len(), 1);
    }
}
