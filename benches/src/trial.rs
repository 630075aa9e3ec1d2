//! One turn of one contestant: starts its workers together, and reads Redis as they go.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::callgrind::Callgrind;
use crate::job::{Contestant, Job, Length, Load, Progress, Tally};
use crate::steal::Ticks;
use crate::store::{Reading, Store};

#[derive(Clone, Debug)]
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
    /// For each call. Zero unless they were counted.
    pub instructions: f64,
    pub allocations: f64,
    /// The size of the sync's keys in Redis, at the end.
    pub control_bytes: f64,
}

impl Trial {
    pub fn run(store: &Store, contestant: Contestant, load: Load) -> Result<Self> {
        Self::run_under(None, store, contestant, load)
    }

    /// Counts the instructions of the load and of a fifth of it. Starting, connecting and exiting
    /// cost both runs the same, so the difference is the calls alone.
    pub fn count(store: &Store, contestant: Contestant, load: Load) -> Result<Self> {
        let Length::Calls(calls) = load.length else {
            bail!("instructions are counted for a number of calls, not for a time");
        };
        let count = |calls| {
            let (callgrind, length) = (Callgrind::new()?, Length::Calls(calls));
            let load = Load { length, ..load };
            let trial = Self::run_under(Some(&callgrind), store, contestant, load)?;
            anyhow::Ok((trial, callgrind.counts()?))
        };
        let ((short, few), (long, many)) = (count(calls / 5)?, count(calls)?);
        let calls = (long.tally.calls - short.tally.calls) as f64;
        Ok(Self {
            instructions: many.instructions.saturating_sub(few.instructions) as f64 / calls,
            allocations: many.allocations.saturating_sub(few.allocations) as f64 / calls,
            ..long
        })
    }

    fn run_under(
        callgrind: Option<&Callgrind>,
        store: &Store,
        contestant: Contestant,
        load: Load,
    ) -> Result<Self> {
        store.clear();
        crate::overrides::provide(store, contestant)?;
        let link = (!load.round_trip.is_zero()).then(|| store.link(load.round_trip));
        let workers = (0..load.processes).map(|process| {
            let job = Job {
                url: link.as_ref().map_or_else(|| store.url(), |link| link.url()),
                contestant,
                load,
                process,
            };
            Worker::start(&job, callgrind)
        });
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
        let trial = Self {
            load,
            tally,
            span: ready.at.elapsed(),
            before: match load.length {
                Length::Timed { warm_up, .. } if !warm_up.is_zero() => warmed_up,
                _ => ready,
            },
            after: measured,
            stolen: ticks.share_stolen(),
            instructions: 0.0,
            allocations: 0.0,
            control_bytes: store.control_bytes(),
        };
        if callgrind.is_some() {
            // It writes its count as the process exits.
            for worker in &mut workers {
                ensure!(worker.process.wait()?.success(), "the worker failed");
            }
        }
        Ok(trial)
    }
}

struct Worker {
    process: Child,
    reports: BufReader<ChildStdout>,
}

impl Worker {
    fn start(job: &Job, callgrind: Option<&Callgrind>) -> Result<Self> {
        let program = std::env::current_exe()?;
        let mut command = match callgrind {
            Some(callgrind) => callgrind.command(&program),
            None => Command::new(program),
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
