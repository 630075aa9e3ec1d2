//! What order across the fleet costs: `tests/run --bench waiting`. Each runtime is, to Redis, a process.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::future::join_all;
use ratelimit_runtime::{Algorithm, ConcurrencyLimiter, Config, Limiter, Quota, Runtime};
use test_servers::Server;
use tokio::time::{sleep, timeout};

const RUN: Duration = Duration::from_secs(10);
const WAIT: Duration = Duration::from_secs(60);

async fn fleet(redis: &Server) -> [Runtime; 4] {
    let fleet = [(); 4].map(|()| Runtime::new(Config::new(redis.url()).control(false)).unwrap());
    for runtime in &fleet {
        runtime.ping().await.unwrap();
    }
    fleet
}

/// Runs 30 callers in each of three processes, and returns each process's scripts a second.
async fn saturate(redis: &Server, fleet: &[Runtime], call: impl AsyncFn(&Runtime)) -> f64 {
    redis.run(&["CONFIG", "RESETSTAT"]);
    let callers = (0..90).map(async |caller| {
        loop {
            call(&fleet[caller % 3]).await;
        }
    });
    timeout(RUN, join_all(callers)).await.ok();
    let calls = redis.info("cmdstat_evalsha").unwrap();
    let calls: f64 = calls.split(['=', ',']).nth(1).unwrap().parse().unwrap();
    calls / 3.0 / RUN.as_secs_f64()
}

/// With `large`, the fourth process asks for so many permits half-way.
async fn bucket(rate: u64, burst: u64, large: Option<u64>) {
    let (redis, served) = (Server::start(), Cell::new(0));
    let quota = Quota::per_second(rate).algorithm(Algorithm::TokenBucket);
    let (fleet, limiter) = (
        fleet(&redis).await,
        Limiter::new("bucket", quota.burst(burst)),
    );
    let take = async |runtime: &Runtime, cost| {
        let claim = limiter.with_runtime(runtime).claim(()).cost(cost);
        claim.wait(WAIT).acquire().await.unwrap();
        served.set(served.get() + cost);
    };
    let large = async {
        let cost = large?;
        sleep(RUN / 2).await;
        let began = Instant::now();
        take(&fleet[3], cost).await;
        Some(format!("; a cost of {cost} waited {:.1?}", began.elapsed()))
    };
    let (scripts, large) = tokio::join!(
        saturate(&redis, &fleet, async |one| take(one, 1).await),
        large
    );
    let used = 100.0 * served.get() as f64 / (burst + rate * RUN.as_secs()) as f64;
    let large = large.unwrap_or_default();
    println!(
        "{rate} a second, burst {burst}: {used:.1}% used, {scripts:.0} scripts a second{large}"
    );
}

async fn slots(slots: u64, hold: Duration) {
    let (redis, held) = (Server::start(), Cell::new(Duration::ZERO));
    let (fleet, began) = (fleet(&redis).await, Instant::now());
    let call = async |runtime: &Runtime| {
        let limiter = ConcurrencyLimiter::new("slots", slots).with_runtime(runtime);
        let _slot = limiter.claim(()).wait(WAIT).acquire().await.unwrap();
        held.set(held.get() + hold.min(RUN.saturating_sub(began.elapsed())));
        sleep(hold).await;
    };
    let scripts = saturate(&redis, &fleet, call).await;
    let used = 100.0 * held.get().div_duration_f64(RUN) / slots as f64;
    println!("{slots} slots held for {hold:?}: {used:.1}% used, {scripts:.0} scripts a second");
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for (rate, burst, large) in [
        (2, 1, None),
        (40, 1, None),
        (40, 40, Some(35)),
        (500, 500, None),
    ] {
        bucket(rate, burst, large).await;
    }
    for millis in [200, 1_000] {
        slots(2, Duration::from_millis(millis)).await;
    }
}
