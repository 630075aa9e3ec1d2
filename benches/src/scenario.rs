//! Several contestants under one load, taking turns.

use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use crate::figure::{Figure, Spread};
use crate::job::{Contestant, Length, Load};
use crate::steal::TOLERATED;
use crate::store::{Store, Topology};
use crate::target::{Bound, Target, Verdict};
use crate::trial::Trial;

/// A contestant that no target names is there for scale, and sits out the rounds after these.
const ROUNDS_FOR_SCALE: usize = 2;
/// A scenario starts no round after this long, so that a slow machine does not stretch the run.
const TIME_FOR_ROUNDS: Duration = Duration::from_secs(20);

pub struct Scenario {
    pub name: &'static str,
    pub title: String,
    /// What a reader needs to know beyond the title and the common method.
    pub(crate) method: &'static str,
    pub(crate) headlines: Vec<Headline>,
    rounds: usize,
    rounds_for_scale: usize,
    time_for_rounds: Duration,
    pub(crate) figures: &'static [Figure],
    pub(crate) entries: Vec<Entry>,
    pub(crate) targets: Vec<Target>,
    pub(crate) charted: bool,
    pub(crate) for_operators: bool,
    topology: Topology,
    load: Load,
}

pub(crate) struct Entry {
    pub label: String,
    pub contestant: Contestant,
    load: Load,
}

/// A row of the table that the manual opens with.
pub(crate) struct Headline {
    pub load: &'static str,
    pub label: String,
    pub rival: Option<&'static str>,
}

/// A scenario that has run.
pub struct Results {
    pub(crate) scenario: Scenario,
    /// For each entry, a trial for each round.
    trials: Vec<Vec<Trial>>,
}

impl Scenario {
    pub(crate) fn new(name: &'static str, title: impl Into<String>, load: Load) -> Self {
        use Figure::*;
        Self {
            name,
            title: title.into(),
            method: "",
            headlines: Vec::new(),
            rounds: 5,
            rounds_for_scale: ROUNDS_FOR_SCALE,
            time_for_rounds: TIME_FOR_ROUNDS,
            figures: &[Rate, P50, P99, CpuPerDecision, Passed],
            entries: Vec::new(),
            targets: Vec::new(),
            charted: false,
            for_operators: false,
            topology: Topology::Single,
            load,
        }
    }

    pub(crate) fn on(self, topology: Topology) -> Self {
        Self { topology, ..self }
    }

    pub(crate) fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    /// The table's columns. The first is shown with its spread, and is the one charted.
    pub(crate) fn figures(self, figures: &'static [Figure]) -> Self {
        Self { figures, ..self }
    }

    pub(crate) fn method(self, method: &'static str) -> Self {
        Self { method, ..self }
    }

    /// Puts the latest entry's first figure in the manual's opening table, beside a rival's.
    pub(crate) fn headline(mut self, load: &'static str, rival: Option<&'static str>) -> Self {
        let entry = self.entries.last().expect("a headline follows its entry");
        let label = entry.label.clone();
        self.headlines.push(Headline { load, label, rival });
        self
    }

    pub(crate) fn charted(mut self) -> Self {
        self.charted = true;
        self
    }

    /// Its table belongs on the operations page.
    pub(crate) fn for_operators(mut self) -> Self {
        self.for_operators = true;
        self
    }

    pub(crate) fn entry(self, label: &str, contestant: Contestant) -> Self {
        let load = self.load;
        self.entry_under(load, label, contestant)
    }

    pub(crate) fn entry_under(mut self, load: Load, label: &str, contestant: Contestant) -> Self {
        self.entries.push(Entry {
            label: label.to_owned(),
            contestant,
            load,
        });
        self
    }

    /// Sets the latest entry a target for a figure of its own.
    pub(crate) fn wants(self, figure: Figure, bound: Bound) -> Self {
        self.target(figure, bound, None)
    }

    /// Sets the latest entry a target for its ratio to an earlier one.
    pub(crate) fn versus(self, rival: &str, figure: Figure, bound: Bound) -> Self {
        let known = self.entries.iter().any(|entry| entry.label == rival);
        assert!(known, "{} has no entry {rival:?}", self.name);
        self.target(figure, bound, Some(rival.to_owned()))
    }

    fn target(mut self, figure: Figure, bound: Bound, rival: Option<String>) -> Self {
        let entry = self.entries.last().expect("a target follows its entry");
        self.targets.push(Target {
            figure,
            label: entry.label.clone(),
            bound,
            rival,
        });
        self
    }

    /// Drops the contestants whose label lacks `text`, and says whether any is left.
    pub fn keep_only(&mut self, text: &str) -> bool {
        let text = text.trim().to_lowercase();
        let wanted = |entry: &Entry| entry.label.to_lowercase().contains(&text);
        self.entries.retain(wanted);
        !self.entries.is_empty()
    }

    /// Gives every contestant this many turns.
    pub fn set_rounds(&mut self, rounds: usize) {
        (self.rounds, self.rounds_for_scale) = (rounds, rounds);
        self.time_for_rounds = Duration::MAX;
    }

    /// Changes the length of the trials that run for a time.
    pub fn measure_for(&mut self, length: Duration) {
        for entry in &mut self.entries {
            if let Length::Timed { measure, .. } = &mut entry.load.length {
                *measure = length;
            }
        }
    }

    /// Every other round runs backwards, so that a drift in the machine's speed favours nobody.
    pub fn run(self) -> Result<Results> {
        // The test servers panic when one does not start or answer.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.take_turns()));
        outcome.unwrap_or_else(|_| Err(anyhow!("it panicked")))
    }

    fn take_turns(self) -> Result<Results> {
        let store = Store::start(self.topology);
        let take_turn = match self.figures[0] {
            Figure::Instructions => Trial::count,
            _ => Trial::run,
        };
        let mut trials = vec![Vec::new(); self.entries.len()];
        let mut order: Vec<_> = self.entries.iter().enumerate().collect();
        let began = Instant::now();
        for round in (0..self.rounds).take_while(|_| began.elapsed() < self.time_for_rounds) {
            if round == self.rounds_for_scale && !self.targets.is_empty() {
                order.retain(|(_, entry)| self.is_judged(entry));
            }
            for &(index, entry) in &order {
                let trial = take_turn(&store, entry.contestant, entry.load);
                trials[index].push(trial.with_context(|| entry.label.clone())?);
            }
            order.reverse();
        }
        Ok(Results {
            scenario: self,
            trials,
        })
    }

    fn is_judged(&self, entry: &Entry) -> bool {
        let mut named = (self.targets.iter()).flat_map(|t| t.rival.iter().chain([&t.label]));
        named.any(|label| *label == entry.label)
    }
}

impl Results {
    /// How many turns lost more CPU time to the host than is tolerated, and how many there were.
    pub(crate) fn disturbed_turns(&self) -> (usize, usize) {
        let turns = self.trials.iter().flatten();
        let disturbed = turns.clone().filter(|trial| trial.stolen > TOLERATED);
        (disturbed.count(), turns.count())
    }

    /// A value for each round; none if the contestant did not run.
    pub(crate) fn rounds(&self, label: &str, figure: Figure) -> Vec<f64> {
        let entries = self.scenario.entries.iter().zip(&self.trials);
        let named = entries.filter(|(entry, _)| entry.label == label);
        let trials = named.flat_map(|(_, trials)| trials);
        trials.map(|trial| figure.of(trial)).collect()
    }

    pub(crate) fn spread(&self, label: &str, figure: Figure) -> Option<Spread> {
        Spread::new(self.rounds(label, figure))
    }

    pub(crate) fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        let judge = |target: &Target| target.judge(|label| self.rounds(label, target.figure));
        self.scenario.targets.iter().filter_map(judge)
    }
}
