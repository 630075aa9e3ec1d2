//! One process of a fleet. It answers each line `VERB ALGORITHM NUMBER SUBJECT` with one line.
//!
//! `.ci/release` also builds this file against the release, so it uses only the released API.

use std::time::Duration;
use std::{env, io, thread};

use ratelimit_runtime::{
    Algorithm, Config, DecidedBy, ErrorKind, Hashed, Limiter, OnOutage, Permit, Quota,
    RateLimitError, configure, flush_blocking, rate_limit,
};

type Outcome<T = ()> = Result<T, RateLimitError>;

const LIMIT: u64 = 1_000;
/// So long that the time which a test takes counts for nothing.
const WINDOW: Duration = Duration::from_secs(300 * 86_400);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = env::args().nth(1).ok_or("usage: peer URL")?;
    configure(
        Config::new(url)
            .timeout(Duration::from_secs(60))
            .on_outage(OnOutage::Deny),
    )?;
    for line in io::stdin().lines() {
        let line = line?;
        let [verb, algorithm, number, subject] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            return Err(format!("not an order: {line}").into());
        };
        let quota = Quota::new(LIMIT, WINDOW).algorithm(algorithm_named(algorithm));
        match obey(verb, quota, number.parse()?, subject) {
            Ok(reply) => println!("{reply}"),
            Err(error) if error.kind() == ErrorKind::Exceeded => {
                println!(
                    "refused {}",
                    error.retry_after().ok_or("no retry_after")?.as_secs()
                );
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn algorithm_named(name: &str) -> Algorithm {
    match name {
        "counter" => Algorithm::Counter,
        "fixed_window" => Algorithm::FixedWindow,
        "sliding_log" => Algorithm::SlidingLog,
        "sliding_window" => Algorithm::SlidingWindow,
        "token_bucket" => Algorithm::TokenBucket,
        _ => panic!("no algorithm is called {name}"),
    }
}

fn obey(verb: &str, quota: Quota, number: u64, subject: &str) -> Outcome<String> {
    let limiter = Limiter::new("shared", quota);
    let take = |limiter: &Limiter, cost| limiter.claim(subject).cost(cost).acquire_blocking();
    let left = |permit: Permit| format!("left {}", permit.remaining());
    let done = |()| "done".to_owned();
    match verb {
        "take" => take(&limiter, number).map(left),
        "shadow" => take(&limiter.shadow(true), number).map(left),
        "peek" => Ok(format!(
            "left {}",
            limiter.peek_blocking(subject)?.remaining()
        )),
        "settle-100-at" => {
            take(&limiter, 100)?.settle(number);
            flush_blocking().map(done)
        }
        "pause" => limiter
            .pause_blocking(subject, Duration::from_secs(number))
            .map(done),
        "resume" => limiter.resume_blocking(subject).map(done),
        "reset" => limiter.reset_blocking(subject).map(done),
        "race" => Ok(race(&limiter, subject, number).to_string()),
        "lease" => spend_from_a_lease(&limiter.lease(true), subject).map(|calls| calls.to_string()),
        "function" => function(quota, number, subject).map(done),
        "method" => Service(0_u8).method(quota, number, subject).map(done),
        "trait" => Service(0_u8).in_trait(quota, number, subject).map(done),
        "stack" => stack(quota, number, subject).map(done),
        _ => panic!("no order is called {verb}"),
    }
}

/// How many calls pass when four threads make `calls` each.
fn race(limiter: &Limiter, subject: &str, calls: u64) -> usize {
    let passes = |_: &u64| {
        let result = limiter.acquire_blocking(subject);
        result
            .map_err(|error| assert_eq!(error.kind(), ErrorKind::Exceeded))
            .is_ok()
    };
    thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| (0..calls).filter(passes).count()));
        threads.map(|thread| thread.join().unwrap()).iter().sum()
    })
}

/// Calls until a lease has decided, returns the rest of it, and says how many calls that took.
fn spend_from_a_lease(limiter: &Limiter, subject: &str) -> Outcome<u64> {
    let mut calls = 1;
    while limiter.acquire_blocking(subject)?.decided_by() != DecidedBy::Lease {
        calls += 1;
    }
    flush_blocking()?;
    Ok(calls)
}

// These have default names, and between them each kind of key.

#[rate_limit(quota = quota, cost = cost, key = (subject, 7))]
fn function(quota: Quota, cost: u64, subject: &str) -> Outcome {
    Ok(())
}

#[rate_limit(quota = quota, cost = cost, key = "user:{subject}")]
#[rate_limit(per = "300d", limit = 1_000_000, cost = cost)]
fn stack(quota: Quota, cost: u64, subject: &str) -> Outcome {
    Ok(())
}

struct Service<T>(T);

impl<T> Service<T> {
    #[rate_limit(quota = quota, cost = cost, key = Hashed(subject))]
    fn method(&self, quota: Quota, cost: u64, subject: &str) -> Outcome {
        Ok(())
    }
}

trait Limited {
    fn in_trait(&self, quota: Quota, cost: u64, subject: &str) -> Outcome;
}

impl<T> Limited for Service<T> {
    #[rate_limit(quota = quota, cost = cost, key = subject)]
    fn in_trait(&self, quota: Quota, cost: u64, subject: &str) -> Outcome {
        Ok(())
    }
}
