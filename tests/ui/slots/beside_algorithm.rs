use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(concurrent = 3, algorithm = "token_bucket")]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
