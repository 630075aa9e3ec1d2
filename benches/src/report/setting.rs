//! The machine and the versions, without which a figure says little.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use test_servers::Server;

use crate::scenarios::cores;

/// One paragraph.
pub fn setting() -> Result<String> {
    let server = Server::start();
    let redis = server.info("redis_version").context("no version")?;
    let processor = processor().unwrap_or_else(|| "an unknown processor".to_owned());
    let rustc = first_line("rustc", &["--version"]).context("cannot run rustc")?;
    let rust = rustc.split(' ').nth(1).unwrap_or(&rustc);
    let peers = ["redis", "governor", "tower_governor", "trypema"].map(|name| {
        let version = locked_version(name).unwrap_or("of an unknown version");
        format!("`{name}` {version}")
    });
    Ok(format!(
        "Measured on {} cores of {processor} ({OS}, {ARCH}), with Redis {redis} and Rust {rust}.\n\
         Crates: {}.\n",
        cores(),
        peers.join(", ")
    ))
}

fn processor() -> Option<String> {
    let Ok(info) = fs::read_to_string("/proc/cpuinfo") else {
        return first_line("sysctl", &["-n", "machdep.cpu.brand_string"]);
    };
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

fn first_line(program: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    text.lines().next().map(str::to_owned)
}

fn locked_version(name: &str) -> Option<&'static str> {
    let entry = format!("name = \"{name}\"\nversion = \"");
    let (_, rest) = include_str!("../../Cargo.lock").split_once(&entry)?;
    rest.split('"').next()
}
