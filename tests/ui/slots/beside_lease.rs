use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(concurrent = 3, lease = true)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
