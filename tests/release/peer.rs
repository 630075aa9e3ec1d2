//! One process of a fleet. It answers each line `VERB;QUOTA;NUMBER;SUBJECT` with one line.
//!
//! `.ci/release` also builds this file against the release, so it uses only what both have.

use std::error::Error;
use std::time::Duration;
use std::{env, io, mem};

use ratelimit_runtime::control::{Control, Counts, Mode, Override, Subject};
use ratelimit_runtime::{
    ConcurrencyLimiter, Config, Hashed, Limiter, OnOutage, Permit, Quota, RateLimitError,
    configure, flush_blocking, rate_limit,
};

type Outcome = Result<(), RateLimitError>;

const HOUR: Duration = Duration::from_secs(3_600);
const LOCKOUT: [Duration; 2] = [
    Duration::from_secs(320 * 86_400),
    Duration::from_secs(360 * 86_400),
];

fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).ok_or("usage: peer URL")?;
    configure(
        Config::new(url)
            .timeout(Duration::from_secs(60))
            .on_outage(OnOutage::Deny),
    )?;
    for line in io::stdin().lines() {
        let line = line?;
        let [verb, quota, number, subject] = line.splitn(4, ';').collect::<Vec<_>>()[..] else {
            return Err(format!("not an order: {line}").into());
        };
        match obey(verb, quota.parse()?, number.parse()?, subject) {
            Ok(reply) => println!("{reply}"),
            Err(error) => match error.downcast_ref().and_then(RateLimitError::retry_after) {
                Some(wait) => println!("refused {}", wait.as_secs()),
                None => println!("failed: {error}"),
            },
        }
    }
    Ok(())
}

fn obey(verb: &str, quota: Quota, number: u64, subject: &str) -> Result<String, Box<dyn Error>> {
    let limiter = Limiter::new("shared", quota);
    let slots = ConcurrencyLimiter::new("slots", 1_000);
    let take = |limiter: Limiter| limiter.claim(subject).cost(number).acquire_blocking();
    let left = |permit: Permit| Ok(format!("left {}", permit.remaining()));
    let control = Control::new().author("ann");
    let set = |change: Override| control.set_blocking(change.reason("a test"), HOUR);
    match verb {
        "take" => return left(take(limiter)?),
        "shadow" => return left(take(limiter.shadow(true))?),
        "guess" => return left(take(limiter.lockout(&LOCKOUT))?),
        "owe" => {
            limiter.acquire_blocking(subject)?.settle(number);
            flush_blocking()?;
        }
        "pause" => limiter.pause_blocking(subject, Duration::from_secs(number))?,
        "resume" => limiter.resume_blocking(subject)?,
        "hold" => mem::forget(slots.claim(subject).cost(number).acquire_blocking()?),
        "free-slots" => return Ok(slots.peek_blocking(subject)?.remaining().to_string()),
        "raise" => drop(set(
            Override::limit("shared", number).subject(Subject::of(subject))
        )?),
        "switch-off" => drop(set(Override::mode("shared", Mode::Off))?),
        "block" => drop(set(Override::block(Subject::of(subject)))?),
        "log" => {
            let changes = control.log_blocking()?.into_iter();
            let lines =
                changes.map(|one| format!("{:?} {} {}", one.effect, one.author, one.reason));
            return Ok(Vec::from_iter(lines).join(", "));
        }
        "admitted" => {
            let limits = control.fleet_blocking(HOUR)?.limits;
            let counts: Counts = limits.into_iter().flat_map(|limit| limit.history).sum();
            return Ok(counts.admitted().to_string());
        }
        "function" => function(number, subject)?,
        "method" => Service(0_u8).method(number, subject)?,
        "trait" => Service(0_u8).in_trait(number, subject)?,
        "stack" => stack(number, subject)?,
        _ => return Err(format!("no order is called {verb}").into()),
    }
    Ok("done".to_owned())
}

// These have default names, and between them each kind of key.

#[rate_limit(per = "day", limit = 1_000, cost = cost, key = (subject, 7))]
fn function(cost: u64, subject: &str) -> Outcome {
    Ok(())
}

#[rate_limit(per = "day", limit = 1_000_000, cost = cost)]
#[rate_limit(per = "day", limit = 1_000, cost = cost, key = "user:{subject}")]
fn stack(cost: u64, subject: &str) -> Outcome {
    Ok(())
}

struct Service<T>(T);

impl<T> Service<T> {
    #[rate_limit(per = "day", limit = 1_000, cost = cost, key = Hashed(subject))]
    fn method(&self, cost: u64, subject: &str) -> Outcome {
        Ok(())
    }
}

trait Limited {
    fn in_trait(&self, cost: u64, subject: &str) -> Outcome;
}

impl<T> Limited for Service<T> {
    #[rate_limit(per = "day", limit = 1_000, cost = cost, key = subject)]
    fn in_trait(&self, cost: u64, subject: &str) -> Outcome {
        Ok(())
    }
}
