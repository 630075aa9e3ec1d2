//! The builds of the worker. Most contestants run in this very program.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::job::Contestant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    This,
    /// With the `metrics` feature.
    Metered,
    /// Against the released library.
    Released,
}

impl Program {
    pub fn of(contestant: Contestant) -> Self {
        match contestant {
            Contestant::OursMetered(_) => Self::Metered,
            Contestant::Released(_) => Self::Released,
            _ => Self::This,
        }
    }

    pub fn path(self) -> Result<PathBuf> {
        let this = env::current_exe()?;
        Ok(match self {
            Self::This => this,
            Self::Metered => this.with_file_name("metered"),
            Self::Released => this.with_file_name("released"),
        })
    }

    pub fn build(self) -> Result<()> {
        let (mut command, what) = match self {
            Self::This => return Ok(()),
            Self::Metered => {
                let mut cargo = Command::new(env!("CARGO"));
                cargo.args(["build", "--release", "--features", "metrics"]);
                cargo.args(["--bin", "metered", "--target-dir"]);
                (cargo, "with the `metrics` feature")
            }
            Self::Released => {
                let script = concat!(env!("CARGO_MANIFEST_DIR"), "/build-released");
                let what = "against the release, which must be in this clone's history";
                (Command::new(script), what)
            }
        };
        command.arg(target_directory()?);
        let status = command.current_dir(env!("CARGO_MANIFEST_DIR")).status()?;
        ensure!(status.success(), "cannot build {what}");
        Ok(())
    }
}

/// Cargo's, in which this program is `release/bench`.
pub fn target_directory() -> Result<PathBuf> {
    let this = env::current_exe()?;
    let directory = this.ancestors().nth(2).context("no target directory")?;
    Ok(directory.to_owned())
}
