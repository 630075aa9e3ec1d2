use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(quota = "100/day")]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
