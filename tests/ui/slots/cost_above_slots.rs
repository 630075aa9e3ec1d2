use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(concurrent = 3, cost = 4)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
