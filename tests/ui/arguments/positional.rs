use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(5, "second")]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
