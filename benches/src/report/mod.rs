//! Results as Markdown, which reads as well in a terminal as in the manual.

mod chart;
mod manual;
mod setting;
mod table;

use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::scenario::{Headline, Results};
use crate::target::Verdict;
pub use manual::{check_kept, keep, write_docs};
pub use setting::setting;
use table::Table;

/// All that is written about one scenario.
#[derive(Default, Serialize, Deserialize)]
pub struct Section {
    name: String,
    /// Its heading, method and tables.
    pub text: String,
    /// Its rows of the opening table.
    headlines: Vec<[String; 3]>,
    verdicts: Vec<Verdict>,
    panel: Option<chart::Panel>,
    for_operators: bool,
    is_measured: bool,
}

impl Section {
    pub fn new(results: &Results) -> Self {
        let scenario = &results.scenario;
        let verdicts: Vec<_> = results.verdicts().collect();
        let parts = [
            format!("### {}\n", scenario.title),
            paragraph(scenario.method),
            figures(results),
            targets(&verdicts),
        ];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        Self {
            name: scenario.name.to_owned(),
            text: parts.join("\n"),
            headlines: (scenario.headlines.iter())
                .filter_map(|row| headline(results, row))
                .collect(),
            verdicts,
            panel: scenario.charted.then(|| chart::panel(results)),
            for_operators: scenario.for_operators,
            is_measured: true,
        }
    }

    /// Stands in for a scenario that failed, or that the run has not reached.
    pub fn unmeasured(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }
}

/// Wrapped like the rest of the manual.
fn paragraph(text: &str) -> String {
    let mut lines = Vec::<String>::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < 100 => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

fn headline(results: &Results, row: &Headline) -> Option<[String; 3]> {
    let figure = results.scenario.figures[0];
    let unit = match figure {
        Figure::Rate => " calls/s",
        Figure::RedisLoad => " of a Redis core",
        _ => "",
    };
    let median = |label| Some(figure.write(results.spread(label, figure)?.median));
    let beside = (row.rival).and_then(|rival| Some(format!("{} for {rival}", median(rival)?)));
    Some([
        row.load.to_owned(),
        median(&row.label)? + unit,
        beside.unwrap_or_default(),
    ])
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
    format!("{table}{caveat}")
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

fn targets(verdicts: &[Verdict]) -> String {
    let mut table = Table::new(["figure", "target", "result", "measured"], 3);
    for verdict in verdicts {
        let result = if verdict.met { "met" } else { "**missed**" };
        let row: [&str; 4] = [&verdict.subject, &verdict.wanted, result, &verdict.measured];
        table.push(row.map(str::to_owned));
    }
    if table.is_empty() {
        return String::new();
    }
    table.to_string()
}

/// The few figures that a user chooses by.
fn summary(all: &[Section]) -> String {
    let mut table = Table::new(["load", "this crate", "beside"], 3);
    for row in all.iter().flat_map(|section| &section.headlines) {
        table.push(row.clone());
    }
    table.to_string()
}

/// How many targets were met, and which were not.
pub fn misses(all: &[Section]) -> String {
    let verdicts = all.iter().flat_map(|section| &section.verdicts);
    let met = verdicts.clone().filter(|verdict| verdict.met).count();
    let mut list = String::new();
    for section in all {
        let name = &section.name;
        if !section.is_measured {
            list += &format!("- `{name}` did not finish.\n");
        }
        for verdict in section.verdicts.iter().filter(|verdict| !verdict.met) {
            let (subject, wanted) = (&verdict.subject, &verdict.wanted);
            list += &format!("- `{name}`, {subject} should be {wanted}.\n");
        }
    }
    let gap = if list.is_empty() { "" } else { "\n" };
    format!(
        "{met} of {} targets are met.\n{gap}{list}",
        verdicts.count()
    )
}
