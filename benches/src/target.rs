//! What a scenario is meant to show.

use crate::figure::{Figure, Spread};

#[derive(Clone, Debug)]
pub struct Target {
    pub figure: Figure,
    pub label: String,
    pub bound: Bound,
    /// With a rival, the bound is on the ratio of the two medians. Without one it is on the figure
    /// itself, and must hold in every round.
    pub rival: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

pub struct Verdict {
    pub subject: String,
    pub wanted: String,
    pub measured: String,
    pub met: bool,
}

impl Target {
    /// `None` when one of its contestants did not run.
    pub fn judge(&self, spread_of: impl Fn(&str) -> Option<Spread>) -> Option<Verdict> {
        let ours = spread_of(&self.label)?;
        let value = match (&self.rival, self.bound) {
            (Some(rival), _) => ours.median / spread_of(rival)?.median,
            (None, Bound::AtLeast(_)) => ours.least,
            (None, Bound::AtMost(_)) => ours.most,
        };
        let (words, bound, met) = match self.bound {
            Bound::AtLeast(bound) => ("at least", bound, value >= bound),
            Bound::AtMost(bound) => ("at most", bound, value <= bound),
        };
        let (wanted, measured) = match &self.rival {
            Some(rival) => (format!("{bound}× {rival}"), format!("{value:.2}×")),
            None => (self.figure.write(bound), self.figure.write(value)),
        };
        Some(Verdict {
            subject: format!("{}: {}", self.label, self.figure.heading()),
            wanted: format!("{words} {wanted}"),
            measured,
            met,
        })
    }
}
