//! A process that calls until it is told to stop: this test binary, run again with orders.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Sender;
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use test_servers::wait_until;

use super::call::Call;

const ORDERS: &str = "FAULT_WORKER";

/// The URL and the seed, if this process is a worker.
pub fn orders() -> Option<(String, u64)> {
    let orders = env::var(ORDERS).ok()?;
    let (url, seed) = orders.split_once(' ')?;
    Some((url.to_owned(), seed.parse().ok()?))
}

pub struct Worker(Child);

impl Worker {
    /// Runs `test`. Each of the worker's calls goes to `calls`, which is dropped after the last.
    pub fn spawn(test: &str, url: &str, seed: u64, calls: Sender<Call>) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args(["--nocapture", test])
            .env(ORDERS, format!("{url} {seed}"))
            // The worker stops when this closes, as it also does if the test dies.
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        thread::spawn(move || {
            let mut reported = lines
                .map_while(Result::ok)
                .filter_map(|line| Call::from_line(&line));
            reported.try_for_each(|call| calls.send(call))
        });
        Self(process)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn flood(&self, keys: usize) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{keys}").expect("a worker failed");
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Such as `9120 kB`. Only Linux tells.
    pub fn resident_memory(&self) -> String {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap_or_default();
        let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        size.map_or("unknown", str::trim).to_owned()
    }

    pub fn assert_running(&mut self) {
        assert_eq!(self.0.try_wait().unwrap(), None, "a worker failed");
    }

    pub fn finish(mut self) {
        drop(self.0.stdin.take());
        wait_until("the worker exits", || self.0.try_wait().unwrap().is_some());
        assert!(self.0.wait().unwrap().success(), "a worker failed");
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
