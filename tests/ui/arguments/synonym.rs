use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(window = "second", limit = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
