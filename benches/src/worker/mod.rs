//! The process that makes the calls. Each trial gets new ones, so that no contestant inherits
//! another's threads, heap or global configuration.

mod bare;
mod caller;
mod open_loop;
mod ours;
mod peers;
mod pressure;
mod stage;
mod web;

use anyhow::Result;

use crate::job::{Contestant, Job, Progress};
use stage::Stage;

/// Carries out a job, given as JSON.
pub fn work(job: &str) -> Result<()> {
    let job: Job = serde_json::from_str(job)?;
    let stage = Stage::new(job.url, job.load, job.process)?;
    let config = ours::config(&stage);
    let tally = match job.contestant {
        Contestant::Ours(function)
        | Contestant::OursMetered(function)
        | Contestant::Released(function) => ours::run(&stage, config, function),
        Contestant::OursSpawnedOn(function) => {
            let handle = stage.tokio.handle().clone();
            ours::run(&stage, config.spawn_on(handle), function)
        }
        Contestant::Bare(command) => bare::multiplexed(&stage, command),
        Contestant::BareBlocking(command) => bare::blocking(&stage, command),
        Contestant::BareCluster(command) => bare::cluster(&stage, command),
        Contestant::Trypema => peers::trypema(&stage),
        Contestant::TrypemaHybrid => peers::trypema_hybrid(&stage),
        Contestant::Governor => peers::governor(&stage),
        Contestant::GovernorBlocking => peers::governor_blocking(&stage),
        Contestant::GovernorFoldhash => peers::governor_foldhash(&stage),
        Contestant::Web(guard) => web::run(&stage, config, guard),
    }?;
    stage::announce(&Progress::Finished(tally))
}
