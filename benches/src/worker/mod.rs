//! The process that makes the calls. Each trial gets new ones, so that no contestant inherits
//! another's threads, heap or global configuration.

mod bare;
mod caller;
mod one_call;
mod open_loop;
mod ours;
mod peers;
mod pressure;
mod stage;
mod web;
mod workloads;

use std::time::Duration;
use std::{process, thread};

use anyhow::Result;

use crate::job::{Contestant, Job, Length, Progress};
pub use one_call::call_if_asked;
use stage::Stage;

/// How far a turn may overrun before it counts as hung.
const PATIENCE: Duration = Duration::from_secs(40);

/// Carries out a job, given as JSON.
pub fn work(job: &str) -> Result<()> {
    let job: Job = serde_json::from_str(job)?;
    exit_if_hung(job.load.length);
    let stage = Stage::new(job.url, job.load, job.process)?;
    let config = ours::config(&stage);
    let tally = match job.contestant {
        Contestant::Ours(function) => ours::run(&stage, config, function),
        Contestant::OursOn(workload) => workloads::run(&stage, config, workload),
        Contestant::Bare(command) => bare::multiplexed(&stage, command),
        Contestant::BareBlocking(command) => bare::blocking(&stage, command),
        Contestant::BareCluster(command) => bare::cluster(&stage, command),
        Contestant::OneCall { is_ours } => one_call::run(&stage, is_ours),
        Contestant::Trypema => peers::trypema(&stage),
        Contestant::TrypemaHybrid => peers::trypema_hybrid(&stage),
        Contestant::Governor => peers::governor(&stage),
        Contestant::GovernorBlocking => peers::governor_blocking(&stage),
        Contestant::Web(guard) => web::run(&stage, config, guard),
        Contestant::BareSemaphore => bare::semaphore(&stage),
    }?;
    stage::announce(&Progress::Finished(tally))
}

/// Fails the scenario, so that the run goes on to the next.
fn exit_if_hung(length: Length) {
    let allowed = match length {
        Length::Timed { warm_up, measure } => warm_up + measure + PATIENCE,
        Length::Calls(_) => PATIENCE,
    };
    thread::spawn(move || {
        thread::sleep(allowed);
        eprintln!("A turn has not ended after {} s.", allowed.as_secs());
        process::exit(1);
    });
}
