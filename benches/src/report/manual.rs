//! Writes the results into `benches/RESULTS.md` and the README. Each scenario's latest section is
//! kept in the target directory, so that one can be measured again without the others.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Section, chart, misses, summary};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const BEGIN: &str = "<!-- Written by `benches/run --docs`. -->\n";
const END: &str = "<!-- End of the results. -->\n";

/// Keeps a section for [`write_docs`], in this run or a later one.
pub fn keep(section: &Section) -> Result<()> {
    let path = kept_at(&section.name)?;
    fs::create_dir_all(path.parent().context("no directory")?)?;
    Ok(fs::write(path, serde_json::to_vec(section)?)?)
}

fn kept_at(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(format!("results/{name}.json")))
}

fn kept(name: &str) -> Option<Section> {
    serde_json::from_slice(&fs::read(kept_at(name).ok()?).ok()?).ok()
}

/// Fails if a run that leaves out these scenarios would take their results off the page.
pub fn check_kept(left_out: &[&str]) -> Result<()> {
    let mut missing = left_out.to_vec();
    missing.retain(|name| kept(name).is_none());
    ensure!(
        missing.is_empty(),
        "RESULTS.md needs every scenario, and these have not been measured here: {}",
        missing.join(" ")
    );
    Ok(())
}

/// Draws the chart, and replaces the written results with the kept sections of `names`.
pub fn write_docs(setting: &str, names: &[&str]) -> Result<()> {
    let section = |name: &&str| kept(name).unwrap_or_else(|| Section::unmeasured(name));
    let all: Vec<_> = names.iter().map(section).collect();
    let panels: Vec<_> = all.iter().filter_map(|each| each.panel.as_ref()).collect();
    fs::write(
        Path::new(ROOT).join("docs/performance.svg"),
        chart::draw(&panels),
    )?;

    let tables = |for_operators| {
        let measured = all.iter().filter(|each| each.is_measured);
        let wanted = measured.filter(|each| each.for_operators == for_operators);
        let texts: Vec<_> = wanted.map(|each| each.text.as_str()).collect();
        texts.join("\n")
    };
    let opening = format!("{}\n{setting}", summary(&all));
    replace_results(
        "benches/RESULTS.md",
        &[opening, misses(&all), tables(false), tables(true)],
    )?;
    replace_results("README.md", &[summary(&all)])
}

/// Puts each block between a pair of the page's markers, in order.
fn replace_results(page: &str, blocks: &[String]) -> Result<()> {
    let path = Path::new(ROOT).join(page);
    let old = fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
    let lost = |marker: &str| format!("{path:?} has lost a line {marker:?}");
    let (mut new, mut rest) = (String::new(), old.as_str());
    for block in blocks {
        let (above, results) = rest.split_once(BEGIN).with_context(|| lost(BEGIN))?;
        (_, rest) = results.split_once(END).with_context(|| lost(END))?;
        new += &format!("{above}{BEGIN}\n{block}\n{END}");
    }
    Ok(fs::write(path, new + rest)?)
}
