//! One turn of one contestant: starts its workers together, and reads Redis as they go.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::job::{Contestant, Job, Length, Load, Progress, Tally};
use crate::steal::Ticks;
use crate::store::{Reading, Store};

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub load: Load,
    pub tally: Tally,
    /// From before the first call until after the last.
    pub span: Duration,
    /// Redis as the measurement began, and as it ended.
    pub before: Reading,
    pub after: Reading,
    /// The share of the CPU time that the host took.
    pub stolen: f64,
}

impl Trial {
    pub fn run(store: &Store, contestant: Contestant, load: Load) -> Result<Self> {
        store.clear();
        let job = Job {
            url: store.url(),
            contestant,
            load,
        };
        let workers = (0..load.processes).map(|_| Worker::start(&job));
        let mut workers = workers.collect::<Result<Vec<_>>>()?;
        let read_when_all_report = |workers: &mut [Worker]| {
            for worker in workers {
                worker.next_report()?;
            }
            anyhow::Ok(store.read())
        };

        let ready = read_when_all_report(&mut workers)?;
        let ticks = Ticks::now();
        workers.iter_mut().try_for_each(Worker::cue)?;
        let warmed_up = read_when_all_report(&mut workers)?;
        let measured = read_when_all_report(&mut workers)?;
        let mut tally = Tally::default();
        for worker in &mut workers {
            match worker.next_report()? {
                Progress::Finished(share) => tally = tally.merge(share),
                other => bail!("a worker said {other:?} out of turn"),
            }
        }
        Ok(Self {
            load,
            tally,
            span: ready.at.elapsed(),
            before: match load.length {
                Length::Timed { warm_up, .. } if !warm_up.is_zero() => warmed_up,
                _ => ready,
            },
            after: measured,
            stolen: ticks.share_stolen(),
        })
    }
}

struct Worker {
    process: Child,
    reports: BufReader<ChildStdout>,
}

impl Worker {
    fn start(job: &Job) -> Result<Self> {
        let mut command = match job.contestant {
            Contestant::OursMetered(_) => Command::new(build_metered()?),
            _ => Command::new(env::current_exe()?),
        };
        let mut process = command
            .args(["--job", &serde_json::to_string(job)?])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start a worker")?;
        let reports = BufReader::new(process.stdout.take().context("no pipe from the worker")?);
        Ok(Self { process, reports })
    }

    fn cue(&mut self) -> Result<()> {
        let input = self.process.stdin.as_mut();
        Ok(writeln!(input.context("no pipe to the worker")?)?)
    }

    fn next_report(&mut self) -> Result<Progress> {
        let mut line = String::new();
        ensure!(self.reports.read_line(&mut line)? > 0, "the worker failed");
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A cargo feature takes a second build, which only the scenario that needs it should wait for.
fn build_metered() -> Result<PathBuf> {
    let status = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--release"])
        .args(["--features", "metrics", "--bin", "metered"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .status()?;
    ensure!(status.success(), "cannot build with the `metrics` feature");
    Ok(env::current_exe()?.with_file_name("metered"))
}
