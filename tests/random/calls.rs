//! What a worker does: ordinary calls all the time, and a flood when it is told to.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{panic, process, thread};

use fastrand::Rng;
use futures::StreamExt;
use futures::executor::block_on;
use futures::stream::FuturesUnordered;
use ratelimit_runtime::{
    Config, DecidedBy, ErrorKind, Permit, RateLimitError, acquire_all_blocking,
};
use test_servers::wait_until;

use super::budget::{BUDGETS, FLOODED, Micros, ORDINARY, SECOND, SHARED, TOTAL, WORKERS};
use super::call::{Call, Outcome, now};
use super::totals::SUBJECT_LIFE;

const THREADS: usize = 4;

/// Calls until standard input closes. Each line there is the size of a flood.
pub fn work(url: &str, seed: u64) {
    exit_on_panic();
    ratelimit_runtime::configure(Config::new(url).instances(WORKERS as u32)).unwrap();

    let mut random = Rng::with_seed(seed);
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..THREADS {
            let (mut random, is_over) = (random.fork(), &is_over);
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    report(&call(&mut random));
                    thread::sleep(Duration::from_micros(random.u64(..16_000)));
                }
            });
        }
        for (budget, subject_life, most) in [(SHARED, SECOND, 3), (TOTAL, SUBJECT_LIFE, 1)] {
            let (mut random, is_over) = (random.fork(), &is_over);
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    let call = call_shared(budget, subject_life, random.u64(1..=most));
                    report(&[call]);
                    // In an outage it takes all that it can get.
                    if call.outcome != Outcome::AdmittedInOutage {
                        thread::sleep(Duration::from_micros(random.u64(..48_000)));
                    }
                }
            });
        }
        for line in io::stdin().lines() {
            report(&flood(line.unwrap().parse().unwrap(), &mut random));
        }
        is_over.store(true, Ordering::Relaxed);
    });
    wait_until("the worker has recovered", || {
        ratelimit_runtime::ping_blocking().is_ok() && ratelimit_runtime::flush_blocking().is_ok()
    });
}

/// A panic on one of the library's own threads must fail the run too.
pub fn exit_on_panic() {
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
}

pub fn report(calls: &[Call]) {
    let lines: String = calls.iter().map(|call| call.to_line()).collect();
    io::stdout().write_all(lines.as_bytes()).unwrap();
}

/// Makes one call, on one limit or on a stack of two.
fn call(random: &mut Rng) -> Vec<Call> {
    let (began, cost) = (now(), random.u64(1..=3));
    // A new subject each second keeps keys being created and expiring.
    let subject = began / SECOND;
    let budgets = match random.usize(..4) {
        depth @ (1 | 2) => random.choose_multiple(ORDINARY, depth),
        // Each second has a hot budget, busy enough to be leased and then used up.
        _ => vec![Rng::with_seed(subject).usize(ORDINARY)],
    };
    let claim = |&budget: &usize| BUDGETS[budget].limiter().claim(subject).cost(cost);
    let result = acquire_all_blocking(budgets.iter().map(claim));

    let part = |(index, budget)| {
        let result = result.as_ref().map(|permits| &permits[index]);
        record(budget, subject, cost, began, result)
    };
    budgets.into_iter().enumerate().map(part).collect()
}

/// Only one thread calls each shared budget, so that its last grant tells what its process knows.
fn call_shared(budget: usize, subject_life: Micros, cost: u64) -> Call {
    let began = now();
    let subject = began / subject_life;
    let claim = BUDGETS[budget].limiter().claim(subject).cost(cost);
    record(
        budget,
        subject,
        cost,
        began,
        claim.acquire_blocking().as_ref(),
    )
}

/// Calls on that many new keys at once.
fn flood(keys: usize, random: &mut Rng) -> Vec<Call> {
    let call = |subject| async move {
        let began = now();
        let result = BUDGETS[FLOODED].limiter().acquire(subject).await;
        record(FLOODED, subject, 1, began, result.as_ref())
    };
    let calls: FuturesUnordered<_> = (0..keys).map(|_| call(random.u64(..))).collect();
    block_on(calls.collect())
}

/// The record of a call that has just ended.
fn record(
    budget: usize,
    subject: u64,
    cost: u64,
    began: Micros,
    result: Result<&Permit, &RateLimitError>,
) -> Call {
    let outcome = match result.map(Permit::decided_by).map_err(RateLimitError::kind) {
        Ok(DecidedBy::Redis) => Outcome::Granted,
        Ok(DecidedBy::Lease) => Outcome::Leased,
        Ok(DecidedBy::Outage) => Outcome::AdmittedInOutage,
        Err(ErrorKind::Exceeded) => Outcome::Exceeded,
        Err(ErrorKind::Overloaded) => Outcome::Overloaded,
        Err(ErrorKind::Unavailable) if [SHARED, TOTAL].contains(&budget) => Outcome::Unavailable,
        _ => panic!("{result:?}"),
    };
    Call {
        process: process::id(),
        budget,
        subject,
        cost,
        began,
        ended: now(),
        outcome,
        remaining: result.map_or(0, Permit::remaining),
    }
}
