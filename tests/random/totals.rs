//! Holds the whole history of each subject of one budget to the manual's bound: what the fleet admitted
//! against the limit, and what Redis finally shows against what was admitted.

use std::collections::BTreeMap;
use std::fmt;

use super::budget::{BUDGETS, Micros, SECOND, Span, TOTAL, WORKERS};
use super::call::{Call, Outcome};

/// How long the workers call one subject.
pub const SUBJECT_LIFE: Micros = 4 * SECOND;
const LIMIT: u64 = BUDGETS[TOTAL].limit;
/// The calls that the fleet can have in flight when one fault strikes. A worker makes one at a time.
/// The fault strikes four times, and three more calls may be sent before the breaker opens.
const IN_FLIGHT: u64 = 7 * WORKERS as u64;

#[derive(Default)]
pub struct Totals {
    /// When Redis failed or lost data, and whether that was so for all processes together.
    pub faults: Vec<(Span, bool)>,
    /// The processes that have exited, and how many of them had by the last loss of data.
    pub exited: Vec<u32>,
    pub exited_by_loss: usize,
    admitted: BTreeMap<u64, Vec<Call>>,
    judged: u64,
    /// The subjects that reached the limit with calls that were admitted in an outage.
    filled: u64,
    /// The most by which the limit was passed, and by which Redis differed from what was admitted.
    worst: (u64, u64),
}

impl Totals {
    pub fn add(&mut self, calls: &[Call]) {
        let is_admitted =
            |call: &&Call| matches!(call.outcome, Outcome::Granted | Outcome::AdmittedInOutage);
        for call in calls
            .iter()
            .filter(|call| call.budget == TOTAL)
            .filter(is_admitted)
        {
            self.admitted.entry(call.subject).or_default().push(*call);
        }
    }

    /// Judges the subjects that ended before `horizon`. `shown` waits for Redis to show at least so
    /// much of one, and says what it shows.
    pub fn violations_before(
        &mut self,
        horizon: Micros,
        mut shown: impl FnMut(u64, u64) -> u64,
    ) -> Vec<String> {
        let open = self.admitted.split_off(&(horizon / SUBJECT_LIFE));
        let mut violations = Vec::new();
        for (subject, calls) in std::mem::replace(&mut self.admitted, open) {
            let life = subject * SUBJECT_LIFE..=calls.iter().map(|call| call.ended).max().unwrap();
            // A late charge or a restoration can meet a later fault, but only calls are in flight.
            let meets = |span: &Span| {
                span.start() <= life.end() && *life.start() <= span.end() + 2 * SECOND
            };
            let faults = Vec::from_iter(self.faults.iter().filter(|(span, _)| meets(span)));
            let in_flight = IN_FLIGHT * faults.len() as u64;
            let unknown: u64 = faults
                .iter()
                .map(|(span, is_for_all)| unknown(&calls, span, *is_for_all))
                .sum();

            let admitted = calls.len() as u64;
            let forgotten = known_only_to(&calls, &self.exited[..self.exited_by_loss]);
            let expected = admitted.saturating_sub(in_flight + forgotten)..=admitted + in_flight;
            let shown = shown(subject, *expected.start());
            if admitted > LIMIT + unknown + in_flight || !expected.contains(&shown) {
                violations.push(format!(
                    "subject {subject}: {admitted} admitted and {shown} shown, \
                     with {unknown} unknown and {in_flight} in flight at {faults:?}"
                ));
            }
            let is_shared = calls
                .iter()
                .any(|call| call.outcome == Outcome::AdmittedInOutage);
            (self.judged, self.filled) = (
                self.judged + 1,
                self.filled + u64::from(is_shared && admitted >= LIMIT),
            );
            let (over, off) = self.worst;
            self.worst = (
                over.max(admitted.saturating_sub(LIMIT)),
                off.max(shown.abs_diff(admitted)),
            );
        }
        (self.faults).retain(|(span, _)| span.end() + 4 * SUBJECT_LIFE >= horizon);
        violations
    }

    pub fn unseen(&self) -> Option<String> {
        (self.filled == 0).then(|| "a limit that was reached across an outage".to_owned())
    }
}

/// What the processes could not know at a fault: the rounding of their parts, and what was spent since
/// one of them last heard. Where each is cut off at its own time, nobody knows of the others' parts.
fn unknown(calls: &[Call], fault: &Span, is_for_all: bool) -> u64 {
    let before = || calls.iter().filter(|call| call.began <= *fault.start());
    let mut heard = BTreeMap::new();
    for call in
        before().filter(|call| call.outcome == Outcome::Granted && call.ended <= *fault.start())
    {
        let last = heard.entry(call.process).or_default();
        *last = call.began.max(*last);
    }
    let oldest = heard.values().min().filter(|_| heard.len() >= WORKERS);
    let stale = before().filter(|call| oldest.is_none_or(|oldest| call.ended >= *oldest));
    let alone = (calls.iter())
        .filter(|call| !is_for_all && call.outcome == Outcome::AdmittedInOutage)
        .filter(|call| (*fault.start()..=fault.end() + 2 * SECOND).contains(&call.ended));
    (WORKERS - 1 + stale.count() + alone.count()) as u64
}

/// The calls of these processes that no other has heard of. No running process can restore them.
fn known_only_to(calls: &[Call], processes: &[u32]) -> u64 {
    let is_theirs = |call: &&Call| processes.contains(&call.process);
    let others = (calls.iter()).filter(|call| !is_theirs(call) && call.outcome == Outcome::Granted);
    let heard = others.map(|call| call.began).max().unwrap_or(0);
    let theirs = calls.iter().filter(is_theirs);
    theirs.filter(|call| call.ended >= heard).count() as u64
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            judged,
            filled,
            worst: (over, off),
            ..
        } = self;
        write!(
            f,
            "totals: {judged} judged, {filled} filled across an outage, at most {over} over and {off} off"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The workers take turns to use half of the limit, and then so many are admitted in an outage.
    fn history(in_outage: u64) -> Totals {
        let call = |index: u64| Call {
            process: (index % WORKERS as u64) as u32,
            budget: TOTAL,
            subject: 0,
            cost: 1,
            began: 10 * index,
            ended: 10 * index + 1,
            outcome: if index < LIMIT / 2 {
                Outcome::Granted
            } else {
                Outcome::AdmittedInOutage
            },
            remaining: 0,
        };
        let mut totals = Totals::default();
        totals.add(&Vec::from_iter((0..LIMIT / 2 + in_outage).map(call)));
        totals
    }

    fn violations(in_outage: u64, shown: u64, is_for_all: bool) -> usize {
        let mut totals = history(in_outage);
        totals.faults.push((5 * LIMIT - 1..=SECOND, is_for_all));
        totals.violations_before(SUBJECT_LIFE, |_, _| shown).len()
    }

    #[test]
    fn a_loss_may_take_only_what_a_process_that_had_exited_alone_knew() {
        let last = (LIMIT / 2 - 1) as u32 % WORKERS as u32;
        let violations = |process, exited_by_loss, missing: u64| {
            let mut totals = history(0);
            (totals.exited, totals.exited_by_loss) = (vec![process], exited_by_loss);
            totals
                .violations_before(SUBJECT_LIFE, |_, _| LIMIT / 2 - missing)
                .len()
        };
        assert_eq!(violations(last, 1, 1), 0);
        assert_eq!(violations(last, 1, 2), 1);
        assert_eq!(violations(last, 0, 1), 1);
        assert_eq!(violations(last + 1, 1, 1), 1);
    }

    #[test]
    fn the_checker_allows_only_what_the_processes_could_not_know() {
        let most = LIMIT / 2 + 2 * WORKERS as u64 - 1 + IN_FLIGHT;
        assert_eq!(violations(most, LIMIT / 2 + most, true), 0);
        assert_eq!(violations(most + 1, LIMIT / 2 + most, true), 1);
        assert_eq!(violations(most + 1, LIMIT / 2 + most, false), 0);
    }

    #[test]
    fn the_checker_finds_an_outage_that_is_not_charged_or_charged_twice() {
        assert_eq!(violations(100, LIMIT / 2 + 100, true), 0);
        assert_eq!(violations(100, LIMIT / 2, true), 1);
        assert_eq!(violations(100, LIMIT / 2 + 200, true), 1);
        assert_eq!(violations(100, 100, false), 1);
    }
}
