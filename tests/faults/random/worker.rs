//! A process that calls until it is told to stop: this test binary, run again with orders.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, panic, thread};

use fastrand::Rng;
use ratelimit_runtime::{Config, DecidedBy, ErrorKind, acquire_all_blocking};
use tempfile::NamedTempFile;
use test_servers::wait_until;

use super::budget::BUDGETS;
use super::history::{Call, Outcome, now};

const ORDERS: &str = "FAULT_WORKER";
const THREADS: usize = 4;

pub struct Worker {
    process: Child,
    record: NamedTempFile,
}

impl Worker {
    pub fn spawn(url: &str, seed: u64) -> Self {
        let record = NamedTempFile::new().unwrap();
        let process = Command::new(env::current_exe().unwrap())
            .args(["--nocapture", "under_random_faults"])
            .env(ORDERS, format!("{url} {seed} {}", record.path().display()))
            // The worker stops when this closes, as it also does if the test dies.
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        Self { process, record }
    }

    pub fn finish(mut self) -> Vec<Call> {
        drop(self.process.stdin.take());
        wait_until("the worker exits", || {
            self.process.try_wait().unwrap().is_some()
        });
        assert!(self.process.wait().unwrap().success(), "a worker failed");
        let record = fs::read_to_string(self.record.path()).unwrap();
        record.lines().map(Call::from_line).collect()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub struct Orders {
    url: String,
    seed: u64,
    record: String,
}

impl Orders {
    pub fn received() -> Option<Self> {
        let orders = env::var(ORDERS).ok()?;
        let mut words = orders.splitn(3, ' ');
        Some(Self {
            url: words.next()?.to_owned(),
            seed: words.next()?.parse().ok()?,
            record: words.next()?.to_owned(),
        })
    }

    pub fn carry_out(self) {
        // A panic on one of the library's own threads must fail the run too.
        panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            process::exit(1);
        }));
        let config = Config::new(self.url).timeout(Duration::from_millis(200));
        ratelimit_runtime::configure(config).unwrap();

        let record = OpenOptions::new().append(true).open(self.record).unwrap();
        let mut random = Rng::with_seed(self.seed);
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            for _ in 0..THREADS {
                let (mut random, mut record, is_over) = (random.fork(), &record, &is_over);
                scope.spawn(move || {
                    while !is_over.load(Ordering::Relaxed) {
                        for call in call(&mut random) {
                            record.write_all(call.to_line().as_bytes()).unwrap();
                        }
                        thread::sleep(Duration::from_micros(random.u64(..8_000)));
                    }
                });
            }
            io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
            is_over.store(true, Ordering::Relaxed);
        });
        wait_until("the worker has recovered", || {
            ratelimit_runtime::ping_blocking().is_ok()
        });
    }
}

/// Makes one call, on one limit or on a stack of two.
fn call(random: &mut Rng) -> Vec<Call> {
    let depth = random.usize(1..=2);
    let budgets = random.choose_multiple(0..BUDGETS.len(), depth);
    let (began, cost) = (now(), random.u64(1..=3));
    // A new subject each second keeps keys being created and expiring.
    let subject = began / 1_000_000;
    let claim = |&budget: &usize| BUDGETS[budget].limiter().claim(subject).cost(cost);
    let result = acquire_all_blocking(budgets.iter().map(claim));
    let ended = now();

    let outcome = |index: usize| match &result {
        Ok(permits) => match permits[index].decided_by() {
            DecidedBy::Redis | DecidedBy::Lease => Outcome::Granted,
            DecidedBy::Outage => Outcome::AdmittedInOutage,
            other => panic!("decided by {other:?}"),
        },
        Err(error) => match error.kind() {
            ErrorKind::Exceeded => Outcome::Exceeded,
            ErrorKind::Overloaded => Outcome::Overloaded,
            _ => panic!("{error}"),
        },
    };
    let parts = budgets.into_iter().enumerate();
    parts
        .map(|(index, budget)| Call {
            budget,
            subject,
            cost,
            began,
            ended,
            outcome: outcome(index),
        })
        .collect()
}
