//! Results as Markdown, which reads as well in a terminal as in the manual.

mod chart;
mod manual;
mod setting;
mod table;

use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::scenario::Results;
use crate::target::Verdict;
pub use manual::{keep, write_docs};
pub use setting::setting;
use table::Table;

/// All that is written about one scenario.
#[derive(Serialize, Deserialize)]
pub struct Section {
    name: String,
    /// Its heading and table.
    pub figures: String,
    verdicts: Vec<Verdict>,
    panel: Option<chart::Panel>,
    for_operators: bool,
}

impl Section {
    pub fn new(results: &Results) -> Self {
        let scenario = &results.scenario;
        Self {
            name: scenario.name.to_owned(),
            figures: figures(results),
            verdicts: results.verdicts().collect(),
            panel: scenario.charted.then(|| chart::panel(results)),
            for_operators: scenario.for_operators,
        }
    }
}

fn figures(results: &Results) -> String {
    let scenario = &results.scenario;
    let headings = scenario.figures.iter().map(|figure| figure.heading());
    let mut table = Table::new([scenario.name].into_iter().chain(headings), 1);
    for entry in &scenario.entries {
        let figures = scenario.figures.iter();
        let cells = figures.filter_map(|&figure| cell(results, &entry.label, figure));
        table.push([entry.label.clone()].into_iter().chain(cells));
    }
    let caveat = match results.disturbed_turns() {
        (0, _) => String::new(),
        (disturbed, all) => format!("\nThe host disturbed {disturbed} of these {all} turns.\n"),
    };
    format!("### {}\n\n{table}{caveat}", scenario.title)
}

fn cell(results: &Results, label: &str, figure: Figure) -> Option<String> {
    let (scenario, spread) = (&results.scenario, results.spread(label, figure)?);
    let median = figure.write(spread.median);
    let rounds = results.rounds(label, figure).len();
    if rounds == 1 || scenario.figures.first() != Some(&figure) {
        return Some(median);
    }
    let (least, most) = (figure.write(spread.least), figure.write(spread.most));
    Some(format!("{median} ({least} to {most})"))
}

/// Every target of every scenario, met or missed. Empty if there is none.
pub fn targets(all: &[Section]) -> String {
    let mut table = Table::new(["scenario", "figure", "target", "result", "measured"], 4);
    for section in all {
        for verdict in &section.verdicts {
            let result = if verdict.met { "met" } else { "**missed**" };
            let row: [&str; 5] = [
                &section.name,
                &verdict.subject,
                &verdict.wanted,
                result,
                &verdict.measured,
            ];
            table.push(row.map(str::to_owned));
        }
    }
    if table.is_empty() {
        return String::new();
    }
    format!("### Targets\n\n{table}")
}
