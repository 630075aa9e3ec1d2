use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(concurrent = 3, per = "second", limit = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
