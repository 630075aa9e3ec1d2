//! Processes hold slots while faults strike and some of them are killed. Redis keeps its data.
//!
//! A hold is reported as a [`Call`] when it begins, with no end, and again just before it ends. Its
//! `subject` tells it from the other holds of its process.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{io, process};

use fastrand::Rng;
use ratelimit_runtime::{ConcurrencyLimiter, Config, ErrorKind, OnOutage, Runtime};
use test_servers::{Proxy, Server, wait_until};

use super::budget::{Micros, WORKERS};
use super::call::{Call, Outcome, now};
use super::calls::{exit_on_panic, report};
use super::fault::{Fault, Fleet};
use super::worker::{self, Worker};
use super::{setting, wait_for_traffic};

const NAME: &str = "live_holders_never_exceed_the_slots";
const LIMIT: u64 = 24;
const SLOTS: ConcurrencyLimiter = ConcurrencyLimiter::new("held", LIMIT).on_outage(OnOutage::Deny);
const THREADS: u64 = 8;
/// A process frees nothing for so long at first. Short holds alone may never be seen to fill every
/// slot, since each is reported as a little shorter than it is.
const FILLING: Duration = Duration::from_secs(2);

#[test]
fn live_holders_never_exceed_the_slots() {
    if let Some((url, seed)) = worker::orders() {
        return work(&url, seed);
    }
    let seed = setting("FAULT_SEED").unwrap_or(1);
    println!("FAULT_SEED={seed}");
    let (server, mut random) = (Server::start(), Rng::with_seed(seed));
    let proxy = Proxy::start(&server);
    let spawn = |proxy: &Proxy, random: &mut Rng| {
        let (sender, reports) = mpsc::channel();
        (
            Worker::spawn(NAME, &proxy.url(), random.u64(..), sender),
            reports,
        )
    };
    let (workers, mut reports): (_, Vec<_>) =
        (0..WORKERS).map(|_| spawn(&proxy, &mut random)).unzip();
    let mut fleet = Fleet {
        workers,
        proxy,
        server,
    };

    let mut faults = [&Fault::OUTAGES[..], &Fault::PRESSURES].concat();
    faults.retain(|fault| ![Fault::Crash, Fault::Flood, Fault::Flush].contains(fault));
    random.shuffle(&mut faults);
    let mut holds = Vec::new();
    for (turn, fault) in faults.into_iter().enumerate() {
        wait_for_traffic(&fleet.server);
        // Every process has time to renew, so that two outages do not add up to one that is too long.
        sleep(Duration::from_secs(2));
        if turn % 4 == 1 {
            let victim = random.usize(..WORKERS);
            fleet.workers[victim].assert_running();
            let died = now();
            let (worker, new_reports) = spawn(&fleet.proxy, &mut random);
            fleet.workers[victim] = worker;
            holds.extend(holds_until(died, &reports[victim]));
            reports[victim] = new_reports;
        }
        fault.strike(&mut fleet, &mut random);
    }
    fleet.workers.drain(..).for_each(Worker::finish);
    holds.extend(reports.iter().flat_map(|one| holds_until(now(), one)));

    assert_eq!(peak(&holds), LIMIT, "among {} holds", holds.len());
    let patient = Config::new(fleet.server.url()).timeout(Duration::from_secs(30));
    let observer = SLOTS.with_runtime(&Runtime::new(patient).unwrap());
    wait_until("every slot is free", || {
        observer.peek_blocking(()).unwrap().used() == 0
    });
}

/// The holds of a process that has exited, and that lived until `died`.
fn holds_until(died: Micros, reports: &Receiver<Call>) -> Vec<Call> {
    let latest: BTreeMap<_, _> = reports.iter().map(|hold| (hold.subject, hold)).collect();
    let holds = latest.into_values().filter(|hold| hold.began < died);
    Vec::from_iter(holds.map(|hold| Call {
        ended: hold.ended.min(died),
        ..hold
    }))
}

fn peak(holds: &[Call]) -> u64 {
    let changes = |hold: &Call| {
        [
            (hold.began, hold.cost as i64),
            (hold.ended, -(hold.cost as i64)),
        ]
    };
    let mut changes = Vec::from_iter(holds.iter().flat_map(changes));
    changes.sort_unstable();
    let levels = changes.into_iter().scan(0, |held, (_, change)| {
        *held += change;
        Some(*held)
    });
    levels.max().unwrap_or(0) as u64
}

/// Holds slots until standard input closes. One thread keeps its slots for the process's whole life.
fn work(url: &str, seed: u64) {
    exit_on_panic();
    ratelimit_runtime::configure(url).unwrap();
    let (mut random, is_over) = (Rng::with_seed(seed), AtomicBool::new(false));
    let began = Instant::now();
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let (mut random, is_over) = (random.fork(), &is_over);
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    let span = Duration::from_millis(random.u64(10..100));
                    hold(&mut random, || {
                        sleep(span.max(FILLING.saturating_sub(began.elapsed())));
                        while thread == 0 && !is_over.load(Ordering::Relaxed) {
                            sleep(span);
                        }
                    });
                    sleep(span / 4);
                }
            });
        }
        io::stdin().lines().for_each(drop);
        is_over.store(true, Ordering::Relaxed);
    });
}

fn hold(random: &mut Rng, meanwhile: impl FnOnce()) {
    let (cost, wait) = (
        random.u64(1..=3),
        Duration::from_millis(random.u64(..2) * 300),
    );
    match SLOTS.claim(()).cost(cost).wait(wait).acquire_blocking() {
        Ok(_slot) => {
            let hold = Call {
                process: process::id(),
                budget: 0,
                subject: random.u64(..),
                cost,
                began: now(),
                ended: Micros::MAX,
                outcome: Outcome::Granted,
                remaining: 0,
            };
            report(&[hold]);
            meanwhile();
            report(&[Call {
                ended: now(),
                ..hold
            }]);
        }
        Err(error) => assert!(
            matches!(
                error.kind(),
                ErrorKind::Busy | ErrorKind::Unavailable | ErrorKind::Overloaded
            ),
            "{error}"
        ),
    }
}
