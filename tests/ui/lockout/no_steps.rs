use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "minute", limit = 5, lockout = [])]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
