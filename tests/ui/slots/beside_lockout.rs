use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(concurrent = 3, lockout = ["5m"])]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
