//! Whether `on_outage = "share"` kept to its bound.
//!
//! Each process is held to its own part of what it last saw left, or of the limit if it had not seen
//! the budget. Over `n` processes these add up to at most the manual's `left + n − 1`.

use std::collections::BTreeMap;
use std::fmt;

use super::budget::{BUDGETS, SHARED, Span, WORKERS};
use super::call::{Call, Outcome};

const LIMIT: u64 = BUDGETS[SHARED].limit;

#[derive(Default)]
pub struct Shares {
    /// When no charge could reach Redis, so that no process could start its count afresh.
    pub blackouts: Vec<Span>,
    /// How often a process took exactly its part of a budget that it had seen, and of one it had not.
    filled_seen: usize,
    filled_unseen: usize,
}

impl Shares {
    /// `calls` has every call on its subjects. Redis lost its data in `losses`.
    pub fn violations(&mut self, calls: &[Call], losses: &[Span]) -> Vec<String> {
        let shared = Vec::from_iter(calls.iter().filter(|call| call.budget == SHARED).copied());
        let mut accounts = BTreeMap::<_, Vec<_>>::new();
        for call in &shared {
            let account = accounts.entry((call.process, call.subject));
            account.or_default().push(*call);
        }

        let mut violations = Vec::new();
        for blackout in &self.blackouts {
            for ((process, subject), calls) in &accounts {
                let left = last_grant(blackout, calls, losses)
                    .map(|grant| LIMIT.min(grant.remaining + refundable(grant, &shared)));
                let part = left.unwrap_or(LIMIT).div_ceil(WORKERS as u64);
                let admitted = admitted_in(blackout, calls);
                if admitted > part {
                    violations.push(format!(
                        "process {process} admitted {admitted} of {subject} in {blackout:?}, \
                         where its part was {part}"
                    ));
                } else if admitted == part && part > 0 {
                    match left {
                        Some(_) => self.filled_seen += 1,
                        None => self.filled_unseen += 1,
                    }
                }
            }
        }
        violations
    }

    /// A bound that nobody reached has not been tested.
    pub fn unseen(&self) -> impl Iterator<Item = String> {
        [
            (self.filled_seen, "a seen"),
            (self.filled_unseen, "an unseen"),
        ]
        .into_iter()
        .filter(|(count, _)| *count == 0)
        .map(|(_, kind)| format!("a full share of {kind} budget"))
    }
}

impl fmt::Display for Shares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seen, unseen) = (self.filled_seen, self.filled_unseen);
        write!(f, "full shares: {seen} seen, {unseen} unseen")
    }
}

/// The last grant by Redis before the blackout, unless Redis has lost its data since.
fn last_grant(blackout: &Span, calls: &[Call], losses: &[Span]) -> Option<Call> {
    let grants = calls.iter().filter(|call| call.outcome == Outcome::Granted);
    let last = grants
        .filter(|call| call.ended < *blackout.start())
        .max_by_key(|call| call.ended)?;
    let is_lost = |loss: &Span| (last.began..*blackout.start()).contains(loss.end());
    (!losses.iter().any(is_lost)).then_some(*last)
}

/// The most that can have come back since `grant`: a grant that arrives too late is refunded.
fn refundable(grant: Call, calls: &[Call]) -> u64 {
    calls
        .iter()
        .filter(|call| call.subject == grant.subject && call.began < grant.ended)
        .filter(|call| call.outcome != Outcome::Granted)
        .map(|call| call.cost)
        .sum()
}

fn admitted_in(blackout: &Span, calls: &[Call]) -> u64 {
    calls
        .iter()
        .filter(|call| call.outcome == Outcome::AdmittedInOutage)
        .filter(|call| blackout.contains(&call.began) && blackout.contains(&call.ended))
        .map(|call| call.cost)
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEEN: Call = Call {
        process: 1,
        budget: SHARED,
        subject: 0,
        cost: 1,
        began: 10,
        ended: 20,
        outcome: Outcome::Granted,
        remaining: 10,
    };

    fn admitted(process: u32, cost: u64) -> Call {
        Call {
            process,
            cost,
            began: 110,
            ended: 120,
            outcome: Outcome::AdmittedInOutage,
            ..SEEN
        }
    }

    /// The violations, and the kinds of full share that are still to be seen.
    fn judge(calls: &[Call], losses: &[Span]) -> (usize, usize) {
        let mut shares = Shares::default();
        shares.blackouts.push(100..=200);
        let violations = shares.violations(calls, losses);
        (violations.len(), shares.unseen().count())
    }

    #[test]
    fn the_checker_holds_each_process_to_its_part_of_what_it_saw() {
        assert_eq!(judge(&[SEEN, admitted(1, 3)], &[]), (0, 2));
        assert_eq!(judge(&[SEEN, admitted(1, 4)], &[]), (0, 1));
        assert_eq!(judge(&[SEEN, admitted(1, 4), admitted(1, 1)], &[]), (1, 2));
        assert_eq!(
            judge(&[SEEN, admitted(1, 4), admitted(2, 101)], &[]),
            (0, 0)
        );
        assert_eq!(judge(&[SEEN, admitted(2, 102)], &[]), (1, 2));
    }

    #[test]
    fn the_checker_lets_only_an_earlier_crash_or_a_refund_excuse_a_larger_share() {
        let calls = [SEEN, admitted(1, 5)];
        assert_eq!(judge(&calls, &[0..=5]).0, 1);
        assert_eq!(judge(&calls, &[30..=50]).0, 0);
        assert_eq!(judge(&calls, &[99..=210]).0, 1);

        let too_late = Call {
            process: 2,
            cost: 3,
            outcome: Outcome::Overloaded,
            ..SEEN
        };
        assert_eq!(judge(&[too_late, SEEN, admitted(1, 5)], &[]).0, 0);
        assert_eq!(judge(&[too_late, SEEN, admitted(1, 6)], &[]).0, 1);
    }
}
