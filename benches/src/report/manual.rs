//! Writes the results into the manual. Each scenario's latest section is kept in the target
//! directory, so that one can be measured again without the others.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Section, chart, targets};
use crate::program::target_directory;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");
const BEGIN: &str = "<!-- Written by `benches/run --docs`. -->\n";
const END: &str = "<!-- End of the results. -->\n";

/// Keeps a section for [`write_docs`], in this run or a later one.
pub fn keep(section: &Section) -> Result<()> {
    let path = kept_at(&section.name)?;
    fs::create_dir_all(path.parent().context("no directory")?)?;
    Ok(fs::write(path, serde_json::to_vec(section)?)?)
}

fn kept_at(name: &str) -> Result<PathBuf> {
    Ok(target_directory()?.join(format!("results/{name}.json")))
}

/// Draws the chart, and replaces the results in the manual with the kept sections of `names`.
pub fn write_docs(setting: &str, names: &[&str]) -> Result<()> {
    let (mut all, mut missing) = (Vec::<Section>::new(), Vec::new());
    for &name in names {
        let kept = fs::read(kept_at(name)?).ok();
        match kept.and_then(|json| serde_json::from_slice(&json).ok()) {
            Some(section) => all.push(section),
            None => missing.push(name),
        }
    }
    ensure!(
        missing.is_empty(),
        "the manual is unchanged until every scenario has been measured here; \
         run `benches/run --docs {}`",
        missing.join(" ")
    );

    let panels: Vec<_> = all.iter().filter_map(|each| each.panel.as_ref()).collect();
    fs::write(
        Path::new(DOCS).join("performance.svg"),
        chart::draw(&panels),
    )?;
    let picture =
        "![The main results as bar charts; the tables below hold the same](performance.svg)\n";
    let summary = [setting.to_owned(), picture.to_owned(), targets(&all)];
    let (sizing, speed): (Vec<_>, Vec<_>) = all.into_iter().partition(|each| each.for_operators);
    let tables = speed.into_iter().map(|each| each.figures);
    replace_results("performance.md", summary.into_iter().chain(tables))?;
    replace_results("operations.md", sizing.into_iter().map(|each| each.figures))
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
