//! Results as Markdown, which reads as well in a terminal as in the manual.

mod chart;
mod setting;
mod table;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::figure::Figure;
use crate::scenario::Results;
pub use setting::setting;
use table::Table;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");
const BEGIN: &str = "<!-- Written by `benches/run --docs`. -->\n";
const END: &str = "<!-- End of the results. -->\n";

/// One scenario's heading and table.
pub fn figures(results: &Results) -> String {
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
    if scenario.rounds == 1 || scenario.figures.first() != Some(&figure) {
        return Some(median);
    }
    let (least, most) = (figure.write(spread.least), figure.write(spread.most));
    Some(format!("{median} ({least} to {most})"))
}

/// Every target of every scenario, met or missed. Empty if there is none.
pub fn targets(all: &[Results]) -> String {
    let mut table = Table::new(["scenario", "figure", "target", "result", "measured"], 4);
    for results in all {
        for verdict in results.verdicts() {
            let name = results.scenario.name.to_owned();
            let result = if verdict.met { "met" } else { "**missed**" }.to_owned();
            table.push([
                name,
                verdict.subject,
                verdict.wanted,
                result,
                verdict.measured,
            ]);
        }
    }
    if table.is_empty() {
        return String::new();
    }
    format!("### Targets\n\n{table}")
}

/// Draws the chart, and replaces the results in the manual.
pub fn write_docs(setting: &str, all: &[Results]) -> Result<()> {
    let (sizing, speed): (Vec<_>, Vec<_>) = all.iter().partition(|run| run.scenario.for_operators);
    let picture =
        "![The main results as bar charts; the tables below hold the same](performance.svg)\n";
    let summary = [setting.to_owned(), picture.to_owned(), targets(all)];

    fs::write(Path::new(DOCS).join("performance.svg"), chart::draw(all))?;
    let tables = speed.into_iter().map(figures);
    replace_results("performance.md", summary.into_iter().chain(tables))?;
    replace_results("operations.md", sizing.into_iter().map(figures))
}

fn replace_results(page: &str, parts: impl Iterator<Item = String>) -> Result<()> {
    let path = Path::new(DOCS).join(page);
    let page = fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
    let lost = |marker: &str| format!("{path:?} has lost its line {marker:?}");
    let (above, rest) = page.split_once(BEGIN).with_context(|| lost(BEGIN))?;
    let (_, below) = rest.split_once(END).with_context(|| lost(END))?;

    let results = parts.collect::<Vec<_>>().join("\n");
    fs::write(path, format!("{above}{BEGIN}\n{results}\n{END}{below}"))?;
    Ok(())
}
