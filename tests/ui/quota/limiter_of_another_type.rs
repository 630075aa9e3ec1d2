use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(limiter = api)]
fn send(api: u64) -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
