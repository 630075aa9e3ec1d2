//! The command behind `benches/run`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use ratelimit_bench::{Scenario, report, scenarios, worker};

/// Measures ratelimit-runtime against other limiters, and prints the results as Markdown.
#[derive(Parser)]
#[command(bin_name = "benches/run")]
struct Options {
    /// Which to run; all of them if none is named
    scenarios: Vec<String>,
    /// List the scenarios
    #[arg(long)]
    list: bool,
    /// Build, and measure nothing
    #[arg(long)]
    build: bool,
    /// One round, and smaller versions of the long scenarios
    #[arg(long)]
    quick: bool,
    /// Run only the contestants whose label contains this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// How many turns each contestant gets
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// How long to measure each turn, in the scenarios that run for a time
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: Option<u64>,
    /// Write the results into benches/RESULTS.md, and draw docs/performance.svg; scenarios that are
    /// not named keep the results of their last run with this option
    #[arg(long, conflicts_with = "only")]
    docs: bool,
    /// Be a worker
    #[arg(long, hide = true)]
    job: Option<String>,
}

fn main() -> Result<()> {
    if let Some(outcome) = worker::call_if_asked() {
        return outcome;
    }
    let options = Options::parse();
    if let Some(job) = &options.job {
        return worker::work(job);
    }
    let chosen = choose(&options)?;
    if options.list {
        for scenario in chosen {
            println!("{:18}{}", scenario.name, scenario.title);
        }
        return Ok(());
    }

    if options.docs {
        let mut left_out = names();
        left_out.retain(|&name| chosen.iter().all(|scenario| scenario.name != name));
        report::check_kept(&left_out)?;
    }
    if options.build {
        return Ok(());
    }
    let (began, setting) = (Instant::now(), report::setting()?);
    println!("{setting}");
    let (mut all, mut failed) = (Vec::new(), Vec::new());
    for scenario in chosen {
        let (name, began) = (scenario.name, Instant::now());
        let section = match scenario.run() {
            Ok(results) => report::Section::new(&results),
            Err(error) => {
                eprintln!("{name}: {error:#}");
                failed.push(name);
                report::Section::unmeasured(name)
            }
        };
        println!("{}", section.text);
        eprintln!("{name} took {} s.\n", began.elapsed().as_secs());
        // After each scenario, so that a run that is cut short keeps what it has.
        if options.docs {
            report::keep(&section)?;
            report::write_docs(&setting, &names())?;
        }
        all.push(section);
    }
    print!("{}", report::misses(&all));
    eprintln!("\nThat took {} s.", began.elapsed().as_secs());
    ensure!(failed.is_empty(), "did not finish: {}", failed.join(", "));
    Ok(())
}

fn names() -> Vec<&'static str> {
    let all = scenarios::all(false);
    all.iter().map(|scenario| scenario.name).collect()
}

fn choose(options: &Options) -> Result<Vec<Scenario>> {
    let mut chosen = scenarios::all(options.quick);
    let known = names();
    let named: Vec<_> = (options.scenarios.iter())
        .map(|name| name.trim().to_lowercase().replace('_', "-"))
        .collect();
    for name in &named {
        ensure!(
            known.contains(&name.as_str()),
            "there is no scenario {name:?}; choose from {}",
            known.join(", ")
        );
    }
    chosen.retain(|scenario| named.is_empty() || named.iter().any(|name| name == scenario.name));
    if let Some(text) = &options.only {
        chosen.retain_mut(|scenario| scenario.keep_only(text));
        ensure!(!chosen.is_empty(), "no contestant's label has {text:?}");
    }
    for scenario in &mut chosen {
        if let Some(rounds) = options.rounds.or(options.quick.then_some(1)) {
            scenario.set_rounds(rounds.into());
        }
        if let Some(seconds) = options.seconds {
            scenario.measure_for(Duration::from_secs(seconds));
        }
    }
    Ok(chosen)
}
