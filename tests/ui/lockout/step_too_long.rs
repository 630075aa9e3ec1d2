use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "minute", limit = 5, lockout = ["400d"])]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
