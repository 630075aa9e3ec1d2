use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
