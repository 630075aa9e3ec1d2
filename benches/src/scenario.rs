//! Several contestants under one load, taking turns.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::figure::{Figure, Spread};
use crate::job::{Contestant, Length, Load};
use crate::steal::TOLERATED;
use crate::store::{Store, Topology};
use crate::target::{Bound, Target, Verdict};
use crate::trial::Trial;

/// How often a turn that the host disturbed is taken again before it has to do.
const RETAKES: usize = 5;

pub struct Scenario {
    pub name: &'static str,
    pub title: String,
    pub rounds: usize,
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
            rounds: 5,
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

    /// Changes the length of the trials that run for a time.
    pub fn measure_for(&mut self, length: Duration) {
        for entry in &mut self.entries {
            if let Length::Timed { measure, .. } = &mut entry.load.length {
                *measure = length;
            }
        }
    }

    /// Each round starts with a different contestant, so that a drift in the machine's speed
    /// favours none.
    pub fn run(self) -> Result<Results> {
        let store = Store::start(self.topology);
        let mut trials = vec![Vec::new(); self.entries.len()];
        for round in 0..self.rounds {
            for turn in 0..self.entries.len() {
                let index = (round + turn) % self.entries.len();
                let entry = &self.entries[index];
                let trial = self.take_turn(&store, entry);
                trials[index].push(trial.with_context(|| entry.label.clone())?);
            }
        }
        Ok(Results {
            scenario: self,
            trials,
        })
    }

    fn take_turn(&self, store: &Store, entry: &Entry) -> Result<Trial> {
        // A target without a rival must hold in every turn, so none may be set aside.
        let may_retake = self.rounds > 1 && self.targets.iter().all(|t| t.rival.is_some());
        let mut retakes = if may_retake { RETAKES } else { 0 };
        loop {
            let trial = Trial::run(store, entry.contestant, entry.load)?;
            if trial.stolen <= TOLERATED || retakes == 0 {
                return Ok(trial);
            }
            retakes -= 1;
        }
    }
}

impl Results {
    /// How many turns lost more CPU time to the host than is tolerated, and how many there were.
    pub(crate) fn disturbed_turns(&self) -> (usize, usize) {
        let turns = self.trials.iter().flatten();
        let disturbed = turns.clone().filter(|trial| trial.stolen > TOLERATED);
        (disturbed.count(), turns.count())
    }

    pub(crate) fn spread(&self, label: &str, figure: Figure) -> Option<Spread> {
        let entries = &self.scenario.entries;
        let index = entries.iter().position(|entry| entry.label == label)?;
        Spread::new(figure, &self.trials[index])
    }

    pub(crate) fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        let judge = |target: &Target| target.judge(|label| self.spread(label, target.figure));
        self.scenario.targets.iter().filter_map(judge)
    }
}
