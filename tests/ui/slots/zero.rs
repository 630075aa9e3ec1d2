use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(concurrent = 0)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
