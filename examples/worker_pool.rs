//! Workers that share a third party's limit: `cargo run --example worker_pool`.
//!
//! Each call waits its turn, and when the provider says to back off, every worker does. Set
//! `RATELIMIT_REDIS_URL`, and so do the workers of every other copy of this program.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ratelimit_runtime::{Algorithm, Limiter, Quota, RateLimitError, rate_limit};

/// Ten calls a second, evenly spaced.
static GEOCODER: Limiter = Limiter::new(
    "geocoder",
    Quota::per_second(10)
        .algorithm(Algorithm::TokenBucket)
        .burst(1),
);

enum Reply {
    Found,
    TooManyRequests { retry_after: Duration },
}

#[rate_limit(limiter = GEOCODER, wait = "30s")]
async fn geocode(address: u32) -> Result<Reply, RateLimitError> {
    // Stands in for the provider, which objects once.
    static OBJECTED: AtomicBool = AtomicBool::new(false);
    tokio::time::sleep(Duration::from_millis(30)).await;
    if address == 10 && !OBJECTED.swap(true, Ordering::Relaxed) {
        return Ok(Reply::TooManyRequests {
            retry_after: Duration::from_secs(1),
        });
    }
    Ok(Reply::Found)
}

async fn work(worker: u32, started: Instant) -> Result<(), RateLimitError> {
    for address in (worker..20).step_by(4) {
        while let Reply::TooManyRequests { retry_after } = geocode(address).await? {
            println!(
                "{:>8.2?}  worker {worker} pauses everyone for {retry_after:?}",
                started.elapsed()
            );
            GEOCODER.pause((), retry_after).await?;
        }
        println!(
            "{:>8.2?}  worker {worker} found address {address}",
            started.elapsed()
        );
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let started = Instant::now();
    let workers: Vec<_> = (0..4)
        .map(|worker| tokio::spawn(work(worker, started)))
        .collect();
    for worker in workers {
        worker.await??;
    }
    Ok(())
}
