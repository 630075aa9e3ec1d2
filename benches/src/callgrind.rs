//! Counts a process's instructions and allocations, which a busy machine does not change as it does times.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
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
        command
            .arg("--compress-strings=no")
            .arg(output)
            .arg(program);
        command
    }

    /// Of all threads, once the process has exited.
    pub fn counts(&self) -> Result<Counts> {
        let profile = fs::read_to_string(self.profile.path())?;
        let total = profile
            .lines()
            .find_map(|line| line.strip_prefix("totals:"));
        let allocations = allocations(&profile);
        ensure!(allocations > 0, "callgrind did not name the allocator");
        Ok(Counts {
            instructions: total.context("callgrind wrote no total")?.trim().parse()?,
            allocations,
        })
    }
}

pub struct Counts {
    pub instructions: u64,
    pub allocations: u64,
}

/// A call site is a line `cfn=NAME`, and then `calls=COUNT POSITION`.
fn allocations(profile: &str) -> u64 {
    const ALLOCATORS: [&str; 4] = ["malloc", "calloc", "realloc", "posix_memalign"];
    let sites = profile.lines().zip(profile.lines().skip(1));
    let counts = sites.filter_map(|(callee, calls)| {
        let count = calls.strip_prefix("calls=")?.split(' ').next()?;
        let is_allocator = ALLOCATORS.contains(&callee.strip_prefix("cfn=")?);
        is_allocator.then(|| count.parse::<u64>().ok())?
    });
    counts.sum()
}
