//! Counts a process's instructions, which a busy machine does not change as it does times.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

pub struct Callgrind {
    profile: NamedTempFile,
}

impl Callgrind {
    pub fn new() -> Result<Self> {
        let found = Command::new("valgrind").arg("--version").output();
        found.context("cannot run valgrind; install it with `apt-get install valgrind`")?;
        let profile = NamedTempFile::new()?;
        Ok(Self { profile })
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut output = OsString::from("--callgrind-out-file=");
        output.push(self.profile.path());
        let mut command = Command::new("valgrind");
        // Valgrind runs one thread at a time, and a spinning caller must not starve the driver.
        command.args(["--quiet", "--tool=callgrind", "--fair-sched=yes"]);
        command.arg(output).arg(program);
        command
    }

    /// Of all threads, once the process has exited.
    pub fn instructions(&self) -> Result<u64> {
        let profile = fs::read_to_string(self.profile.path())?;
        let total = profile
            .lines()
            .find_map(|line| line.strip_prefix("totals:"));
        Ok(total.context("callgrind wrote no total")?.trim().parse()?)
    }
}
