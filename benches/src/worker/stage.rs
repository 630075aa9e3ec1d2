//! Puts a load on a limiter, from tasks or from threads, in the same way whoever wrote it.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;
use tokio::runtime::Runtime;

use super::caller::{Caller, MEASURING, STOPPED};
use super::open_loop;
use crate::job::{Length, Load, Pacing, Progress, Tally, wall_clock};

/// A call that is answered locally never yields. Left alone, a few tasks would starve the others
/// and a limiter's background work.
const CALLS_BETWEEN_YIELDS: u64 = 256;

const MEMORY_POLL: Duration = Duration::from_millis(20);

/// An async limiter. Each task gets a clone.
pub trait Decide: Clone + Send + 'static {
    /// Whether the call is admitted. An error spoils the trial, as it is no decision.
    fn decide(&mut self, key: u64) -> impl Future<Output = Result<bool>> + Send;
}

impl<F, Answer> Decide for F
where
    F: Fn(u64) -> Answer + Clone + Send + 'static,
    Answer: Future<Output = Result<bool>> + Send,
{
    fn decide(&mut self, key: u64) -> impl Future<Output = Result<bool>> + Send {
        self(key)
    }
}

pub struct Stage {
    pub url: String,
    pub load: Load,
    pub process: u64,
    pub tokio: Runtime,
}

impl Stage {
    pub fn new(url: String, load: Load, process: u64) -> Result<Self> {
        let tokio = Runtime::new()?;
        Ok(Self {
            url,
            load,
            process,
            tokio,
        })
    }

    pub fn tasks(&self, limiter: impl Decide) -> Result<Tally> {
        let (finished, callers) = mpsc::channel();
        self.conduct(callers, || {
            for index in 0..self.load.callers {
                let (limiter, finished, load) = (limiter.clone(), finished.clone(), self.load);
                let rest = match load.pacing {
                    Pacing::BackToBack => None,
                    Pacing::Resting(rest) => Some(rest),
                    Pacing::OpenLoop(rate) => {
                        let (tokio, seed) = (
                            self.tokio.handle().clone(),
                            self.process * load.callers + index,
                        );
                        thread::spawn(move || {
                            finished
                                .send(open_loop::call(&tokio, limiter, load, rate, seed))
                                .ok()
                        });
                        continue;
                    }
                };
                let task = call_from_task(limiter, Caller::new(load, index), rest);
                self.tokio
                    .spawn(async move { finished.send(task.await).ok() });
            }
            drop(finished);
        })
    }

    /// `connect` makes each thread's limiter.
    pub fn threads<L>(&self, connect: impl Fn() -> Result<L>) -> Result<Tally>
    where
        L: FnMut(u64) -> Result<bool> + Send + 'static,
    {
        let (finished, callers) = mpsc::channel();
        let start = leak(Barrier::new(self.load.callers as usize + 1));
        for index in 0..self.load.callers {
            let (limiter, caller) = (connect()?, Caller::new(self.load, index));
            let finished = finished.clone();
            thread::spawn(move || {
                start.wait();
                finished.send(call_from_thread(limiter, caller)).ok()
            });
        }
        drop(finished);
        self.conduct(callers, || {
            start.wait();
        })
    }

    /// Starts the callers on cue, opens and closes the measurement, and adds up what they saw.
    fn conduct(
        &self,
        callers: mpsc::Receiver<Result<Caller>>,
        start: impl FnOnce(),
    ) -> Result<Tally> {
        let idle = resident_bytes()?;
        let mut peak = idle;
        let mut finished = Vec::new();
        await_cue()?;
        let measured = match self.load.length {
            Length::Timed { warm_up, measure } => {
                start();
                thread::sleep(warm_up);
                measuring(|| {
                    thread::sleep(measure);
                    Ok(())
                })?
            }
            Length::Calls(_) => measuring(|| {
                start();
                if self.load.callers == 1 {
                    // Its instructions are being counted, and polling would add some by the clock.
                    finished.extend(&callers);
                }
                loop {
                    // Being woken for each caller would add to the CPU time of its call.
                    match callers.try_recv() {
                        Ok(caller) => finished.push(caller),
                        Err(mpsc::TryRecvError::Empty) => {
                            thread::sleep(MEMORY_POLL);
                            peak = peak.max(resident_bytes()?);
                        }
                        Err(mpsc::TryRecvError::Disconnected) => return Ok(()),
                    }
                }
            })?,
        };
        STOPPED.store(true, Relaxed);
        finished.extend(callers);
        ensure!(
            finished.len() as u64 == self.load.callers,
            "a caller panicked"
        );
        let finished = finished.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(add_up(&finished, measured, peak - idle))
    }
}

async fn call_from_task(
    mut limiter: impl Decide,
    mut caller: Caller,
    rest: Option<Duration>,
) -> Result<Caller> {
    while let Some(call) = caller.begin() {
        let admitted = limiter.decide(call.key).await?;
        caller.end(call, admitted);
        if let Some(rest) = rest {
            if admitted {
                caller.admitted_at.push(wall_clock());
            }
            tokio::time::sleep(rest).await;
        } else if caller.calls.is_multiple_of(CALLS_BETWEEN_YIELDS) {
            tokio::task::yield_now().await;
        }
    }
    Ok(caller)
}

fn call_from_thread(
    mut limiter: impl FnMut(u64) -> Result<bool>,
    mut caller: Caller,
) -> Result<Caller> {
    while let Some(call) = caller.begin() {
        let admitted = limiter(call.key)?;
        caller.end(call, admitted);
    }
    Ok(caller)
}

/// How long a measurement took.
pub struct Measured {
    wall: Duration,
    cpu: Duration,
}

/// Counts the calls that end during `wait`.
pub fn measuring(wait: impl FnOnce() -> Result<()>) -> Result<Measured> {
    announce(&Progress::WarmedUp)?;
    let (began, cpu_before) = (Instant::now(), ProcessTime::try_now()?);
    MEASURING.store(true, Relaxed);
    wait()?;
    MEASURING.store(false, Relaxed);
    let measured = Measured {
        wall: began.elapsed(),
        cpu: cpu_before.try_elapsed()?,
    };
    announce(&Progress::Measured)?;
    Ok(measured)
}

fn add_up(callers: &[Caller], measured: Measured, growth: u64) -> Tally {
    let sum = |count: fn(&Caller) -> u64| callers.iter().map(count).sum::<u64>();
    let mut latencies: Vec<_> = callers.iter().flat_map(|c| &c.latencies).copied().collect();
    latencies.sort_unstable();
    let percentile = |p: usize| latencies.get(latencies.len() * p / 100).copied();
    Tally {
        rate: sum(|caller| caller.measured) as f64 / measured.wall.as_secs_f64(),
        p50: percentile(50).unwrap_or_default(),
        p99: percentile(99).unwrap_or_default(),
        calls: sum(|caller| caller.calls),
        admitted: sum(|caller| caller.admitted),
        growth,
        cpu: measured.cpu,
        admitted_at: callers
            .iter()
            .flat_map(|c| &c.admitted_at)
            .copied()
            .collect(),
        ..Tally::default()
    }
}

fn resident_bytes() -> Result<u64> {
    let memory = memory_stats::memory_stats().context("cannot read this process's memory")?;
    Ok(memory.physical_mem as u64)
}

/// Blocks until every process of the trial is ready.
pub fn await_cue() -> Result<()> {
    announce(&Progress::Ready)?;
    let cued = io::stdin().read_line(&mut String::new())? > 0;
    ensure!(cued, "the trial was called off");
    Ok(())
}

pub fn announce(progress: &Progress) -> Result<()> {
    println!("{}", serde_json::to_string(progress)?);
    Ok(())
}

/// Shares a value for the rest of the trial, with no reference count for callers to contend on.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
