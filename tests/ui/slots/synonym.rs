use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(concurrency = 3)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
