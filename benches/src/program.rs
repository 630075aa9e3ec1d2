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
}

impl Program {
    pub fn of(contestant: Contestant) -> Self {
        match contestant {
            Contestant::OursMetered(_) => Self::Metered,
            _ => Self::This,
        }
    }

    pub fn path(self) -> Result<PathBuf> {
        let this = env::current_exe()?;
        Ok(match self {
            Self::This => this,
            Self::Metered => this.with_file_name("metered"),
        })
    }

    pub fn build(self) -> Result<()> {
        if self == Self::This {
            return Ok(());
        }
        let status = Command::new(env!("CARGO"))
            .args(["build", "--release", "--features", "metrics"])
            .args(["--bin", "metered", "--target-dir"])
            .arg(target_directory()?)
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .status()?;
        ensure!(status.success(), "cannot build with the `metrics` feature");
        Ok(())
    }
}

/// Cargo's, in which this program is `release/bench`.
pub fn target_directory() -> Result<PathBuf> {
    let this = env::current_exe()?;
    let directory = this.ancestors().nth(2).context("no target directory")?;
    Ok(directory.to_owned())
}
