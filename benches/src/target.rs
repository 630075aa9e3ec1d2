//! What a scenario is meant to show.

use serde::{Deserialize, Serialize};

use crate::figure::{Figure, Spread};

#[derive(Clone, Debug)]
pub struct Target {
    pub figure: Figure,
    pub label: String,
    pub bound: Bound,
    /// With a rival, the bound is on the median of the ratios within each round. Without one it is
    /// on the figure itself, and must hold in every round.
    pub rival: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub subject: String,
    pub wanted: String,
    pub measured: String,
    pub met: bool,
}

impl Target {
    /// `None` when one of its contestants did not run.
    pub fn judge(&self, rounds_of: impl Fn(&str) -> Vec<f64>) -> Option<Verdict> {
        let mut values = rounds_of(&self.label);
        if let Some(rival) = &self.rival {
            let pairs = values.iter().zip(rounds_of(rival));
            values = pairs.map(|(ours, theirs)| ours / theirs).collect();
        }
        let rounds = values.len();
        let Spread {
            least,
            median,
            most,
        } = Spread::new(values)?;
        let value = match (&self.rival, self.bound) {
            (Some(_), _) => median,
            (None, Bound::AtLeast(_)) => least,
            (None, Bound::AtMost(_)) => most,
        };
        let (words, bound, met) = match self.bound {
            Bound::AtLeast(bound) => ("at least", bound, value >= bound),
            Bound::AtMost(bound) => ("at most", bound, value <= bound),
        };
        let (wanted, measured) = match &self.rival {
            Some(rival) if rounds == 1 => (format!("{bound}× {rival}"), format!("{value:.2}×")),
            Some(rival) => (
                format!("{bound}× {rival}"),
                format!("{value:.2}× ({least:.2} to {most:.2})"),
            ),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_taken_within_each_round() {
        let target = Target {
            figure: Figure::Rate,
            label: "ours".to_owned(),
            bound: Bound::AtLeast(1.0),
            rival: Some("peer".to_owned()),
        };
        // The machine slows down between the two turns of the second round. The medians alone
        // would put ours ahead, 5 to 2.
        let verdict = target.judge(|label| match label {
            "ours" => vec![5.0, 5.0, 1.0],
            _ => vec![10.0, 2.0, 2.0],
        });
        let verdict = verdict.unwrap();
        assert!(!verdict.met);
        assert_eq!(verdict.measured, "0.50× (0.50 to 2.50)");
    }
}
