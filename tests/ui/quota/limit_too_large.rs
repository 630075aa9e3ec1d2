use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 1_000_000_000_001)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
