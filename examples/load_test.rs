//! 200 threads in four processes call one function, limited to 5 a second, as fast as they can.
//!
//! ```text
//! cargo run --release --example load_test [SECONDS]
//! ```
//!
//! It starts its own Redis (`REDIS_SERVER` names the binary), and fails if the limit is ever passed.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use ratelimit_runtime::{ErrorKind, RateLimitError, rate_limit};
use test_servers::Server;

const PROCESSES: usize = 4;
const THREADS_EACH: usize = 50;
const LIMIT: usize = 5;
const SECOND: Duration = Duration::from_secs(1);

// With `deny`, every call that passes was admitted by Redis.
#[rate_limit(per = "second", limit = LIMIT, name = "send_code", on_outage = "deny")]
fn send_code() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() -> Result<()> {
    match env::args().nth(1).as_deref() {
        Some("--worker") => work(),
        Some(text) => match text.trim().parse() {
            Ok(seconds @ 1..=3_600) => supervise(seconds),
            _ => bail!("the argument is a number of seconds from 1 to 3600, not {text:?}"),
        },
        None => supervise(10),
    }
}

/// When an admitted call began and ended, in microseconds. Redis decided somewhere in between.
#[derive(Clone, Copy)]
struct Admission {
    began: u64,
    ended: u64,
}

/// One line from a worker.
enum Report {
    Admitted(Admission),
    Refused { exceeded: u64, undecided: u64 },
}

fn supervise(seconds: u32) -> Result<()> {
    let redis = Server::start();
    let threads = PROCESSES * THREADS_EACH;
    println!("{threads} threads in {PROCESSES} processes share {LIMIT} calls a second.");
    println!("Calls that Redis admits in the same millisecond share an entry of its sorted set.\n");

    let (sender, reports) = mpsc::channel();
    let mut workers = (0..PROCESSES)
        .map(|_| spawn_worker(&redis, sender.clone()))
        .collect::<Result<Vec<_>>>()?;
    drop(sender);

    let mut admissions = watch(&redis, &reports, seconds)?;
    for worker in &mut workers {
        drop(worker.stdin.take());
    }
    for worker in &mut workers {
        ensure!(worker.wait()?.success(), "a worker failed");
    }
    admissions.extend(reports.iter().filter_map(|report| match report {
        Report::Admitted(admission) => Some(admission),
        Report::Refused { .. } => None,
    }));

    let most = most_in_any_second(&admissions);
    println!("\nThe busiest span of one second held {most} calls.");
    ensure!(most <= LIMIT, "that is over the limit");

    // A grant is stamped at the end of its millisecond.
    thread::sleep(SECOND + Duration::from_millis(2));
    let keys = redis.keys();
    ensure!(keys.is_empty(), "Redis still holds {keys:?}");
    println!("A second after the last call, Redis holds no key.");
    Ok(())
}

/// Prints a line for each second, and returns the admissions of that time.
fn watch(redis: &Server, reports: &Receiver<Report>, seconds: u32) -> Result<Vec<Admission>> {
    // Permits come free a second after they were taken, so in bursts. Ending each line between
    // two bursts keeps a burst from being split over two lines.
    test_servers::wait_until("the first call is admitted", || !redis.keys().is_empty());
    let start = Instant::now();

    println!("second  admitted     refused  undecided  in Redis");
    let mut admissions = Vec::new();
    for second in 1..=seconds {
        let end = start + SECOND * second - SECOND / 4;
        thread::sleep(end.saturating_duration_since(Instant::now()));
        let (mut admitted, mut refused, mut failed) = (0, 0, 0);
        for report in reports.try_iter() {
            match report {
                Report::Admitted(admission) => {
                    admissions.push(admission);
                    admitted += 1;
                }
                Report::Refused {
                    exceeded,
                    undecided,
                } => {
                    refused += exceeded;
                    failed += undecided;
                }
            }
        }
        let stored = describe_keys(redis)?;
        println!("{second:>6}  {admitted:>8}  {refused:>10}  {failed:>9}  {stored}");
    }
    Ok(admissions)
}

fn describe_keys(redis: &Server) -> Result<String> {
    match &redis.keys()[..] {
        [] => Ok("nothing".to_owned()),
        [key] => {
            let entries: usize = redis.query(&["ZCARD", key]);
            // One entry is bookkeeping, and calls within one millisecond share another.
            ensure!(entries <= LIMIT + 1, "{key} has {entries} entries");
            Ok(format!("one sorted set of size {entries}"))
        }
        keys => bail!("Redis holds more than one key: {keys:?}"),
    }
}

/// The most calls that both began and ended within one second.
fn most_in_any_second(admissions: &[Admission]) -> usize {
    let within_a_second_of = |first: &Admission| {
        let span = first.began..first.began + 1_000_000;
        let is_inside =
            |call: &&Admission| span.contains(&call.began) && span.contains(&call.ended);
        admissions.iter().filter(is_inside).count()
    };
    admissions.iter().map(within_a_second_of).max().unwrap_or(0)
}

fn spawn_worker(redis: &Server, reports: Sender<Report>) -> Result<Child> {
    let mut worker = Command::new(env::current_exe()?)
        .arg("--worker")
        .env("RATELIMIT_REDIS_URL", redis.url())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let output = BufReader::new(worker.stdout.take().context("the worker has no output")?);
    thread::spawn(move || {
        let lines = output.lines().map_while(Result::ok);
        lines
            .filter_map(|line| parse(&line))
            .try_for_each(|report| reports.send(report))
    });
    Ok(worker)
}

fn parse(line: &str) -> Option<Report> {
    let mut words = line.split(' ');
    let kind = words.next()?;
    let mut number = || words.next()?.parse().ok();
    Some(match kind {
        "admitted" => Report::Admitted(Admission {
            began: number()?,
            ended: number()?,
        }),
        _ => Report::Refused {
            exceeded: number()?,
            undecided: number()?,
        },
    })
}

/// Calls from many threads until standard input closes, as it also does if the supervisor dies.
fn work() -> Result<()> {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    static EXCEEDED: AtomicU64 = AtomicU64::new(0);
    static UNDECIDED: AtomicU64 = AtomicU64::new(0);

    ratelimit_runtime::ping_blocking()?;
    thread::spawn(|| {
        let _ = io::stdin().read_line(&mut String::new());
        IS_OVER.store(true, Relaxed);
    });
    thread::scope(|scope| {
        for _ in 0..THREADS_EACH {
            scope.spawn(|| {
                while !IS_OVER.load(Relaxed) {
                    let began = now();
                    match send_code().map_err(|error| error.kind()) {
                        Ok(()) => println!("admitted {began} {}", now()),
                        Err(ErrorKind::Exceeded) => _ = EXCEEDED.fetch_add(1, Relaxed),
                        Err(_) => _ = UNDECIDED.fetch_add(1, Relaxed),
                    }
                    // With far more threads than cores, one that is preempted in mid-call waits
                    // a second for its turn, and would report its call on the wrong line.
                    thread::yield_now();
                }
            });
        }
        while !IS_OVER.load(Relaxed) {
            thread::sleep(SECOND / 20);
            let (exceeded, undecided) = (EXCEEDED.swap(0, Relaxed), UNDECIDED.swap(0, Relaxed));
            println!("refused {exceeded} {undecided}");
        }
    });
    Ok(())
}

fn now() -> u64 {
    UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_micros() as u64)
}
